package node

import (
	"context"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
)

const (
	// watchHeartbeat is how often an idle watch wakes to send an empty page.
	watchHeartbeat = 500 * time.Millisecond
	// farBehind is how many revisions a watch must lag for admission control to treat it as catching up.
	farBehind = 4096
)

// Watch asks for a collection's feed.
type Watch struct {
	query.FeedQuery
	// After is the revision to start after. If it is nil, the watch starts at
	// the present or, with Oldest, at the oldest event kept.
	After  *uint64
	Oldest bool
	// NoFollow ends the watch at the present.
	NoFollow bool
	// Flush, if set, is called after each page, and waits until the client has taken the page. The watch has
	// released the page by then, so a stalled watch holds only the bytes that it has sent.
	Flush func() error
}

// Watch sends a feed in order, page by page, from this member's own copy. The first page is empty and gives the
// starting position. Watch holds no view while deliver runs, so a slow watcher only falls behind, until the feed is
// trimmed.
func (n *Node) Watch(ctx context.Context, w Watch, deliver func(query.FeedPage) error) error {
	subscribed := w.Collection
	if w.Group != nil {
		subscribed = ""
	} else if err := validate.Collection(w.Collection); err != nil {
		return err
	}
	if len(w.Prefix) > limit.Key {
		return errcode.New(errcode.Invalid, "the prefix has %d bytes, and the limit for a key is %d", len(w.Prefix), limit.Key)
	}
	if err := n.limiters.watches.acquire(ctx); err != nil {
		return err
	}
	defer n.limiters.watches.release()
	request := admission.From(ctx)
	if err := request.MakeLongLived(ctx, w.PageBytes*3/2); err != nil {
		return err
	}
	defer request.Yield()
	grown, unsubscribe := n.machine.Subscribe(subscribed)
	defer unsubscribe()
	f := &feedReader{Watch: w, node: n, request: request, deliver: deliver}
	pulse := time.NewTicker(watchHeartbeat)
	defer pulse.Stop()
	servedAt := time.Now()
	for err := f.begin(ctx); ; err = f.sendNext(ctx) {
		if err != nil || f.done() {
			return err
		}
		if request.Yield(); w.Flush != nil {
			if err := w.Flush(); err != nil {
				return err
			}
		}
		if f.position >= f.latest {
			select {
			case <-grown:
			case <-pulse.C:
			case <-n.serving.Done():
			case <-ctx.Done():
			}
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case n.serving.Err() != nil:
			return errStopping
		case n.leaderState.Load().caughtUp.Load() && !n.stalled():
			servedAt = time.Now()
		case time.Since(servedAt) > n.leaderWait():
			// The feed may be growing on other members, so the client should watch one of them.
			return errcode.New(errcode.Unavailable, "%s has no leader, or is not keeping up with it; try another member", n.name)
		}
	}
}

