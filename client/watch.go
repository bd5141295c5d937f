package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// A member sends something at least once a second, so a longer silence means
// that it is frozen or cut off. The first answer may have to wait for a leader.
const firstSilence, laterSilence = 5 * time.Second, 2 * time.Second

// AfterRevision starts a watch with the events after a revision. If the feed
// no longer holds them all, the watch fails with [ErrTrimmed].
func AfterRevision(revision uint64) Option {
	return option("AfterRevision", aboutStart, func(s *settings) { s.afterRevision = &revision })
}

// Oldest starts a watch with the oldest event that is still kept.
func Oldest() Option { return Option{name: "Oldest", topic: aboutStart} }

// Only limits a watch to events with one of these causes.
func Only(causes ...Cause) Option {
	return Option{"Only", aboutCauses, func(s *settings) error {
		if len(causes) == 0 {
			return invalid("the list of causes is empty; for every event, give none")
		}
		for _, cause := range causes {
			wire, err := cause.wire()
			if err != nil {
				return err
			}
			s.causes = append(s.causes, wire)
		}
		return nil
	}}
}

// NoFollow ends a watch at the present instead of waiting for more.
func NoFollow() Option { return Option{name: "NoFollow", topic: aboutNoFollow} }

// WithValues has a watch fail with [ErrInvalid] rather than yield an event whose bodies the feed has
// not kept. Without it, each event has whichever bodies the feed has kept.
func WithValues() Option { return bodies("WithValues", lapsev1.Bodies_BODIES_REQUIRED) }

// KeysOnly leaves the bodies out of a watch or a scan.
func KeysOnly() Option { return bodies("KeysOnly", lapsev1.Bodies_BODIES_NONE) }

func bodies(name string, which lapsev1.Bodies) Option {
	return option(name, aboutBodies, func(s *settings) { s.bodies = which })
}

// Watch yields the collection's events in revision order, each once. It starts at the moment that the loop begins,
// unless it is given [AfterRevision] or [Oldest]. It also takes [Only], [NoFollow], [WithValues] or
// [KeysOnly], and [Prefix], which does not leave out the events that have no key.
//
// When its member fails it resumes on another, and keeps trying for as long as ctx lasts. Before the watch has
// begun, and with NoFollow, it gives up after the DB's timeout instead. An error, including that of ctx, is
// yielded once, and ends the watch.
func (c *Collection) Watch(ctx context.Context, options ...Option) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		s, err := applyOptions("Watch", c.name, options, aboutStart, aboutCauses, aboutPrefix, aboutNoFollow, aboutBodies)
		if err == nil {
			w := &watcher{db: c.db, collection: c.name, settings: s, position: s.afterRevision, yield: yield}
			err = w.run(ctx)
		}
		if err != nil {
			yield(Event{}, err)
		}
	}
}

type watcher struct {
	db         *DB
	collection string
	settings   *settings
	yield      func(Event, error) bool
	// reached, if set, is called with each new position.
	reached func(uint64)
	// position is the revision up to which events have been yielded; nil if not yet known.
	position *uint64
	// heardAt is when a member last answered; zero if none has.
	heardAt time.Time
}

func (w *watcher) run(ctx context.Context) error {
	started := time.Now()
	for attempt := 0; ; attempt++ {
		e, before := w.db.current.Load(), w.heardAt
		err := w.stream(ctx, e)
		switch final := refusal(err, detailOf(err)); {
		case err == nil:
			return nil
		case final != nil:
			return final
		case w.db.ctx.Err() != nil:
			return ErrClosed
		case ended(ctx):
			<-ctx.Done()
			return ctx.Err()
		case w.heardAt.IsZero() && time.Since(started) > w.db.timeout,
			w.settings.has(aboutNoFollow) && !w.heardAt.IsZero() && time.Since(w.heardAt) > w.db.timeout:
			return w.db.gaveUp(ctx, false, streamFailure(e, err))
		case w.heardAt != before:
			// The member answered before the stream failed, so the back-off starts again.
			attempt = 0
		}
		w.db.failed(e)
		backOff(ctx, attempt)
	}
}

func (w *watcher) request() *lapsev1.WatchRequest {
	req := &lapsev1.WatchRequest{
		Collection: w.collection, Causes: w.settings.causes, NoFollow: w.settings.has(aboutNoFollow), Bodies: w.settings.bodies, Format: asBSON,
		Prefix: []byte(w.settings.prefix),
	}
	if w.position != nil {
		req.Start = &lapsev1.WatchRequest_AfterRevision{AfterRevision: *w.position}
	} else if w.settings.has(aboutStart) {
		req.Start = &lapsev1.WatchRequest_Oldest{Oldest: true}
	}
	return req
}

// stream reads the watch from one member. It returns nil once the watch is over.
func (w *watcher) stream(ctx context.Context, e *endpoint) error {
	call, cancel := e.attach(w.db.withClusterID(ctx))
	defer cancel()
	timeout := firstSilence
	if w.heardAt.IsZero() {
		timeout = min(timeout, w.db.timeout)
	}
	silence := time.AfterFunc(timeout, cancel)
	defer silence.Stop()
	stream, err := e.service.Watch(call, w.request())
	for err == nil {
		var page *lapsev1.WatchResponse
		if page, err = stream.Recv(); err != nil {
			break
		}
		silence.Stop() // Time spent in the caller's code must not count as the member's silence.
		e.answeredAs(page.Header.GetMember())
		for _, event := range page.Events {
			if err := w.db.interrupted(ctx); err != nil {
				return err
			}
			if !w.yield(newEvent(event), nil) {
				return nil
			}
		}
		if w.position, w.heardAt = new(page.Position), time.Now(); w.reached != nil {
			w.reached(page.Position)
		}
		silence.Reset(laterSilence)
	}
	// Only a watch with NoFollow ends by itself. If any other stream ends, run resumes the watch.
	if errors.Is(err, io.EOF) && w.settings.has(aboutNoFollow) && stream != nil {
		return nil
	}
	return err
}
