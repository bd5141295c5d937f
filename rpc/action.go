package rpc

import (
	"context"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

// AppendEvent appends an event as the line that lapse watch --json prints. It does not check access to the event's
// ancestor, so the caller must first remove one that the reader may not see.
func AppendEvent(line []byte, collection string, e query.Event) []byte {
	line, _ = jsonform.AppendLine(line, jsonform.FromEvent(fromEvent(recordOptions{}, collection, e))) // A stored document is valid JSON.
	return line
}

func toActionDefinition(req *lapsev1.CreateActionRequest) (*pb.ActionDefinition, error) {
	in := req.Definition
	d := &pb.ActionDefinition{Field: in.GetField(), KeysOnly: in.GetKeysOnly()}
	switch target := in.GetTarget().(type) {
	case *lapsev1.ActionDefinition_Webhook:
		d.Target = &pb.ActionDefinition_Webhook{Webhook: target.Webhook}
	case *lapsev1.ActionDefinition_Archive:
		d.Target = &pb.ActionDefinition_Archive{Archive: target.Archive}
	case *lapsev1.ActionDefinition_DeleteObject:
		d.Target = &pb.ActionDefinition_DeleteObject{DeleteObject: target.DeleteObject}
	}
	for _, cause := range in.GetCauses() {
		if _, known := pb.Cause_name[int32(cause)]; !known || cause == lapsev1.Cause_CAUSE_UNSPECIFIED {
			return nil, invalid("there is no cause %d", cause)
		}
		d.Causes |= action.Mask(pb.Cause(cause))
	}
	switch id, key := req.AccessKeyId, req.SecretAccessKey; {
	case id == "" && key == "":
	case d.GetWebhook() != "":
		return nil, invalid("a webhook takes no credentials for S3")
	case id == "" || key == "" || strings.Contains(id, ":"):
		return nil, invalid("credentials for S3 are an access key's id, which has no colon, and its secret")
	default:
		d.Secret = []byte(id + ":" + key)
	}
	return d, nil
}

func (s service) fromAction(ctx context.Context, a query.Action) *lapsev1.Action {
	d := &lapsev1.ActionDefinition{Field: a.Definition.Field, KeysOnly: a.Definition.KeysOnly}
	switch target := a.Definition.Target.(type) {
	case *pb.ActionDefinition_Webhook:
		url := target.Webhook
		// Only an admin of the collection sees the whole URL. Other callers get it without the path and the query,
		// which may hold a secret.
		if s.node.Permit(ctx, access.Admin(a.Collection)) != nil {
			_, url = action.Describe(a.Definition)
		}
		d.Target = &lapsev1.ActionDefinition_Webhook{Webhook: url}
	case *pb.ActionDefinition_Archive:
		d.Target = &lapsev1.ActionDefinition_Archive{Archive: target.Archive}
	case *pb.ActionDefinition_DeleteObject:
		d.Target = &lapsev1.ActionDefinition_DeleteObject{DeleteObject: target.DeleteObject}
	}
	for _, cause := range action.Causes(a.Definition.Causes) {
		d.Causes = append(d.Causes, lapsev1.Cause(cause))
	}
	state := lapsev1.ActionState_ACTION_STATE_RUNNING
	switch {
	case a.Lost:
		state = lapsev1.ActionState_ACTION_STATE_STOPPED
	case a.Paused != "":
		state = lapsev1.ActionState_ACTION_STATE_PAUSED
	case a.FailingSince != 0:
		state = lapsev1.ActionState_ACTION_STATE_FAILING
	}
	return &lapsev1.Action{
		Collection: a.Collection, Name: a.Name, Definition: d, State: state, PauseReason: a.Paused, CreatedAt: timestamp(ttl.Time(a.CreatedAt)),
		KeepsBodies: !d.KeysOnly, Position: a.Position, Lag: a.Lag, LagBytes: a.LagBytes, BehindSince: timestamp(a.BehindSince),
		Delivered: a.Delivered, Failures: a.Failures, Skipped: a.Skipped, SetAside: uint64(len(a.SetAside)),
		LastError: a.LastError, LastErrorAt: knownTime(ttl.Time(a.LastErrorAt)), FailingSince: knownTime(ttl.Time(a.FailingSince)),
	}
}

// fromActions converts the actions of the collections that the caller may read.
func (s service) fromActions(ctx context.Context, all []query.Action) (out []*lapsev1.Action) {
	for _, a := range all {
		if s.node.Permit(ctx, access.Read(a.Collection)) == nil {
			out = append(out, s.fromAction(ctx, a))
		}
	}
	return out
}

func (s service) CreateAction(ctx context.Context, req *lapsev1.CreateActionRequest) (*lapsev1.CreateActionResponse, error) {
	id, err := toRequestID(req.RequestId)
	if err != nil {
		return nil, s.fail(err)
	}
	d, err := toActionDefinition(req)
	if err != nil {
		return nil, s.fail(err)
	}
	secret, result, err := s.node.CreateAction(ctx, id, req.Collection, req.Name, d)
	if err != nil {
		return nil, s.failAt(max(ttl.Time(result.GetClock()), s.node.Now()), err)
	}
	created := query.Action{
		Consumer: query.Consumer{Collection: req.Collection, Name: req.Name, Position: result.Revision, BehindSince: ttl.Never},
		Action:   &pb.Action{Definition: d, CreatedAt: result.Clock},
	}
	return &lapsev1.CreateActionResponse{Header: s.header(ttl.Time(result.Clock)), Action: s.fromAction(ctx, created), Secret: secret}, nil
}

func (s service) ListActions(ctx context.Context, req *lapsev1.ListActionsRequest) (_ *lapsev1.ListActionsResponse, invalidRequest error) {
	var need access.Need
	if req.Collection != "" {
		invalidRequest, need = validate.Collection(req.Collection), access.Read(req.Collection)
	}
	var all []query.Action
	header, err := s.read(ctx, invalidRequest, node.Linearizable, need, func(r *query.Reader) (err error) {
		all, err = r.Actions(req.Collection)
		return err
	})
	return &lapsev1.ListActionsResponse{Header: header, Actions: s.fromActions(ctx, all)}, err
}

func (s service) GetAction(ctx context.Context, req *lapsev1.GetActionRequest) (*lapsev1.GetActionResponse, error) {
	var a query.Action
	var events []query.Event
	header, err := s.read(ctx, validate.ActionName(req.Collection, req.Name), node.Linearizable, access.Read(req.Collection), func(r *query.Reader) (err error) {
		a, events, err = r.Action(req.Collection, req.Name)
		return err
	})
	if err != nil {
		return nil, err
	}
	response := &lapsev1.GetActionResponse{Header: header, Action: s.fromAction(ctx, a)}
	for i, e := range events {
		response.SetAside = append(response.SetAside, &lapsev1.SetAsideEvent{
			Revision: e.Revision, Key: e.Key, Cause: lapsev1.Cause(e.Cause), Time: timestamp(e.Time), Attempts: a.SetAside[i].Attempts, Error: a.SetAside[i].Error,
		})
	}
	return response, nil
}

// actionRequest is a request that changes an action.
type actionRequest interface {
	GetCollection() string
	GetName() string
	GetRequestId() *lapsev1.RequestId
}

func (s service) changeAction(ctx context.Context, req actionRequest, change *pb.ChangeAction) (*lapsev1.Header, error) {
	change.Collection, change.Name = req.GetCollection(), req.GetName()
	header, _, err := s.command(ctx, req.GetRequestId(), &pb.Command{Kind: &pb.Command_ChangeAction{ChangeAction: change}})
	return header, err
}

func (s service) PauseAction(ctx context.Context, req *lapsev1.PauseActionRequest) (*lapsev1.PauseActionResponse, error) {
	header, err := s.changeAction(ctx, req, &pb.ChangeAction{Change: &pb.ChangeAction_Pause{Pause: true}})
	return &lapsev1.PauseActionResponse{Header: header}, err
}

func (s service) ResumeAction(ctx context.Context, req *lapsev1.ResumeActionRequest) (*lapsev1.ResumeActionResponse, error) {
	header, err := s.changeAction(ctx, req, &pb.ChangeAction{Change: &pb.ChangeAction_Resume{Resume: req.AcceptLoss}})
	return &lapsev1.ResumeActionResponse{Header: header}, err
}

func (s service) RetryAction(ctx context.Context, req *lapsev1.RetryActionRequest) (*lapsev1.RetryActionResponse, error) {
	header, err := s.changeAction(ctx, req, &pb.ChangeAction{Change: &pb.ChangeAction_Retry{Retry: true}})
	return &lapsev1.RetryActionResponse{Header: header}, err
}

func (s service) SkipActionEvent(ctx context.Context, req *lapsev1.SkipActionEventRequest) (*lapsev1.SkipActionEventResponse, error) {
	header, err := s.changeAction(ctx, req, &pb.ChangeAction{Change: &pb.ChangeAction_Skip{Skip: req.Revision}})
	return &lapsev1.SkipActionEventResponse{Header: header}, err
}

func (s service) RemoveAction(ctx context.Context, req *lapsev1.RemoveActionRequest) (*lapsev1.RemoveActionResponse, error) {
	header, err := s.changeAction(ctx, req, &pb.ChangeAction{Change: &pb.ChangeAction_Remove{Remove: true}})
	return &lapsev1.RemoveActionResponse{Header: header}, err
}
