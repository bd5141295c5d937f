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
	s, v := rpc.Service(n), views{n}
	return map[string]call{
		"Status": relayed(s.Status), "ListCollections": relayed(s.ListCollections), "GetCollection": relayed(s.GetCollection),
		"Scan": relayed(s.Scan), "Touch": relayed(s.Touch), "Delete": relayed(s.Delete),
		"PreviewRule": relayed(s.PreviewRule), "SetRule": relayed(s.SetRule), "Pause": relayed(s.Pause), "Resume": relayed(s.Resume),
		"Forecast": viewed(v.forecast), "Activity": viewed(v.activity), "ParseDuration": parseDuration,
	}
}

// relayed adapts a method of the gRPC service to requests and replies in protobuf's JSON.
func relayed[T any, Request interface {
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
			return nil, rpc.Fault(err)
		}
		return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(response)
	}
}

// viewed adapts one of the console's own reads to requests and replies in JSON.
func viewed[Response any](view func(context.Context, viewRequest) (Response, error)) call {
	return func(ctx context.Context, text []byte) ([]byte, error) {
		var request viewRequest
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
	spelt, err := protojson.Marshal(durationpb.New(d))
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]json.RawMessage{"duration": spelt})
}

func malformed(err error) error {
	return errcode.New(errcode.Invalid, "the request is malformed: %.200s", err)
}
