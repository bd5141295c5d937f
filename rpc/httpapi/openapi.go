package httpapi

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/jsonform"
)

const apiDescription = "Any member takes any request. A parameter goes in the query or, unless the body is a record's or a patch, " +
	"in a body that is a JSON object. An unknown parameter is an error. With security on, a request needs a token."

// describeAPI returns the OpenAPI document of some routes. Its empty security requirement makes the token optional, as
// it is without security.
func describeAPI(routes []*route) object {
	named, paths := schemas{}, map[string]object{}
	for _, r := range routes {
		if paths[r.path] == nil {
			paths[r.path] = object{}
		}
		paths[r.path][strings.ToLower(r.verb)] = describeRoute(r, named)
	}
	failed := object{"description": "The request has failed.", "content": content(jsonType, named.ofGoType(reflect.TypeFor[failure]()))}
	return object{
		"openapi": "3.0.3", "info": object{"title": "Lapse", "version": "1", "description": apiDescription},
		"paths": paths, "security": []object{{"token": []string{}}, {}},
		"components": object{
			"schemas": named, "responses": object{"Error": failed},
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer", "bearerFormat": "ID:SECRET"}},
		},
	}
}

func content(mediaType string, schema object) object {
	return object{mediaType: object{"schema": schema}}
}

var binarySchema = object{"type": "string", "format": "binary"}

func describeRoute(r *route, named schemas) object {
	operation := object{
		"operationId": r.id, "summary": r.summary, "parameters": describeParams(r),
		"responses": object{"200": describeReply(r, named), "default": object{"$ref": "#/components/responses/Error"}},
	}
	if r.public {
		operation["security"] = []object{}
	}
	switch {
	case r.body == valueBody:
		types := content(bytesType, binarySchema)
		maps.Copy(types, content(jsonType, documentKind.schema))
		operation["requestBody"] = object{"description": "The record's body. application/json makes it a document, and any other type opaque bytes.", "content": types}
	case r.body == patchBody:
		types := content(mergePatchType, documentKind.schema)
		maps.Copy(types, content(jsonType, documentKind.schema))
		operation["requestBody"] = object{"required": true, "content": types}
	case r.body == batchBody:
		operation["requestBody"] = object{"required": true, "content": content(jsonType, describeBatch(named))}
	case r.takesBody() && len(r.params) > 0 && r.verb != http.MethodDelete: // OpenAPI 3.0 gives a DELETE no body.
		operation["requestBody"] = object{"description": "Parameters, in place of the query.", "content": content(jsonType, objectSchema(describeMembers(r.params), nil))}
	}
	return operation
}

func describeReply(r *route, named schemas) object {
	if r.streams {
		named.ofGoType(reflect.TypeFor[jsonform.Event]())
		return object{
			"description": "The data of each event is an Event. A block with only an id is a heartbeat. If the stream fails, its last event is named error, and has an Error.",
			"content":     content(eventStreamType, textKind.schema),
		}
	}
	types := content(jsonType, named.ofReply(r))
	if indexOfParam(r.params, rawParam.name) >= 0 {
		maps.Copy(types, content(bytesType, binarySchema))
	}
	reply := object{"description": "The request has succeeded.", "content": types}
	if r.replyField == "record" {
		reply["headers"] = object{"ETag": object{"description": "The record's revision, in quotes.", "schema": textKind.schema}}
	}
	return reply
}

func describeParams(r *route) []object {
	params := []object{}
	for _, p := range r.pathParams {
		params = append(params, object{"name": p.name, "in": "path", "required": true, "description": p.doc, "schema": p.schema()})
	}
	for _, p := range r.params {
		// A required parameter may be in the body instead, so only its description can say that it is required.
		described := object{"name": p.name, "in": "query", "description": p.description()}
		if p.kind == documentKind {
			described["content"] = content(jsonType, p.schema())
		} else {
			described["schema"] = p.schema()
		}
		params = append(params, described)
	}
	header := func(name, description string) {
		params = append(params, object{"name": name, "in": "header", "description": description, "schema": textKind.schema})
	}
	if r.takesConditions() {
		header("If-Match", "Only if the record has this ETag or, with *, if there is one.")
	}
	if indexOfParam(r.params, ifAbsent.name) >= 0 {
		header("If-None-Match", "With *, only if there is no live record.")
	}
	if r.requestIDField() != nil {
		header(idempotencyHeader, fmt.Sprintf("For at least %.0f minutes, a repeat with this key gets the first reply from any member, and changes nothing.", limit.DoorReplyWindow.Minutes()))
	}
	if r.streams {
		header(lastEventHeader, "Resume after this id. It overrides from.")
	}
	return params
}

func (p param) schema() object {
	if p.isList() {
		return object{"type": "array", "items": p.kind.schema}
	}
	return p.kind.schema
}

func (p param) description() string {
	switch {
	case p.required:
		return "Required. " + p.doc
	case p.clearedBy != "":
		return p.doc + ` "none", or null in a body, clears it.`
	}
	return p.doc
}

// describeMembers describes parameters as the members of a JSON object.
func describeMembers(params []param) object {
	members := object{}
	for _, p := range params {
		member := p.schema()
		if p.kind == recordNameKind {
			member = object{"oneOf": []object{member, documentKind.schema}}
		}
		if member = with(member, "description", p.description()); p.clearedBy != "" {
			member = nullable(member)
		}
		if members[p.name] = member; p.kind.binary {
			members[p.name+"_base64"] = object{"type": "string", "format": "byte", "description": "In place of " + p.name + ", for any bytes."}
		}
	}
	return members
}

func describeBatch(named schemas) object {
	var choices []object
	for _, op := range slices.Sorted(maps.Keys(operationKinds)) {
		members, name := describeMembers(operationKinds[op].params), strings.ToUpper(op[:1])+op[1:]+"Operation"
		members[opMember] = with(textKind.schema, "enum", []string{op})
		named[name], choices = objectSchema(members, []string{opMember, "collection"}), append(choices, reference(name))
	}
	operations := object{"type": "array", "minItems": 1, "maxItems": limit.BatchOperations, "items": object{"oneOf": choices}}
	return objectSchema(object{"operations": operations}, []string{"operations"})
}
