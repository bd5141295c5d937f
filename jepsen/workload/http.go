package workload

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

const httpItems, httpCounters, viaHTTP = "http-items", "http-counters", "http"

// httpClient calls the HTTP API as its manual advises: it repeats a request at the next member, with the same
// Idempotency-Key, until it has an answer.
type httpClient struct {
	*Clients
	transport *http.Transport
	attempts  atomic.Int64
}

func (c *Clients) connectHTTP() *httpClient {
	// Access.DialContext adds TLS if the cluster has security, so the URLs are those of plain HTTP in either case.
	return &httpClient{Clients: c, transport: &http.Transport{DialContext: c.endpoints.DialContext, MaxIdleConnsPerHost: 8}}
}

func (h *httpClient) door() door { return door{h.Clients, httpItems, httpCounters, h.do} }

// httpRequest is a call of the API. Its path is below /v1.
type httpRequest struct{ method, path, body string }

// httpAnswer has those members of the API's replies that the checkers need.
type httpAnswer struct {
	status  int
	Value   body
	Count   *int
	Message string
}

func httpRequestOf(req history.Request) httpRequest {
	collection := "/collections/" + req.Collection
	deadline := "?expires_at=" + time.UnixMilli(req.At).UTC().Format(time.RFC3339Nano)
	switch req.Kind {
	case history.Put:
		return httpRequest{http.MethodPut, collection + "/records/" + req.Key + deadline, fmt.Sprintf(`{"value": %d, %q: %q}`, req.Value, objectField, objectOf(req.Key))}
	case history.Touch:
		return httpRequest{http.MethodPost, collection + "/touch/" + req.Key + deadline, ""}
	case history.Increment:
		return httpRequest{http.MethodPost, collection + "/increment/" + req.Key + "?field=value", ""}
	case history.Scan:
		return httpRequest{http.MethodGet, collection + "/count?" + url.Values{"from": {req.Key}, "to": {req.Key + "\x00"}}.Encode(), ""}
	case history.Check:
		return httpRequest{http.MethodPost, "/batch", fmt.Sprintf(`{"operations": [{"op": "check", "collection": %q, "key": %q, "if_exists": true}]}`, req.Collection, req.Key)}
	}
	return httpRequest{http.MethodGet, collection + "/records/" + req.Key, ""}
}

// do performs and records one operation.
func (h *httpClient) do(timeout time.Duration, req history.Request) history.Op {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	op := history.Op{Request: req, Via: viaHTTP, Call: time.Now()}
	answer, answered := h.call(ctx, httpRequestOf(req))
	op.Return, op.Answer.Value = time.Now(), answer.Value.Value
	switch {
	case !answered && req.Kind.Reads():
		op.Outcome = history.NotApplied
	case !answered:
		op.Outcome = history.Unknown
	case answer.status == http.StatusNotFound, answer.Count != nil && *answer.Count == 0:
		op.Outcome = history.NotFound
	case answer.status == http.StatusOK:
		op.Outcome = history.OK
	case refusedForClock(errors.New(answer.Message)):
		op.Outcome = history.ClockAhead
	default:
		op.Outcome, op.Error = history.Unexpected, fmt.Sprint(answer.status, " ", answer.Message)
	}
	h.History.Add(op)
	return op
}

// call repeats a request until it has a final answer, or ctx ends.
func (h *httpClient) call(ctx context.Context, r httpRequest) (_ httpAnswer, answered bool) {
	for key := rand.Text(); ; {
		answer, err := h.attempt(ctx, r, key)
		switch answer.status {
		case http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusGatewayTimeout, http.StatusInsufficientStorage:
		default:
			if err == nil && !losesAnswer() {
				return answer, true
			}
		}
		if !wait.For(ctx, 10*time.Millisecond) {
			return httpAnswer{}, false
		}
	}
}

func (h *httpClient) attempt(ctx context.Context, r httpRequest, idempotencyKey string) (answer httpAnswer, _ error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout/2)
	defer cancel()
	address := h.endpoints.HTTP[int(h.attempts.Add(1))%len(h.endpoints.HTTP)]
	request, err := http.NewRequestWithContext(ctx, r.method, "http://"+address+"/v1"+r.path, strings.NewReader(r.body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	if r.method != http.MethodGet {
		request.Header.Set("Idempotency-Key", idempotencyKey)
	}
	if keys := h.endpoints.Keys; keys != nil {
		request.Header.Set("Authorization", "Bearer "+keys.Root)
	}
	response, err := h.transport.RoundTrip(request)
	if err != nil {
		return answer, err
	}
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return answer, err
	}
	answer.status = response.StatusCode
	if json.Unmarshal(text, &answer) != nil {
		answer = httpAnswer{Message: fmt.Sprintf("%s, with the body %q", response.Status, text)}
	}
	return answer, nil
}
