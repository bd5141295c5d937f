package state

import (
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/pb"
)

// An action is stored as a consumer, so it keeps its unread events from being trimmed, as a consumer does. The
// collection's settings have a pb.ActionNeeds for each action, from which apply decides which images to keep without
// reading the consumers.

// ActionsNeedImages reports whether any action of a collection needs images. c may be nil.
func ActionsNeedImages(c *pb.Collection) bool {
	return slices.ContainsFunc(c.GetActions(), (*pb.ActionNeeds).GetBodies)
}

// ActionsNeedImagesOf reports whether any action of a collection needs the images of an event.
func ActionsNeedImagesOf(c *pb.Collection, e *pb.Event) bool {
	return slices.ContainsFunc(c.Actions, func(a *pb.ActionNeeds) bool { return a.Bodies && action.Takes(a.Causes, e) })
}

// DeletesObjects reports whether any action of a collection deletes objects. c may be nil.
func DeletesObjects(c *pb.Collection) bool {
	return slices.ContainsFunc(c.GetActions(), (*pb.ActionNeeds).GetDeletesObjects)
}

// CheckFeedServesActions refuses a setting of a feed that would keep less than the collection's actions need.
func CheckFeedServesActions(c *pb.Collection, feed pb.Feed) error {
	for _, a := range c.Actions {
		if feed == pb.Feed_FEED_OFF || feed == pb.Feed_FEED_KEYS && a.Bodies {
			return invalid("the action %.80q of %s needs more than that feed keeps; use --feed auto, or first: lapse action remove", a.Name, c.Name)
		}
	}
	return nil
}

// CheckFeedAllowsAction refuses an action that needs more than a feed has been set to keep. c may be nil.
func CheckFeedAllowsAction(c *pb.Collection, d *pb.ActionDefinition) error {
	switch {
	case c.GetFeed() == pb.Feed_FEED_OFF:
		// Actions came with format 2, so the cluster has at least that.
		return FeedOffError(c.Name, 2)
	case c.GetKeysChosen() && !d.KeysOnly:
		return invalid("the feed of %s has been set to keep only keys, and this action needs bodies; "+
			"give a webhook --keys-only, or first: lapse collection set %[1]s --feed auto", c.Name)
	}
	return nil
}

// StoredAction is an action, and the names under which it is stored.
type StoredAction struct {
	Collection, Name string
	*pb.Consumer
}

// Actions returns the actions of a collection, or of all collections if the name is empty. changed is as for
// MinConsumerPosition, and its values are returned without being copied.
func Actions(r pebble.Reader, collection string, changed map[string]*pb.Consumer) (all []StoredAction, _ error) {
	span := keys.SpaceSpan(keys.ConsumerSpace)
	if collection != "" {
		span = keys.PrefixSpan(keys.Consumer(collection, ""))
	}
	add := func(key []byte, c *pb.Consumer) {
		if c.GetAction() != nil && span.Contains(key) {
			collection, name := keys.ParseConsumer(key)
			all = append(all, StoredAction{collection, name, c})
		}
	}
	for key, c := range changed {
		add([]byte(key), c)
	}
	err := storage.Walk(r, span, storage.Decoding(func(key []byte, c *pb.Consumer) error {
		if _, ok := changed[string(key)]; !ok {
			add(key, c)
		}
		return nil
	}))
	slices.SortFunc(all, func(a, b StoredAction) int {
		return slices.Compare([]string{a.Collection, a.Name}, []string{b.Collection, b.Name})
	})
	return all, err
}

// Action returns one action, or an error with the code NotFound.
func (v *View) Action(collection, name string) (StoredAction, error) {
	a := StoredAction{collection, name, &pb.Consumer{}}
	_, err := storage.Load(v.Snapshot, keys.Consumer(collection, name), a.Consumer)
	if err == nil && a.Action == nil {
		err = action.NotFoundError(collection, name)
	}
	return a, err
}

// ImagesWantedAfter returns the revision after which a collection's settings, its streams or its actions want images
// of a kind. That is latest if nothing wants any. c may be nil, and changed is as for MinConsumerPosition.
func ImagesWantedAfter(r pebble.Reader, c *pb.Collection, kind ImageKind, latest uint64, changed map[string]*pb.Consumer) (uint64, error) {
	if c == nil || c.Feed == pb.Feed_FEED_VALUES {
		return 0, nil
	}
	after := latest
	for _, request := range EffectiveImageRequests(c) {
		if kind.NeededBy(request.Images) {
			after = min(after, request.After)
		}
	}
	if !ActionsNeedImages(c) {
		return after, nil
	}
	all, err := Actions(r, c.Name, changed)
	for _, a := range all {
		if !a.Action.Definition.KeysOnly {
			after = min(after, a.Position)
		}
	}
	return after, err
}
