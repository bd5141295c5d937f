package client

import (
	"cmp"
	"context"
	"time"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Action says what the cluster does with a collection's events, by exactly one of Webhook, Archive and DeleteObject.
// The leader handles each event at least once, and the events of each key in order.
type Action struct {
	Name string
	// Webhook is an http or https URL. Each event is posted to it, signed as Standard Webhooks specifies.
	Webhook string
	// Archive is s3://BUCKET/PREFIX or file:///DIR. Removed records are stored there as gzipped JSON Lines. An S3 URL
	// may have the parameters endpoint and region.
	Archive string
	// DeleteObject is s3://BUCKET/PREFIX. The object there that a removed record's Field names is deleted.
	DeleteObject, Field string
	// Only lists the causes of the events to handle. If it is empty, the action handles expiries, and the cascades that
	// began with an expiry.
	Only []Cause
	// KeysOnly leaves the bodies out of a webhook's events. Otherwise the feed keeps them until they are delivered.
	KeysOnly bool
	// AccessKeyID and SecretAccessKey are for S3, and are never returned. Without them, the leader uses those in
	// its environment.
	AccessKeyID, SecretAccessKey string
}

// ActionState says whether an action is working. Later releases may add states.
type ActionState string

const (
	// ActionRunning means that none of the other states applies.
	ActionRunning ActionState = "running"
	// ActionFailing means that an event has failed, and is being tried again.
	ActionFailing ActionState = "failing"
	// ActionPaused lasts until [Collection.ResumeAction].
	ActionPaused ActionState = "paused"
	// ActionStopped means that the feed has dropped events which the action had not finished. It lasts until
	// [Collection.ResumeActionAfterLoss].
	ActionStopped ActionState = "stopped"
)

// ActionInfo describes an action, and how far it has got.
type ActionInfo struct {
	Collection string
	// Action is the definition. Its Webhook URL is cut off after the host, unless the caller's token is an admin's.
	Action
	State       ActionState
	PauseReason string
	CreatedAt   time.Time
	// Position is the revision up to which every event is finished.
	Position uint64
	// Lag counts the events that the action has not finished, whatever their cause, including those set aside. LagBytes
	// is how much of the feed is kept for the action, and Behind is how long the first of those events has waited.
	Lag, LagBytes uint64
	Behind        time.Duration
	// Delivered counts the events that the target has accepted, Failures the attempts that have failed, and Skipped
	// the events that were given up. SetAside counts those that are set aside now.
	Delivered, Failures, Skipped, SetAside uint64
	LastError                              string
	// FailingSince is zero unless an event is waiting for another attempt.
	LastErrorAt, FailingSince time.Time
}

// SetAsideEvent is an event that an action has moved past. Either it keeps failing or, if Attempts is 0, it waits for
// an earlier event of the same key that does.
type SetAsideEvent struct {
	Revision uint64
	// Key, Cause and Time are zero if the feed has dropped the event. Key is also empty if it has been erased.
	Key      string
	Cause    Cause
	Time     time.Time
	Attempts int
	Error    string
}

func (a Action) wire() (*lapsev1.ActionDefinition, error) {
	d := &lapsev1.ActionDefinition{Field: a.Field, KeysOnly: a.KeysOnly}
	switch all := a.Webhook + a.Archive + a.DeleteObject; all {
	case "":
	case a.Webhook:
		d.Target = &lapsev1.ActionDefinition_Webhook{Webhook: all}
	case a.Archive:
		d.Target = &lapsev1.ActionDefinition_Archive{Archive: all}
	case a.DeleteObject:
		d.Target = &lapsev1.ActionDefinition_DeleteObject{DeleteObject: all}
	}
	if d.Target == nil {
		return nil, invalid("an action needs exactly one of a webhook, an archive and a place to delete objects in")
	}
	for _, cause := range a.Only {
		wire, err := cause.wire()
		if err != nil {
			return nil, err
		}
		d.Causes = append(d.Causes, wire)
	}
	return d, checkText("an action or its target", a.Webhook, a.Archive, a.DeleteObject, a.Field, a.AccessKeyID, a.SecretAccessKey)
}

func newActionInfo(header *lapsev1.Header, a *lapsev1.Action) ActionInfo {
	d := a.GetDefinition()
	info := ActionInfo{
		Collection: a.Collection, State: ActionState(enumWord(a.State, "ACTION_STATE_")), PauseReason: a.PauseReason, CreatedAt: toTime(a.CreatedAt),
		Action:   Action{Name: a.Name, Webhook: d.GetWebhook(), Archive: d.GetArchive(), DeleteObject: d.GetDeleteObject(), Field: d.GetField(), KeysOnly: d.GetKeysOnly()},
		Position: a.Position, Lag: a.Lag, LagBytes: a.LagBytes, Delivered: a.Delivered, Failures: a.Failures, Skipped: a.Skipped, SetAside: a.SetAside,
		LastError: a.LastError, LastErrorAt: toTime(a.LastErrorAt), FailingSince: toTime(a.FailingSince),
	}
	for _, cause := range d.GetCauses() {
		info.Only = append(info.Only, Cause(enumWord(cause, causePrefix)))
	}
	if a.BehindSince != nil {
		info.Behind = max(toTime(header.GetNow()).Sub(a.BehindSince.AsTime()), 0)
	}
	return info
}

func newActionInfos(header *lapsev1.Header, actions []*lapsev1.Action) (all []ActionInfo) {
	for _, a := range actions {
		all = append(all, newActionInfo(header, a))
	}
	return all
}

// CreateAction creates an action, which begins with the collection's next event. For a webhook it returns the signing
// secret, which cannot be retrieved later. It fails with [ErrConditionFailed] if an action or a consumer has the name.
func (c *Collection) CreateAction(ctx context.Context, a Action) (secret string, _ ActionInfo, _ error) {
	d, err := a.wire()
	if err = cmp.Or(err, c.checkAction(a.Name)); err != nil {
		return "", ActionInfo{}, err
	}
	req := &lapsev1.CreateActionRequest{Collection: c.name, Name: a.Name, Definition: d, AccessKeyId: a.AccessKeyID, SecretAccessKey: a.SecretAccessKey}
	resp, err := write(ctx, c.db, lapsev1.LapseServiceClient.CreateAction, req, &req.RequestId)
	if err != nil {
		return "", ActionInfo{}, err
	}
	return resp.Secret, newActionInfo(resp.Header, resp.Action), nil
}

// Actions describes the actions of every collection.
func (db *DB) Actions(ctx context.Context) ([]ActionInfo, error) { return db.actions(ctx, "") }

// Actions describes the collection's actions, in order of name.
func (c *Collection) Actions(ctx context.Context) ([]ActionInfo, error) {
	if c.name == "" {
		return nil, invalid("the collection's name is empty")
	}
	return c.db.actions(ctx, c.name)
}

func (db *DB) actions(ctx context.Context, collection string) ([]ActionInfo, error) {
	if err := checkName(collection); err != nil {
		return nil, err
	}
	resp, err := read(ctx, db, lapsev1.LapseServiceClient.ListActions, &lapsev1.ListActionsRequest{Collection: collection})
	return newActionInfos(resp.GetHeader(), resp.GetActions()), err
}

// Action describes one action, and lists the events that it has set aside.
func (c *Collection) Action(ctx context.Context, name string) (_ ActionInfo, setAside []SetAsideEvent, _ error) {
	if err := c.checkAction(name); err != nil {
		return ActionInfo{}, nil, err
	}
	resp, err := read(ctx, c.db, lapsev1.LapseServiceClient.GetAction, &lapsev1.GetActionRequest{Collection: c.name, Name: name})
	if err != nil {
		return ActionInfo{}, nil, err
	}
	for _, e := range resp.SetAside {
		event := SetAsideEvent{Revision: e.Revision, Key: string(e.Key), Time: toTime(e.Time), Attempts: int(e.Attempts), Error: e.Error}
		if e.Cause != lapsev1.Cause_CAUSE_UNSPECIFIED {
			event.Cause = Cause(enumWord(e.Cause, causePrefix))
		}
		setAside = append(setAside, event)
	}
	return newActionInfo(resp.Header, resp.Action), setAside, nil
}

// PauseAction pauses an action. The feed keeps its events meanwhile.
func (c *Collection) PauseAction(ctx context.Context, name string) error {
	if err := c.checkAction(name); err != nil {
		return err
	}
	req := &lapsev1.PauseActionRequest{Collection: c.name, Name: name}
	_, err := write(ctx, c.db, lapsev1.LapseServiceClient.PauseAction, req, &req.RequestId)
	return err
}

// ResumeAction ends a pause. It fails with [ErrTrimmed] if the feed has dropped events that the action had not finished.
func (c *Collection) ResumeAction(ctx context.Context, name string) error {
	return c.resumeAction(ctx, &lapsev1.ResumeActionRequest{Collection: c.name, Name: name})
}

// ResumeActionAfterLoss is [Collection.ResumeAction], but lets an action that has lost events go on without them.
func (c *Collection) ResumeActionAfterLoss(ctx context.Context, name string) error {
	return c.resumeAction(ctx, &lapsev1.ResumeActionRequest{Collection: c.name, Name: name, AcceptLoss: true})
}

func (c *Collection) resumeAction(ctx context.Context, req *lapsev1.ResumeActionRequest) error {
	if err := c.checkAction(req.Name); err != nil {
		return err
	}
	_, err := write(ctx, c.db, lapsev1.LapseServiceClient.ResumeAction, req, &req.RequestId)
	return err
}

// RetryAction has an action attempt its failed events now, including those that it has set aside.
func (c *Collection) RetryAction(ctx context.Context, name string) error {
	if err := c.checkAction(name); err != nil {
		return err
	}
	req := &lapsev1.RetryActionRequest{Collection: c.name, Name: name}
	_, err := write(ctx, c.db, lapsev1.LapseServiceClient.RetryAction, req, &req.RequestId)
	return err
}

// SkipActionEvent gives up an event that an action has set aside, so that the later events of the same key
// can be handled.
func (c *Collection) SkipActionEvent(ctx context.Context, name string, revision uint64) error {
	if err := c.checkAction(name); err != nil {
		return err
	}
	req := &lapsev1.SkipActionEventRequest{Collection: c.name, Name: name, Revision: revision}
	_, err := write(ctx, c.db, lapsev1.LapseServiceClient.SkipActionEvent, req, &req.RequestId)
	return err
}

// RemoveAction removes an action, or fails with [ErrNotFound]. Its unfinished events are given up.
func (c *Collection) RemoveAction(ctx context.Context, name string) error {
	if err := c.checkAction(name); err != nil {
		return err
	}
	req := &lapsev1.RemoveActionRequest{Collection: c.name, Name: name}
	_, err := write(ctx, c.db, lapsev1.LapseServiceClient.RemoveAction, req, &req.RequestId)
	return err
}

func (c *Collection) checkAction(name string) error {
	return cmp.Or(checkName(c.name), checkText("an action", name))
}
