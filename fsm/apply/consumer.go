package apply

import (
	"bytes"
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// A consumer is a stored position in a feed. One client at a time, the holder, may move it. The holder's lease only
// says when another client may take over. A former holder is refused because its id is no longer the stored one, and
// not because its lease has ended. So the refusal does not depend on any clock.

// consumer returns a copy of a consumer for the caller to change, or nil if there is none.
func (t *Txn) consumer(collection, name string) (*pb.Consumer, error) {
	key := keys.Consumer(collection, name)
	if c, ok := t.consumers[string(key)]; ok {
		return proto.CloneOf(c), nil
	}
	c := &pb.Consumer{}
	if found, err := storage.Load(t.db, key, c); !found || err != nil {
		return nil, err
	}
	return c, nil
}

// storeConsumer stores a consumer, or deletes it if c is nil.
func (t *Txn) storeConsumer(collection, name string, c *pb.Consumer) {
	key := string(keys.Consumer(collection, name))
	old, had := t.consumers[key]
	t.consumers[key] = c
	t.undo = append(t.undo, func() {
		if t.consumers[key] = old; !had {
			delete(t.consumers, key)
		}
	})
}

// changeConsumer claims, moves or removes a consumer, and returns its position.
func (t *Txn) changeConsumer(change *pb.ChangeConsumer) (uint64, error) {
	collection, name := change.Collection, change.Name
	c, err := t.consumer(collection, name)
	switch {
	case err != nil:
	case c.GetAction() != nil:
		err = invalid("%.80q is an action of %s, which the cluster runs; see: lapse action --help", name, collection)
	case c == nil && change.GetClaim().GetCreate():
		c, err = t.createConsumer(collection)
	case c == nil:
		err = consumerNotFound(collection, name)
	}
	if err != nil {
		return 0, err
	}
	switch kind := change.Change.(type) {
	case *pb.ChangeConsumer_Claim_:
		err = t.claimConsumer(collection, name, c, kind.Claim)
	case *pb.ChangeConsumer_Seek:
		err = t.seek(collection, c, kind.Seek)
	case *pb.ChangeConsumer_Remove:
		c, err = nil, t.removeConsumer(collection)
	default:
		err = errEmptyCommand
	}
	if err == nil {
		t.storeConsumer(collection, name, c)
	}
	return c.GetPosition(), err
}

func (t *Txn) createConsumer(collection string) (*pb.Consumer, error) {
	if t.Catalog.ByName[collection].GetFeed() == pb.Feed_FEED_OFF {
		return nil, state.FeedOffError(collection, t.meta.Format)
	}
	if t.meta.Consumers >= limit.Consumers {
		return nil, invalid("the cluster has %d consumers, which is the limit; remove one first", limit.Consumers)
	}
	stats, err := t.loadStats(collection)
	if err != nil {
		return nil, err
	}
	if stats.Consumers >= limit.FeedConsumers {
		return nil, invalid("%s has %d consumers, which is the limit; remove one first", collection, limit.FeedConsumers)
	}
	t.meta.Consumers++
	stats.Consumers++
	return &pb.Consumer{Position: stats.FeedAfter}, nil
}

func (t *Txn) removeConsumer(collection string) error {
	stats, err := t.loadStats(collection)
	if err == nil {
		t.meta.Consumers--
		stats.Consumers--
		err = t.forgetIfUnused(collection, stats)
	}
	return err
}

func (t *Txn) claimConsumer(collection, name string, c *pb.Consumer, claim *pb.ChangeConsumer_Claim) error {
	switch same := bytes.Equal(c.Holder, claim.Holder); {
	case !same && claim.Renew:
		return otherHolder(collection, name)
	case !same && state.LeaseActive(c, t.now()):
		return errcode.New(errcode.ConditionFailed, "the consumer %.80q of %s has an active holder", name, collection)
	}
	if err := t.checkReached(claim.Acknowledge); err != nil {
		return err
	}
	c.Holder, c.Position, c.LeaseUntil = claim.Holder, max(c.Position, claim.Acknowledge), t.meta.Clock+state.ConsumerLease
	if claim.Release {
		c.LeaseUntil = 0
	}
	return nil
}

// seek sets a consumer's position and clears its holder. It leaves the lease, because the former holder may be
// counting on nobody else starting before that ends.
func (t *Txn) seek(collection string, c *pb.Consumer, to uint64) error {
	stats, err := t.loadStats(collection)
	if err = cmp.Or(err, t.checkReached(to)); err != nil {
		return err
	}
	if to != 0 && to < stats.FeedAfter {
		return errcode.New(errcode.Trimmed, "the feed of %s holds only the events after revision %d; give 0 for the oldest kept", collection, stats.FeedAfter)
	}
	c.Holder, c.Position = nil, max(to, stats.FeedAfter)
	return nil
}

// acknowledge moves a consumer forward, as one operation of a write.
func (t *Txn) acknowledge(collection string, ack *pb.Acknowledge) error {
	c, err := t.consumer(collection, ack.Consumer)
	switch {
	case err != nil:
		return err
	case c == nil || c.Action != nil:
		return consumerNotFound(collection, ack.Consumer)
	case !bytes.Equal(c.Holder, ack.Holder):
		return otherHolder(collection, ack.Consumer)
	case ack.Revision <= c.Position:
		return errcode.New(errcode.ConditionFailed, "the consumer %.80q of %s has acknowledged revision %d already", ack.Consumer, collection, ack.Revision)
	}
	if err := t.checkReached(ack.Revision); err != nil {
		return err
	}
	c.Position = ack.Revision
	t.storeConsumer(collection, ack.Consumer, c)
	return nil
}

// checkReached refuses a revision that this cluster has not given out.
func (t *Txn) checkReached(revision uint64) error {
	if revision > t.meta.Revision {
		return invalid("revision %d has not been reached: the cluster is at %d", revision, t.meta.Revision)
	}
	return state.CheckPosition(t.meta, revision)
}

func consumerNotFound(collection, name string) error {
	return errcode.New(errcode.NotFound, "%s has no consumer %.80q; see: lapse consumer list", collection, name)
}

func otherHolder(collection, name string) error {
	return errcode.New(errcode.ConditionFailed, "the consumer %.80q of %s has passed to another holder, or has been set to another position", name, collection)
}
