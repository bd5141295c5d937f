package httpapi

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/door"
)

const (
	jsonType       = "application/json"
	mergePatchType = "application/merge-patch+json"
	bytesType      = "application/octet-stream"
	// byteOrderMark is what some editors and shells put at the start of a UTF-8 file. It is not part of the JSON.
	byteOrderMark = "\ufeff"
	// paramsBytes bounds a body of parameters. It has room for a filter that is several times the size of its BSON.
	paramsBytes = 8 * limit.Filter
)

// bindBody reads the request's body into the request of the route's method.
//
// Only the content type says whether a body is JSON. A body is never decoded as a form, although curl labels it as
// one by default. A body that is not JSON is stored byte for byte if it is a record's body, and is refused
// otherwise.
func (x *exchange) bindBody() error {
	contentType := x.r.Header.Get("Content-Type")
	mediaType, _, _ := mime.ParseMediaType(contentType)
	if mediaType == "" && strings.Contains(strings.ToLower(contentType), jsonType) && x.r.ContentLength != 0 {
		// The client means a document. If the body were stored as opaque bytes, it would escape the rules that make it
		// or its fields expire.
		return refuse(http.StatusUnsupportedMediaType, "wrong_content_type", "the Content-Type %.80q is malformed; send %s, once", contentType, jsonType)
	}
	kind := x.route.body
	isJSON := mediaType == jsonType || mediaType == mergePatchType && x.route.verb == http.MethodPatch
	maxBytes := limit.Message
	if kind == paramsBody {
		maxBytes = paramsBytes
	} else if kind == valueBody && !isJSON {
		maxBytes = limit.Body
	}
	body, err := x.readBody(maxBytes)
	if isJSON {
		body = bytes.TrimPrefix(body, []byte(byteOrderMark))
	}
	switch {
	case err != nil:
		return err
	case kind == paramsBody && len(body) == 0:
		return nil
	case !x.route.takesBody():
		return invalid("a GET has no body; put the parameters in the query, as curl -G does")
	case kind == valueBody && !isJSON:
		x.setField("value", protoreflect.ValueOfMessage(rawValue(body).ProtoReflect()))
		return nil
	case !isJSON:
		return refuse(http.StatusUnsupportedMediaType, "wrong_content_type",
			"the body of this request is JSON, and its type is %.60q; send Content-Type: application/json, as curl --json does", cmp.Or(mediaType, "not given"))
	case kind == paramsBody:
		return x.setObject(body, "")
	case kind == batchBody:
		return x.bindBatch(body)
	}
	name, parse := protoreflect.Name("value"), valueKind.parseObject
	if kind == patchBody {
		name, parse = "patch", documentKind.parseObject
	}
	value, err := parse(string(body))
	if err != nil {
		return invalid("the body: %v", err)
	}
	x.setField(name, value)
	return nil
}

func (x *exchange) setField(name protoreflect.Name, value protoreflect.Value) {
	x.request.Set(x.request.Descriptor().Fields().ByName(name), value)
}

// readBody reads a body of up to maxBytes, once there is memory for it.
func (x *exchange) readBody(maxBytes int) ([]byte, error) {
	tooLarge := func() error {
		return refuse(http.StatusRequestEntityTooLarge, "too_large", "the body is over the limit for this request, which is %d KiB", maxBytes>>10)
	}
	switch encoding := x.r.Header.Get("Content-Encoding"); {
	case x.r.ContentLength == 0:
		return nil, nil
	case x.r.ContentLength > int64(maxBytes):
		return nil, tooLarge()
	case encoding != "" && !strings.EqualFold(encoding, "identity"):
		return nil, refuse(http.StatusUnsupportedMediaType, "wrong_content_type", "a body cannot be sent with Content-Encoding %.20q; send it as it is", encoding)
	}
	// For a body of unknown length, memory is first reserved for a small body. If the body turns out to be longer,
	// memory is reserved for maxBytes.
	steps := []int{int(x.r.ContentLength)}
	if x.r.ContentLength < 0 {
		steps = []int{admission.Small, maxBytes}
	}
	var body bytes.Buffer
	for _, size := range steps {
		if err := door.ReceiveHTTP(x.admitted, x.r, size); err != nil {
			return nil, err
		}
		x.setReadDeadline(time.Now().Add(transferTimeout)) // The wait for memory does not count against the client.
		body.Grow(int(max(x.r.ContentLength, 0)) + bytes.MinRead)
		// Asking for one byte more than size gives io.EOF if the body fits, and no error if it is longer.
		_, err := io.CopyN(&body, x.r.Body, int64(size+1-body.Len()))
		if x.admitted.EndAwaitClient(); errors.Is(err, io.EOF) {
			x.setReadDeadline(time.Time{})
			return body.Bytes(), nil
		} else if err != nil {
			return nil, invalid("the body did not arrive whole within %v", transferTimeout)
		}
	}
	return nil, tooLarge()
}

// discardBody reads and discards the rest of a refused request's body. A client that is still sending would
// otherwise see a broken connection in place of the refusal. A client that waits for 100 Continue is not asked for
// its body.
func (x *exchange) discardBody() {
	if x.r.ContentLength != 0 && x.r.Header.Get("Expect") == "" {
		x.admitted.Send(0)
		_, _ = io.CopyN(io.Discard, x.r.Body, limit.Message) // The refusal is sent even if this fails.
	}
}
