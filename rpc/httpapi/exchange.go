package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/door"
	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// transferTimeout is how long a client has to send a body, and to read a reply or a page of events.
const transferTimeout = time.Minute

// exchange is one request and its reply.
type exchange struct {
	api *api
	w   http.ResponseWriter
	r   *http.Request
	// ctx carries the admitted request and the caller's token.
	ctx      context.Context
	admitted *admission.Request
	route    *route
	// binding has the parameters, and the request of the route's method.
	*binding
	// conditional is set if the client has given a condition, on the request or on an operation of its batch.
	conditional bool
	// stream is set once a reply of events has begun.
	stream *eventStream
}

// rawReply is a reply whose bytes are sent as they are, without being encoded as JSON. A handler that returns one must
// set the content type, unless that is JSON.
type rawReply []byte

func (a *api) serve(w http.ResponseWriter, r *http.Request) {
	began, x := time.Now(), &exchange{api: a, w: w, r: r}
	setSafetyHeaders(w.Header())
	w.Header().Set("Content-Type", jsonType)
	if r.ContentLength != 0 {
		x.setReadDeadline(began.Add(transferTimeout)) // This bounds the time spent discarding a refused request's body.
	}
	door.ServeHTTP(w, r, x.answer, func(reply []byte, err error) (int, []byte) {
		status, outcome := http.StatusOK, metrics.OK
		if err != nil {
			failure := x.toFailure(err)
			status, outcome, reply = failure.status, metrics.Failed(failure.code), failure.line()
			failure.setHeaders(w.Header())
		}
		if err != nil && r.Context().Err() != nil {
			outcome = metrics.Canceled
		}
		x.setWriteDeadline()
		if x.stream != nil {
			a.metrics[x.route].Closed(outcome)
			return door.StatusSent, x.stream.ending(reply)
		}
		a.metrics[x.route].Answered(outcome, time.Since(began))
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
		return status, reply
	})
}

// setReadDeadline and setWriteDeadline ignore errors. They fail only on a connection that is closed, which the next
// read or write reports.

func (x *exchange) setReadDeadline(t time.Time) {
	_ = http.NewResponseController(x.w).SetReadDeadline(t)
}

func (x *exchange) setWriteDeadline() {
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(transferTimeout))
}

// answer serves a request that has been admitted, and returns the body of its reply. The caller's token is checked
// before any of the request's body is read.
func (x *exchange) answer(admitted *admission.Request) (_ []byte, err error) {
	x.admitted, x.ctx = admitted, admitted.Context(x.r.Context())
	if err := x.api.checkOrigin(x.r); err != nil {
		return nil, err
	}
	var pathValues []string
	if x.route, pathValues, err = x.api.findRoute(x.w, x.r); err != nil {
		return nil, err
	}
	if !x.route.public {
		if x.ctx, err = x.api.node.Authenticate(x.ctx, access.Bearer(x.r.Header.Get("Authorization"))); err != nil {
			return nil, err
		}
	}
	if err := x.bind(pathValues); err != nil {
		x.discardBody()
		return nil, err
	}
	serve := (*exchange).callAndPresent
	if x.route.serve != nil {
		serve = x.route.serve
	}
	reply, err := serve(x)
	if raw, isRaw := reply.(rawReply); isRaw || err != nil {
		return raw, err
	}
	return jsonform.AppendLine(nil, reply)
}

// bind fills the request of the route's method from the query, the headers, the body and the path.
func (x *exchange) bind(pathValues []string) error {
	x.binding = newBinding(x.route.params, nil)
	if x.route.preset != nil {
		x.request = proto.Clone(x.route.preset).ProtoReflect()
	} else if x.route.method.request != nil {
		x.request = x.route.method.request.New()
	}
	if err := cmp.Or(x.setQuery(x.r.URL.RawQuery), x.bindConditions(), x.checkIdempotencyKey()); err != nil {
		return err
	}
	if err := x.bindBody(); err != nil {
		return err
	}
	for i, p := range x.route.pathParams {
		text, err := url.PathUnescape(pathValues[i])
		if err != nil {
			return invalid("the %s in the path is malformed: %v", p.name, err)
		}
		if p.name == "key" && x.has(keyEncoding.name) {
			var ok bool
			if text, ok = decodeBase64(text); !ok {
				return invalid("the key in the path is not in base64")
			}
		}
		if err := x.setText(p, text); err != nil {
			return err
		}
	}
	x.conditional = x.conditional || x.hasCondition()
	return x.checkRequired()
}

// bindConditions turns If-Match and If-None-Match into the equivalent parameters: if_exists, if_revision or if_absent.
// A read ignores If-None-Match, since the API never answers 304 Not Modified.
func (x *exchange) bindConditions() error {
	match, noneMatch := x.r.Header.Values("If-Match"), x.r.Header.Values("If-None-Match")
	if x.route.verb == http.MethodGet {
		noneMatch = nil
	}
	set := func(p param, text string) error { return x.setText(x.params[indexOfParam(x.params, p.name)], text) }
	switch {
	case match == nil && noneMatch == nil:
		return nil
	case !x.route.takesConditions():
		return invalid("this request takes no If-Match or If-None-Match; those are for one record")
	case noneMatch != nil && (match != nil || len(noneMatch) > 1 || noneMatch[0] != "*"):
		return invalid("If-None-Match takes only *, and no If-Match beside it")
	case noneMatch != nil:
		return set(ifAbsent, "true")
	case len(match) == 1 && match[0] == "*":
		if x.route.verb == http.MethodGet {
			return nil
		}
		return set(ifExists, "true")
	}
	revision := strings.TrimSuffix(strings.TrimPrefix(match[0], `"`), `"`)
	if _, err := strconv.ParseUint(revision, 10, 64); err != nil || len(match) > 1 {
		return invalid(`If-Match takes * or one ETag, such as "7", and not %.60q`, strings.Join(match, ", "))
	}
	return set(ifRevision, revision)
}

// hasCondition reports whether the request has a condition on its record.
func (b *binding) hasCondition() bool {
	return b.isOn(ifAbsent.name) || b.isOn(ifExists.name) || b.has(ifRevision.name) || b.has(ifFilter.name)
}

// callAndPresent calls the route's method, and converts its response to the value that is sent as JSON.
func (x *exchange) callAndPresent() (any, error) {
	response, err := x.call(x.route.method, x.request.Interface(), x.idempotentID())
	if err != nil {
		return nil, err
	}
	if one, ok := response.(interface{ GetRecord() *lapsev1.Record }); ok && x.route.replyField == "record" {
		x.setETag(one.GetRecord())
	}
	return x.route.present(response), nil
}

func (x *exchange) setETag(record *lapsev1.Record) {
	if record.Revision != 0 {
		// Header.Set would spell the name Etag, which a script that searches the headers may not expect.
		x.w.Header()["ETag"] = []string{`"` + strconv.FormatUint(record.Revision, 10) + `"`}
	}
}
