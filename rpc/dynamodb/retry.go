package dynamodb

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/metrics"
)

// attempt is what an SDK's headers say about its retries.
type attempt struct {
	// invocation is the SDK's invocation id, which is the same in all attempts at one call. It is empty if the
	// client gives none.
	invocation string
	// repeated is set if there is an invocation id, unless the headers show that this is the first attempt.
	repeated bool
}

func attemptOf(header http.Header) attempt {
	// The second spelling of each header is that of the SDK for PHP, whose count of retries starts at 0.
	a := attempt{invocation: cmp.Or(header.Get("Amz-Sdk-Invocation-Id"), header.Get("Aws-Sdk-Invocation-Id"))}
	first := strings.Contains(header.Get("Amz-Sdk-Request")+";", "attempt=1;") || strings.HasPrefix(header.Get("Aws-Sdk-Retry"), "0/")
	a.repeated = a.invocation != "" && !first
	return a
}

// refusalPrefix starts the body of every refusal and of no other reply. It tells the two apart among stored
// replies.
var refusalPrefix = []byte(`{"__type"`)

// evaluate applies a write once, however often an SDK sends it with the same invocation id. Every attempt gets the
// reply of the attempt that was applied.
//
// The retry id includes a hash of the body, so a client that reuses an invocation id for another write does not
// lose that write.
func (c *call) evaluate(e node.Evaluation) ([]byte, error) {
	if c.invocation != "" {
		e.ID = fmt.Appendf(nil, "%s %q %x", c.target, c.invocation, sha256.Sum256(c.body))
	}
	return c.evaluateOnce(e, nil)
}

// evaluateWithToken applies a write once for each ClientRequestToken. Unlike an invocation id, a token can be
// shared by several calls that the application makes to the SDK.
func (c *call) evaluateWithToken(token string, e node.Evaluation) ([]byte, error) {
	// The body is put in canonical form before it is hashed, because each call may put the keys of a map in
	// another order.
	canonical := jsontext.Value(bytes.Clone(c.body))
	if err := canonical.Canonicalize(); err != nil {
		return nil, err
	}
	fingerprint := sha256.Sum256(canonical)
	e.ID = []byte(c.target + "/" + token)
	return c.evaluateOnce(e, fingerprint[:])
}

// evaluateOnce runs an Evaluation. If fingerprint (a hash of the request) is not nil, it is stored in front of the
// reply, and a retry with a different fingerprint is refused.
func (c *call) evaluateOnce(e node.Evaluation, fingerprint []byte) ([]byte, error) {
	plan := e.Plan
	// If a retry is refused because the table is full, full keeps the error, and Plan runs again to store it as
	// the call's reply, like the refusals below. Otherwise a delayed earlier attempt could apply once the table
	// has room again.
	var full error
	e.Refused = func(err error) error {
		if full != nil || !c.repeated || !errcode.Is(err, errcode.CollectionFull) {
			return err
		}
		full = err
		return nil
	}
	e.Plan = func(r *query.Reader) (command *pb.Command, reply []byte, err error) {
		if err = full; err == nil {
			command, reply, err = plan(r)
		}
		// An earlier attempt may still be on its way. It must not apply after the client has been told that the
		// call has failed, so the refusal is stored as the call's reply.
		if err != nil && c.repeated && refusalOf(err).status == http.StatusBadRequest {
			command, reply, err = nil, refusalOf(err).body(), nil
		}
		if fingerprint != nil {
			reply = append(bytes.Clone(fingerprint), reply...)
		}
		return command, reply, err
	}
	kept, err := c.Node.Evaluate(c.ctx, e)
	reply, same := bytes.CutPrefix(kept, fingerprint)
	switch {
	case err != nil:
		return nil, err
	case !same:
		return nil, tokenReused.with("this ClientRequestToken has been used for another request")
	case bytes.HasPrefix(reply, refusalPrefix):
		return nil, &refusal{status: http.StatusBadRequest, outcome: metrics.Failed(errcode.ConditionFailed), stored: reply}
	}
	return reply, nil
}