// Poll calls look until look reports true or fails: at once, and then whenever the collection may have changed. Poll
// returns nil once wait has passed.
func (n *Node) Poll(ctx context.Context, collection string, wait time.Duration, look func() (bool, error)) error {
	if err := n.limiters.watches.acquire(ctx); err != nil {
		return err
	}
	defer n.limiters.watches.release()
	request := admission.From(ctx)
	if err := request.MakeLongLived(ctx, 0); err != nil {
		return err
	}
	changed, unsubscribe := n.machine.Subscribe(collection)
	defer unsubscribe()
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		if found, err := look(); found || err != nil {
			return err
		}
		request.Yield()
		select {
		case <-changed:
		case <-timeout.C:
			return nil
		case <-n.serving.Done():
			return errStopping
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// FeedAge returns how long this member is set to keep events.
func (n *Node) FeedAge() time.Duration { return n.config.Feed.Age }

// ClockAndRevision returns the replicated clock and the last revision in this member's own copy.
func (n *Node) ClockAndRevision() (clock int64, revision uint64) { return n.machine.ClockAndRevision() }

// feedReader is a watch in progress.
type feedReader struct {
	Watch
	node    *Node
	request *admission.Request
	deliver func(query.FeedPage) error
	// position is the revision up to which the feed has been read. present is the cluster's revision when the watch
	// began. latest is the revision of this member's state at the last read.
	position, present, latest uint64
	sentAt                    time.Time
}

func (f *feedReader) done() bool { return f.NoFollow && f.position >= f.present }

// begin sends the starting position, and then the first events. It reads the events before it sends anything, so
// that a watch which cannot begin sends nothing.
func (f *feedReader) begin(ctx context.Context) error {
	page, err := f.readFirst(ctx)
	if err == nil {
		err = f.send(ctx, query.FeedPage{Position: f.position})
	}
	if err != nil {
		return err
	}
	return f.advance(ctx, page)
}

func (f *feedReader) readFirst(ctx context.Context) (page query.FeedPage, err error) {
	n := f.node
	if n.serving.Err() != nil {
		return page, errStopping
	}
	view, _, err := n.barrier(ctx)
	if err != nil {
		return page, err
	}
	defer view.Release()
	if err := n.Permit(ctx, access.Read(f.Collection)); err != nil {
		return page, err
	}
	f.position, f.present, f.latest = view.Revision(), view.Revision(), view.Revision()
	switch {
	case f.After != nil && *f.After > f.present:
		err = errcode.New(errcode.Invalid, "revision %d has not been reached: the cluster is at %d; is it from another cluster?", *f.After, f.present)
	case f.After != nil:
		f.position = *f.After
	case f.Oldest:
		f.position, err = view.FeedStart(f.Collection)
	}
	if err != nil {
		return page, err
	}
	return f.readInTurn(ctx, func() (query.FeedPage, error) { return query.ReadFeed(view, f.FeedQuery, f.position) })
}

func (f *feedReader) sendNext(ctx context.Context) error {
	page, err := f.readInTurn(ctx, func() (query.FeedPage, error) {
		view, err := f.node.machine.View()
		if err != nil {
			return query.FeedPage{}, err
		}
		defer view.Release()
		f.latest = view.Revision()
		return query.ReadFeed(view, f.FeedQuery, f.position)
	})
	if err != nil {
		return err
	}
	return f.advance(ctx, page)
}

// readInTurn waits for a turn (a slice of processor time) from admission control, and reads a page. If there is no
// memory to keep the page, it waits for memory and reads again. Few watches have a turn at once, which bounds the
// memory that pages take before their size is known.
func (f *feedReader) readInTurn(ctx context.Context, read func() (query.FeedPage, error)) (query.FeedPage, error) {
	for {
		f.request.CatchingUp(f.latest > f.position+farBehind)
		if err := f.request.TakeTurn(ctx); err != nil {
			return query.FeedPage{}, err
		}
		page, err := read()
		if err != nil || f.request.Reserve(page.Bytes) {
			return page, err
		}
		if err := f.request.AwaitRoom(ctx, page.Bytes); err != nil {
			return query.FeedPage{}, err
		}
	}
}

// advance moves the position past a page, and sends the page. It skips an empty page if another page was sent
// recently.
func (f *feedReader) advance(ctx context.Context, page query.FeedPage) error {
	if f.position = page.Position; f.done() {
		page.Position = f.present
	}
	page.Events = slices.DeleteFunc(page.Events, func(e query.Event) bool { return e.Revision > page.Position })
	if len(page.Events) == 0 && !f.done() && time.Since(f.sentAt) < watchHeartbeat/2 {
		return nil
	}
	return f.send(ctx, page)
}

func (f *feedReader) send(ctx context.Context, page query.FeedPage) error {
	if err := f.node.Permit(ctx); err != nil {
		return err
	}
	f.sentAt = time.Now()
	return f.deliver(page)
}
