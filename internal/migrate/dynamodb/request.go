package dynamodb

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/lapse/lapse/internal/base/wait"
)

const (
	// requestTimeout bounds one request, so that a connection that hangs is retried.
	requestTimeout = time.Minute
	// maxReplyBytes is well above the JSON of DynamoDB's largest reply, which is a batch of 16 MB.
	maxReplyBytes = 128 << 20
)

// backoffs are the pauses after which a failed request is repeated, before its error is returned.
// So a moment of throttling does not restart a whole scan.
var backoffs = []time.Duration{25 * time.Millisecond, 100 * time.Millisecond, 400 * time.Millisecond, 1600 * time.Millisecond}

// credentials sign requests. token is empty unless they are temporary.
type credentials struct{ id, secret, token string }

// object is a JSON object in a request.
type object = map[string]any

// service is a client for one table of the source's or the target's DynamoDB.
type service struct {
	tables, streams api
	web             *http.Client
	table           string
	// side is "the source" or "the target", for errors.
	side string
}

// api is one of DynamoDB's two APIs: that of tables, or that of streams.
type api struct {
	// name is the prefix of each operation's name in the header X-Amz-Target.
	name, url, region string
	credentials       credentials
	web               *http.Client
}

func newService(side string, a address, signWith credentials, trust *tls.Config) service {
	web := &http.Client{
		Timeout:       requestTimeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, MaxIdleConnsPerHost: 2 * parallelShards},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return service{
		tables:  api{"DynamoDB_20120810", a.url("dynamodb"), a.region, signWith, web},
		streams: api{"DynamoDBStreams_20120810", a.url("streams.dynamodb"), a.region, signWith, web},
		web:     web, table: a.table, side: side,
	}
}

func (s service) Close() { s.web.CloseIdleConnections() }

// read is like call, and repeats the request a few times after a transient failure.
func (a api) read(ctx context.Context, operation string, in object, out any) error {
	for attempt := 0; ; attempt++ {
		err := a.call(ctx, operation, in, out)
		if !isTransient(err) || attempt == len(backoffs) || !wait.For(ctx, backoffs[attempt]) {
			return err
		}
	}
}

// call makes one request, and decodes its reply into out unless that is nil.
func (a api) call(ctx context.Context, operation string, in object, out any) error {
	reply, _, err := a.post(ctx, operation, in)
	if err == nil && out != nil {
		err = json.Unmarshal(reply, out)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", operation, err)
	}
	return nil
}

// post sends a signed request, and returns the body and the headers of a successful reply.
func (a api) post(ctx context.Context, operation string, in object) ([]byte, http.Header, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.url+"/", bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	req.Header.Set("Content-Type", "application/x-amz-json-1.0")
	req.Header.Set("Accept-Encoding", "identity") // The checksum is of the bytes as they are sent.
	req.Header.Set("X-Amz-Target", a.name+"."+operation)
	req.Header.Set("X-Amz-Content-Sha256", fmt.Sprintf("%x", sha256.Sum256(body))) // The signer reads the hash from here.
	response, err := a.web.Do(signer.SignV4WithServiceType(*req, a.credentials.id, a.credentials.secret, a.credentials.token, a.region, "dynamodb"))
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }() // Reading the body reports any failure.
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	switch sum := response.Header.Get("X-Amz-Crc32"); {
	case err != nil:
		return nil, nil, err
	case response.StatusCode != http.StatusOK:
		return nil, nil, parseFailure(response, reply)
	case sum != "" && sum != strconv.FormatUint(uint64(crc32.ChecksumIEEE(reply)), 10):
		return nil, nil, errDamagedReply
	}
	return reply, response.Header, nil
}

// parseFailure returns the error that a reply stands for. A reply from a proxy need not be JSON.
func parseFailure(response *http.Response, reply []byte) *apiError {
	var body struct {
		Type    string `json:"__type"`
		Message string
	}
	_ = json.Unmarshal(reply, &body)
	code := body.Type[strings.LastIndexByte(body.Type, '#')+1:]
	return &apiError{status: response.StatusCode, code: cmp.Or(code, response.Status), message: body.Message}
}
