package httpapi

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// An Idempotency-Key becomes an undated request id, which is one without a time of issue. The state machine stores the
// reply under that id and the caller's token, in the same batch as the write, so every member gives a repeat the same
// reply. It also refuses the id for any other command.

const (
	idempotencyHeader = "Idempotency-Key"
	maxKeyBytes       = 255
	requestIDBytes    = 16
)

func (x *exchange) checkIdempotencyKey() error {
	keys := x.r.Header.Values(idempotencyHeader)
	if len(keys) > 1 || len(keys) == 1 && (keys[0] == "" || len(keys[0]) > maxKeyBytes) {
		return invalid("give one %s, of 1 to %d bytes, such as a UUID", idempotencyHeader, maxKeyBytes)
	}
	return nil
}

// idempotentID returns the request id for the request's Idempotency-Key, or nil if it has none.
func (x *exchange) idempotentID() *lapsev1.RequestId {
	key := x.r.Header.Get(idempotencyHeader)
	if key == "" || x.route.verb == http.MethodGet {
		return nil
	}
	sum := sha256.Sum256([]byte(key))
	return &lapsev1.RequestId{Id: sum[:requestIDBytes], Undated: true}
}

// call calls a method of the service. If the client has given no id for a write, call generates a request id, so that
// this member can safely send the write again to a new leader.
func (x *exchange) call(m method, request proto.Message, id *lapsev1.RequestId) (proto.Message, error) {
	fields := request.ProtoReflect()
	field, ownID := fields.Descriptor().Fields().ByName("request_id"), id == nil
	if field == nil {
		return m.invoke(x.api.service, x.ctx, request)
	}
	if n := x.api.node; ownID {
		id = &lapsev1.RequestId{Id: make([]byte, requestIDBytes), IssuedAt: timestamppb.New(n.Now().Std()), ClockEpoch: new(n.ClockEpoch())}
		_, _ = rand.Read(id.Id) // It never fails.
	}
	fields.Set(field, protoreflect.ValueOfMessage(id.ProtoReflect()))
	response, err := m.invoke(x.api.service, x.ctx, request)
	if ownID && errcode.Is(rpc.CodedError(err), errcode.RequestIDExpired) {
		// The generated id was refused for its time of issue: this member's clock is far from the cluster's, or a test
		// clock has just moved. No attempt was applied, so the write is sent again without an id.
		fields.Clear(field)
		return m.invoke(x.api.service, x.ctx, request)
	}
	return response, err
}

// claimKey ties the Idempotency-Key to this request, and returns an id that identifies the key and the request
// together. It does so by committing, under the key's request id, a check that changes nothing. The record key in that
// check is a hash of the request. The state machine then refuses the Idempotency-Key for any other request.
func (x *exchange) claimKey(collection string, request ...proto.Message) ([]byte, error) {
	// The Idempotency-Key is hashed too. If it is random, the hash then cannot confirm a guess at the key of a record that
	// has been erased.
	hash := sha256.New()
	_, _ = hash.Write([]byte(x.r.Header.Get(idempotencyHeader))) // A write to a hash never fails.
	for _, m := range request {
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
		if err != nil {
			return nil, err
		}
		_, _ = fmt.Fprintf(hash, "%s %d %s", x.route.id, len(encoded), encoded)
	}
	id := x.idempotentID()
	check := &lapsev1.Check{Collection: collection, Key: hash.Sum(nil), Condition: &lapsev1.Condition{Absent: true}}
	_, err := x.api.service.Batch(x.ctx, &lapsev1.BatchRequest{RequestId: id, Operations: []*lapsev1.Operation{{Kind: &lapsev1.Operation_Check{Check: check}}}})
	return slices.Concat(id.Id, check.Key), err
}

// replyOnce returns the reply that is stored under an id from claimKey. If there is none, it calls serve, and stores
// the reply that serve returns.
func (x *exchange) replyOnce(id []byte, serve func() (any, error)) (json.RawMessage, error) {
	// This call only looks for a stored reply. Its compute function always fails, so nothing is stored if no reply is
	// found.
	errUnfinished := errors.New("no attempt has finished")
	if stored, err := x.storeOnce(id, "reply", func(*query.Reader) ([]byte, error) { return nil, errUnfinished }); !errors.Is(err, errUnfinished) {
		return stored, err
	}
	reply, err := serve()
	if err != nil {
		return nil, err
	}
	return x.storeOnce(id, "reply", func(*query.Reader) ([]byte, error) { return json.Marshal(reply) })
}

// storeOnce returns what the cluster has stored under an id and a name. If nothing is stored there, it stores and
// returns the result of compute.
func (x *exchange) storeOnce(id []byte, name string, compute func(*query.Reader) ([]byte, error)) ([]byte, error) {
	return x.api.node.Evaluate(x.ctx, node.Evaluation{
		ID: fmt.Appendf(nil, "%s %x %s", doorName, id, name), Subjects: func([]byte) []*pb.Name { return nil },
		Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
			value, err := compute(r)
			return nil, value, err
		},
	})
}

// advanceClock serves an advance of the test clock. An advance is not a command, so the state machine would not see
// its Idempotency-Key unless claimKey is called first.
func advanceClock(x *exchange) (any, error) {
	if x.idempotentID() != nil {
		if err := x.api.node.Permit(x.ctx, access.Admin("")); err != nil {
			return nil, err
		}
		// Only a reused Idempotency-Key may stop the advance. Other errors are ignored, because the claim fails when
		// there is no room for more stored replies, and under a test clock only an advance makes old replies expire.
		if _, err := x.claimKey("clock", x.request.Interface()); err != nil && isKeyReused(errcode.As(rpc.CodedError(err)).Message) {
			return nil, err
		}
	}
	return x.callAndPresent()
}

// isKeyReused reports whether the message of an error says that the request id belongs to another request.
func isKeyReused(message string) bool { return message == errcode.ErrIDReused.Error() }
