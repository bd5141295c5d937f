package apply

import (
	"cmp"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// This file stores actions, which are consumers that the leader runs. Package model/action has their rules.

// changeAction applies a client's change of an action. For a new action, it returns the revision that it begins after.
func (t *Txn) changeAction(change *pb.ChangeAction) (uint64, error) {
	collection, name := change.Collection, change.Name
	c, err := t.consumer(collection, name)
	if err != nil {
		return 0, err
	}
	t.actionsChanged = true
	switch d := change.GetCreate(); {
	case d != nil && c != nil:
		return 0, errcode.New(errcode.ConditionFailed, "%s already has an action or a consumer called %.80q; remove that, or choose another name", collection, name)
	case d != nil:
		return t.meta.Revision, t.createAction(collection, name, d)
	case c.GetAction() == nil:
		return 0, action.NotFoundError(collection, name)
	}
	if _, removes := change.Change.(*pb.ChangeAction_Remove); removes {
		return 0, t.removeAction(collection, name)
	}
	stats, err := t.loadStats(collection)
	if err == nil {
		err = action.Change(c, change, stats.FeedAfter)
	}
	if err == nil {
		t.storeConsumer(collection, name, c)
	}
	return 0, err
}

func (t *Txn) createAction(collection, name string, d *pb.ActionDefinition) error {
	if t.meta.Actions >= limit.Actions {
		return invalid("the cluster has %d actions, which is the limit; remove one first", limit.Actions)
	}
	c, err := t.ensureCollection(collection)
	if err = cmp.Or(err, state.CheckFeedAllowsAction(c, d)); err != nil {
		return err
	}
	if _, err := t.createConsumer(collection); err != nil {
		return err
	}
	t.meta.Actions++
	t.storeConsumer(collection, name, action.New(d, t.meta.Revision, t.meta.Clock))
	return t.updateActionNeeds(collection)
}

func (t *Txn) removeAction(collection, name string) error {
	t.meta.Actions--
	t.storeConsumer(collection, name, nil)
	if err := t.updateActionNeeds(collection); err != nil {
		return err
	}
	return t.removeConsumer(collection)
}

// actionNeeds returns what the actions that are stored under a collection's name need of its feed.
func (t *Txn) actionNeeds(collection string) (needs []*pb.ActionNeeds, _ error) {
	if t.meta.Actions == 0 {
		return nil, nil
	}
	all, err := state.Actions(t.db, collection, t.consumers)
	for _, a := range all {
		needs = append(needs, action.Needs(a.Name, a.Action.Definition))
	}
	return needs, err
}

// updateActionNeeds makes a collection's feed keep what its actions need now, and no more. It cannot be undone.
func (t *Txn) updateActionNeeds(collection string) error {
	needs, err := t.actionNeeds(collection)
	if err != nil || t.Catalog.ByName[collection] == nil {
		return err
	}
	return t.changeImageRequests(collection, func(c *pb.Collection) { c.Actions = needs })
}

// advanceAction applies the leader's report on an action, unless the action has been removed since.
func (t *Txn) advanceAction(p *pb.ActionProgress) error {
	c, err := t.consumer(p.Collection, p.Name)
	if c.GetAction() == nil || c.Action.Definition.Id != p.Id {
		return err
	}
	action.Advance(c, p, t.meta.Clock)
	t.storeConsumer(p.Collection, p.Name, c)
	t.actionsChanged = t.actionsChanged || p.Pause != ""
	return nil
}

// pauseActions pauses every action of a restored or recovered state. That state may be a copy that runs beside the
// original, or older than a rescue, so nothing outside the cluster is touched until an operator says so.
func (t *Txn) pauseActions() error {
	all, err := state.Actions(t.db, "", nil)
	for _, a := range all {
		action.Pause(a.Consumer, action.PausedByRestore)
		t.storeConsumer(a.Collection, a.Name, a.Consumer)
	}
	return err
}
