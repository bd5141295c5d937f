package httpapi

import (
	"context"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// service is the gRPC service, whose methods the routes name.
type service = lapsev1.LapseServiceServer

// method is a method of the gRPC service.
type method struct {
	name     string
	request  protoreflect.MessageType
	response protoreflect.MessageDescriptor
	// invoke is nil for a method that streams.
	invoke func(service, context.Context, proto.Message) (proto.Message, error)
}

// unary describes a method, given as in unary(service.Get).
func unary[Request, Response proto.Message](call func(service, context.Context, Request) (Response, error)) method {
	var request Request
	var response Response
	return method{
		name:    strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request"),
		request: request.ProtoReflect().Type(), response: response.ProtoReflect().Descriptor(),
		invoke: func(s service, ctx context.Context, request proto.Message) (proto.Message, error) {
			return call(s, ctx, request.(Request))
		},
	}
}

// bodyKind says what the body of a request is.
type bodyKind int

const (
	// paramsBody is an optional JSON object, whose members are parameters. A GET has no body.
	paramsBody bodyKind = iota
	// valueBody is the body of a record.
	valueBody
	// patchBody is a JSON merge patch.
	patchBody
	// batchBody is a JSON object that lists operations.
	batchBody
)

// route is one HTTP verb and path of the API, with the gRPC method that serves it.
type route struct {
	// pattern is the verb and the path. Each {placeholder} stands for one segment, except that {key} comes last and
	// stands for the rest of the path.
	pattern, summary string
	// id is the route's operationId in the OpenAPI document. By default it is the name of the method.
	id     string
	method method
	// preset, if set, is the request to start from. It has the fields whose values are fixed for this route.
	preset proto.Message
	// params are the parameters. A placeholder that is not among them fills the request's field of the same name.
	params []param
	body   bodyKind

	// replyField names the field of the response that is the reply. If it is empty, the reply has every field but the header.
	replyField protoreflect.Name
	// withHeader adds the time, the member and the leader from the response's header.
	withHeader bool
	// serve, if set, is called in place of the method, with the request filled in. It returns a value of replyType.
	serve     func(*exchange) (any, error)
	replyType reflect.Type
	streams   bool
	// public is set if the route needs no token.
	public bool

	// compile sets verb, path, segments and pathParams.
	verb, path string
	segments   []string
	// pathParams are the parameters for the placeholders, in the order of the path. compile removes them from
	// params.
	pathParams []param
}

// compile completes a route from its pattern and its method. It panics if a parameter names a field that the request lacks.
func (r route) compile() *route {
	r.verb, r.path, _ = strings.Cut(r.pattern, " ")
	r.segments, r.params = strings.Split(r.path, "/"), slices.Clone(r.params)
	if r.id == "" {
		r.id = r.method.name
	}
	for _, segment := range r.segments {
		name, isPlaceholder := strings.CutPrefix(strings.TrimSuffix(segment, "}"), "{")
		if !isPlaceholder {
			continue
		}
		p := param{name: name, field: name, doc: placeholderDocs[name]}
		if i := indexOfParam(r.params, name); i >= 0 {
			p.field = r.params[i].field
			r.params = slices.Delete(r.params, i, i+1)
		}
		if r.pathParams = append(r.pathParams, p); name == "key" {
			r.params = append(r.params, keyEncoding)
		}
	}
	if r.method.request != nil {
		r.params, r.pathParams = resolve(r.method.request, r.params), resolve(r.method.request, r.pathParams)
	}
	return &r
}

// match reports whether an escaped path is the route's, and returns the values of its placeholders.
func (r *route) match(path string) (values []string, _ bool) {
	more := true
	for _, want := range r.segments {
		if !more {
			return nil, false
		}
		if want == "{key}" {
			return append(values, path), true
		}
		var segment string
		switch segment, path, more = strings.Cut(path, "/"); {
		case strings.HasPrefix(want, "{") && segment != "":
			values = append(values, segment)
		case segment != want:
			return nil, false
		}
	}
	return values, !more
}

// takesBody reports whether a request may have a body.
func (r *route) takesBody() bool { return r.verb != http.MethodGet }

// takesConditions reports whether If-Match and If-None-Match can be made part of the route's request.
func (r *route) takesConditions() bool { return indexOfParam(r.params, ifRevision.name) >= 0 }

// requestIDField returns the field for the request's id, or nil if it has none.
func (r *route) requestIDField() protoreflect.FieldDescriptor {
	if r.method.request == nil {
		return nil
	}
	return r.method.request.Descriptor().Fields().ByName("request_id")
}
