package redis

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/migrate"
)

// Redis keeps no log of changes, and reports a change only to the clients that are subscribed at the time. So Position
// subscribes, and the changed keys collect in memory during the copy. Any later subscription, after a broken connection
// or in another run, starts with a gap (see migrate.Changes.Gap).

const (
	// maxChangedBytes bounds the memory of the changed keys that a stream holds. Each key counts for changedKeyBytes in
	// addition to its name. A stream that exceeds the bound forgets its keys, and reports a gap.
	maxChangedBytes, changedKeyBytes = 64 << 20, 64
	// lapseDelay is how long a drain waits for the last notifications if the source is itself Lapse. Unlike Redis,
	// Lapse may answer a PING before it has published the notifications of earlier writes.
	lapseDelay = time.Second
)

// noPosition is the position of every stream, since a subscription cannot be resumed. It only records that the database
// was copied with --follow.
var noPosition = json.RawMessage(`"subscription"`)

type stream struct {
	database
	poll       time.Duration
	subscriber *connection
	// kind is the result of connection.subscribe, and bulkChanges the last result of connection.bulkChanges.
	kind, bulkChanges string
	// pongs gets a value for each answer to a PING. ended is closed when the listener has stopped, with the reason in err.
	pongs, ended chan struct{}
	err          error

	// mu guards the changes that Next has yet to return. since is when the first of them arrived.
	mu           sync.Mutex
	changed      map[string]struct{}
	changedBytes int
	since        time.Time
	gap          string
}

func (c collection) CheckStream(ctx context.Context) error {
	s, err := c.openStream(ctx, "")
	if err == nil {
		s.Close()
	}
	return err
}

func (c collection) Position(ctx context.Context) (json.RawMessage, error) {
	s, err := c.openStream(ctx, "")
	if err != nil {
		return nil, err
	}
	if earlier := c.swapStream(s); earlier != nil {
		earlier.Close()
	}
	return noPosition, nil
}

func (c collection) Follow(ctx context.Context, _ json.RawMessage) (migrate.Stream, error) {
	if s := c.swapStream(nil); s != nil {
		return s, nil
	}
	s, err := c.openStream(ctx, "Redis does not keep the changes that were made while this was not connected")
	if err != nil {
		return nil, err
	}
	return s, nil
}

// swapStream replaces the stream that waits for Follow, and returns the earlier one. Either may be nil.
func (c collection) swapStream(s *stream) *stream {
	c.source.mu.Lock()
	defer c.source.mu.Unlock()
	earlier := c.source.streams[c.number]
	if delete(c.source.streams, c.number); s != nil {
		c.source.streams[c.number] = s
	}
	return earlier
}

func (c collection) openStream(ctx context.Context, gap string) (*stream, error) {
	subscriber, err := c.connect(ctx, 0)
	if err != nil {
		return nil, c.explain(err)
	}
	defer context.AfterFunc(ctx, subscriber.close)()
	s := &stream{
		database: c.database, poll: c.source.poll, subscriber: subscriber, gap: gap,
		pongs: make(chan struct{}, 1), ended: make(chan struct{}), changed: map[string]struct{}{},
	}
	if s.bulkChanges, err = subscriber.bulkChanges(); err == nil {
		s.kind, err = subscriber.subscribe(c.number)
	}
	if err == nil {
		err = subscriber.socket.SetReadDeadline(time.Time{}) // No deadline is needed, since Next detects a dead connection with PING.
	}
	if err != nil {
		subscriber.close()
		return nil, c.explain(err)
	}
	go s.listen()
	return s, nil
}

// listen reads the subscription until its connection is closed.
func (s *stream) listen() {
	defer close(s.ended)
	for {
		message, err := s.subscriber.read(nameBounds)
		if err == nil {
			err = message.err()
		}
		if s.err = err; err != nil {
			return
		}
		if len(message.items) == 2 && message.items[0].text == "pong" {
			wait.Nudge(s.pongs)
		} else if names, complete := changedKeys(message); complete {
			s.note(names)
		} else {
			s.noteGap(gapOfBulkChange)
		}
	}
}

const gapOfBulkChange = "a database of the source was flushed or swapped"

func (s *stream) note(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.changed) == 0 {
		s.since = time.Now()
	}
	for _, name := range names {
		if _, known := s.changed[name]; !known {
			s.changed[name], s.changedBytes = struct{}{}, s.changedBytes+len(name)+changedKeyBytes
		}
	}
	if s.changedBytes > maxChangedBytes {
		s.changed, s.changedBytes, s.gap = map[string]struct{}{}, 0, "more keys have changed than are kept in memory"
	}
}

func (s *stream) noteGap(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gap = reason
}

// Next implements migrate.Stream.
func (s *stream) Next(ctx context.Context, draining bool) (migrate.Changes, error) {
	delay := s.poll
	if draining && s.subscriber.server.clusterID != "" {
		delay = lapseDelay
	}
	if !wait.For(ctx, delay) {
		return migrate.Changes{}, ctx.Err()
	}
	if err := s.checkServer(ctx); err != nil {
		return migrate.Changes{}, err
	}
	if err := s.ping(ctx); err != nil {
		return migrate.Changes{}, s.explain(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Correcting the target after a gap takes a long time, so a batch that reports a gap is never Current.
	changes := migrate.Changes{Position: noPosition, Gap: s.gap, Current: s.gap == ""}
	for name := range s.changed {
		changes.Keys, changes.Time = append(changes.Keys, keyOf(name)), s.since
	}
	s.changed, s.changedBytes, s.gap = map[string]struct{}{}, 0, ""
	return changes, nil
}

// checkServer checks for two events that the subscription does not report: a command that has replaced a database, or a
// change of the setting that notifications depend on.
func (s *stream) checkServer(ctx context.Context) error {
	return s.use(ctx, s.number, func(c *connection) error {
		counts, err := c.bulkChanges()
		if err != nil {
			return err
		}
		if counts != s.bulkChanges {
			s.bulkChanges = counts
			s.noteGap(gapOfBulkChange)
		}
		if s.kind == "" {
			return nil
		}
		kind, err := c.notificationKind()
		if err == nil && kind != s.kind {
			return errSettingChanged
		}
		return err
	})
}

// ping returns once the listener has read every message that the server had sent before the call.
func (s *stream) ping(ctx context.Context) error {
	s.subscriber.send("PING")
	if err := s.subscriber.flush(); err != nil {
		return err
	}
	select {
	case <-s.pongs:
		return nil
	case <-s.ended:
		return s.err
	case <-time.After(requestTimeout):
		return os.ErrDeadlineExceeded
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close implements migrate.Stream.
func (s *stream) Close() {
	s.subscriber.close()
	<-s.ended
}
