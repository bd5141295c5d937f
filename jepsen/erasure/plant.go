// Package erasure is the chaos suite's check that removed data leaves every member's files. It plants random
// markers in keys, bodies and indexed values, removes the records in every way that there is, and searches the
// files. plant.go has the workload, and check.go the search and its verdict.
package erasure

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/markers"
)

const (
	// liveCollection has the records that stay. feedCollection keeps keys and bodies in its feed, so only an erase
	// releases them.
	liveCollection, feedCollection = "marked-live", "marked-feed"
	// retryAfter is less than a client takes to give up an attempt. A write that took longer than retryAfter may have
	// been sent twice, and the first attempt could still bring its markers back into the log.
	retryAfter = 700 * time.Millisecond
)

// record is a key and a body with a marker each, and a third in an indexed field.
type record struct {
	key  string
	Body string `json:"body"`
	Tag  string `json:"tag"`
}

func newRecord() record { return record{key: markers.New(), Body: markers.New(), Tag: markers.New()} }

func (r record) markers() []string { return []string{r.key, r.Body, r.Tag} }

// planter makes the calls of one round, and stops at the first that fails or is slow.
type planter struct {
	ctx context.Context
	err error
}

func (p *planter) do(call func() error) {
	if began := time.Now(); p.err == nil {
		if p.err = call(); p.err == nil && time.Since(began) > retryAfter {
			p.err = errors.New("a call may have been retried")
		}
	}
}

func (p *planter) put(c *client.Collection, r record, options ...client.Option) record {
	p.do(func() error { return errOf(c.Put(p.ctx, r.key, r, options...)) })
	return r
}

func (p *planter) create(c *client.Collection, feed client.FeedMode) {
	p.do(func() error { return c.Configure(p.ctx, client.Feed(feed)) })
	p.do(func() error { return errOf(c.CreateIndex(p.ctx, client.Index{Fields: []string{"tag"}})) })
}

func errOf[T any](_ T, err error) error { return err }

// Prepare writes the records that stay.
func (c *Check) Prepare(ctx context.Context) error {
	live := c.DB.Collection(liveCollection)
	_, err := live.CreateIndex(ctx, client.Index{Fields: []string{"tag"}})
	for range 5 {
		r := newRecord()
		err, c.live = errors.Join(err, errOf(live.Put(ctx, r.key, r))), append(c.live, r.markers()...)
	}
	return errors.Join(err, c.DB.Collection(feedCollection).Configure(ctx, client.Feed(client.FeedValues)))
}

// Plant writes and removes marked records until ctx ends.
func (c *Check) Plant(ctx context.Context) {
	for wait.For(ctx, c.Within/50) {
		c.removeInEveryWay(ctx)
	}
}

// removeInEveryWay makes a collection without a feed, and releases markers from it by each kind of removal. The
// collection is the newest, so its keys are the last of the tables that Pebble writes, which puts them in the MANIFEST.
func (c *Check) removeInEveryWay(ctx context.Context) {
	c.rounds++
	p, records := &planter{ctx: ctx}, c.DB.Collection(fmt.Sprint("marked-", c.rounds))
	released := func(how string, markers ...string) {
		if p.err == nil {
			c.release(how, time.Now(), markers)
		}
	}
	long, short := client.TTL(time.Hour), client.TTL(50*time.Millisecond)
	p.create(records, client.FeedOff)

	deleted := p.put(records, newRecord(), long)
	p.do(func() error { return errOf(records.Delete(ctx, deleted.key)) })
	released("a delete", deleted.markers()...)

	replaced, next := p.put(records, newRecord(), long), newRecord()
	next.key = replaced.key
	p.put(records, next, long)
	released("an overwrite", replaced.Body, replaced.Tag)

	refused := newRecord()
	p.do(func() error {
		if _, err := records.Put(ctx, refused.key, refused, client.IfExists()); !errors.Is(err, client.ErrNotFound) {
			return fmt.Errorf("a put over no record: %w", err)
		}
		return nil
	})
	released("a refusal", refused.Body, refused.Tag) // Its stored reply names the key.

	// The parent's key is no marker, since the stored reply to its child's put names it.
	parent := p.put(records, record{key: "parent"}, long)
	expired, child := p.put(records, newRecord(), short), p.put(records, newRecord(), client.Parent(records.Name(), parent.key))
	p.do(func() error { return errOf(records.Delete(ctx, parent.key)) })
	// Wait until the expired record and the child have been swept, which leaves only the overwritten record.
	for stored := uint64(0); p.err == nil && stored != 1; wait.For(ctx, 20*time.Millisecond) {
		stored, p.err = records.Count(ctx, client.IncludeExpired())
	}
	released("an expiry", expired.markers()...)
	released("a cascade", child.markers()...)

	p.do(func() error { return errOf(records.Drop(ctx)) })
	released("a drop", next.markers()...)
}

// eraseOne erases a record and its child, whose keys and bodies are in a feed and in stored replies. Once the erase has
// returned its receipt, no member's files may hold their markers.
func (c *Check) eraseOne(ctx context.Context) error {
	records, parent, child := c.DB.Collection(feedCollection), newRecord(), newRecord()
	err := errors.Join(
		errOf(records.Put(ctx, parent.key, parent)), errOf(records.Put(ctx, child.key, child, client.Parent(feedCollection, parent.key))),
		errOf(records.Get(ctx, parent.key, &record{}, client.Touch())), errOf(records.Patch(ctx, child.key, `{"seen": true}`)))
	if err != nil {
		return err
	}
	receipt, err := records.Erase(ctx, parent.key)
	if err == nil && receipt.Erased != 2 {
		err = fmt.Errorf("an erase of a record and its child gave the receipt %+v", receipt)
	}
	if err == nil {
		c.release(byErase, time.Time{}, append(parent.markers(), child.markers()...))
	}
	return err
}
