package web

import (
	"context"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/humantime"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc"
)

// calls returns every call that the page can make, by name.
func calls(n *node.Node) map[string]call {
	s, v := rpc.Service(n), consoleReads{n}
	return map[string]call{
		"Status": grpcCall(s.Status), "ListCollections": grpcCall(s.ListCollections), "GetCollection": grpcCall(s.GetCollection),
		"Scan": grpcCall(s.Scan), "Touch": grpcCall(s.Touch), "Delete": grpcCall(s.Delete),
		"PreviewRule": grpcCall(s.PreviewRule), "SetRule": grpcCall(s.SetRule), "Pause": grpcCall(s.Pause), "Resume": grpcCall(s.Resume),
		"ListActions": grpcCall(s.ListActions), "PauseAction": grpcCall(s.PauseAction), "ResumeAction": grpcCall(s.ResumeAction), "RetryAction": grpcCall(s.RetryAction),
		"GetAction": grpcCall(s.GetAction), "CreateAction": grpcCall(s.CreateAction), "SkipActionEvent": grpcCall(s.SkipActionEvent), "RemoveAction": grpcCall(s.RemoveAction),
		"Hold": grpcCall(s.Hold), "HoldMatching": grpcCall(s.HoldMatching), "Release": grpcCall(s.Release), "ReleaseMatter": grpcCall(s.ReleaseMatter),
		"Erase": grpcCall(s.Erase), "AwaitErasure": grpcCall(s.AwaitErasure), "ReadAuditLog": grpcCall(s.ReadAuditLog),
		"PreviewRelease": viewCall(v.previewRelease), "PreviewErase": viewCall(v.previewErase),
		"Forecast": viewCall(v.forecast), "Activity": viewCall(v.activity), "ParseDuration": parseDuration,
	}
}

// grpcCall adapts a method of the gRPC service to requests and replies in protobuf's JSON.
func grpcCall[T any, Request interface {
	*T
	proto.Message
}, Response proto.Message](method func(context.Context, Request) (Response, error)) call {
	return func(ctx context.Context, text []byte) ([]byte, error) {
		request := Request(new(T))
		if err := protojson.Unmarshal(text, request); err != nil {
			return nil, malformed(err)
		}
		response, err := method(ctx, request)
		if err != nil {
			return nil, rpc.CodedError(err)
		}
		return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(response)
	}
}

// viewCall adapts a method of consoleReads to requests and
// replies in JSON.
func viewCall[Request, Response any](view func(context.Context, Request) (Response, error)) call {
	return func(ctx context.Context, text []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(text, &request); err != nil {
			return nil, malformed(err)
		}
		response, err := view(ctx, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(response)
	}
}

// parseDuration turns a duration as a person typed it into protobuf's JSON.
func parseDuration(_ context.Context, text []byte) ([]byte, error) {
	var request struct{ Text string }
	if err := json.Unmarshal(text, &request); err != nil {
		return nil, malformed(err)
	}
	d, err := humantime.ParseDuration(request.Text)
	if err != nil {
		return nil, errcode.New(errcode.Invalid, "%.80q is not a duration: %v", request.Text, err)
	}
	if d < 0 {
		return nil, errcode.New(errcode.Invalid, "%.80q is negative; give a duration such as 30m", request.Text)
	}
	encoded, err := protojson.Marshal(durationpb.New(d))
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]json.RawMessage{"duration": encoded})
}

func malformed(err error) error {
	return errcode.New(errcode.Invalid, "the request is malformed: %.200s", err)
}
