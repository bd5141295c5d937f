package actions

import (
	"context"
	"errors"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/actions/target"
)

const (
	// pollEvery is how often a dispatcher checks whether a delayed task, an attempt or a report may start.
	pollEvery = 20 * time.Millisecond
	// downAfter is how many different events must find the target unavailable, with no success between them, before
	// the dispatcher takes it to be down. It then makes one attempt at a time, with a back-off.
	downAfter = 16
	// maxInFlightBytes bounds the events that are being attempted, give or take one. The window does not bound them,
	// because it does not count the events that are set aside.
	maxInFlightBytes = 4 << 20
)

// dispatcher attempts an action's events in parallel across keys, and reports their progress in batches. One
// goroutine owns its fields. Each attempt, and each report, runs in a goroutine that answers on a channel.
type dispatcher struct {
	*runner
	*window
	handle handler
	// unread is set if the feed may have events after window.readThrough.
	unread bool
	// inFlight counts the attempts that are running, and inFlightBytes is the size of their events.
	inFlight, inFlightBytes int
	results                 chan attempt

	// successes counts the attempts that the target has accepted.
	successes uint64
	// unavailableEvents counts the different events that have found the target unavailable. failuresWhileDown counts the
	// attempts that have failed while the target was taken to be down. Both are reset when the target accepts or refuses
	// an event.
	unavailableEvents, failuresWhileDown int
	// No attempt begins before holdUntil.
	holdUntil time.Time

	// progress is the next report, and dirty is set if there may be something new to report.
	progress   *pb.ActionProgress
	dirty      bool
	reportedAt time.Time
	// reported is not nil while a report is being committed. reportErr is the result of the last.
	reported  chan error
	reportErr error
	warnedAt  time.Time
}

// attempt is the result of one call of a handler.
type attempt struct {
	task    *task
	outcome outcome
	err     error
	// probe is set if the attempt began while the target was taken to be down.
	probe bool
	// size is the size of the event, in bytes.
	size int
}

// dispatch runs a webhook, or the deletion of objects, until ctx ends or the state cannot be read or written.
func (r *runner) dispatch(ctx context.Context, feedGrew <-chan struct{}, handle handler) error {
	d := &dispatcher{
		runner: r, window: newWindow(r.stored.Action.Cursor), handle: handle, unread: true, results: make(chan attempt, target.Parallel),
		progress: &pb.ActionProgress{}, dirty: r.stored.Action.FailingSince != 0,
	}
	for _, s := range r.stored.Action.SetAside {
		e, err := d.reread(s.Revision)
		if err != nil {
			return err
		}
		d.restore(s, e.Key)
	}
	attempts, cancel := context.WithCancel(ctx)
	err := d.loop(attempts, feedGrew)
	// Cancel the running attempts, and wait for them. Their failures are ignored, since the cancellation may be the
	// cause.
	for cancel(); d.inFlight > 0; d.inFlight-- {
		if a := <-d.results; a.outcome != failed {
			d.note(a)
		}
	}
	// A report describes the changes since the previous report, so no report may be sent after one has failed.
	if d.reported != nil {
		d.reportErr = <-d.reported
	}
	if d.dirty && d.reportErr == nil {
		_ = d.report(d.takeProgress()) // If it is lost, the next runner repeats these events.
	}
	return err
}

func (d *dispatcher) loop(ctx context.Context, feedGrew <-chan struct{}) error {
	poll, polling := time.NewTimer(pollEvery), true
	defer poll.Stop()
	for {
		if err := d.fill(); err != nil {
			return err
		}
		if err := d.startAttempts(ctx); err != nil {
			return err
		}
		if d.dirty && d.reported == nil && time.Since(d.reportedAt) >= reportEvery {
			p, reported := d.takeProgress(), make(chan error, 1)
			d.reported, d.reportedAt = reported, time.Now()
			go func() { reported <- d.report(p) }()
		}
		// The timer runs only while something waits for a time: a report, a delayed task, or the end of holdUntil.
		if !polling && (d.dirty || len(d.delayed) > 0 || time.Now().Before(d.holdUntil) || d.inFlight == 0 && len(d.ready) > 0) {
			polling = true
			poll.Reset(pollEvery)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-feedGrew:
			d.unread = true
		case a := <-d.results:
			d.inFlight, d.inFlightBytes = d.inFlight-1, d.inFlightBytes-a.size
			if a.outcome != failed || ctx.Err() == nil {
				d.note(a)
			}
		case now := <-poll.C:
			polling = false
			d.wake(now)
		case err := <-d.reported:
			if d.reported, d.reportErr = nil, err; err != nil {
				return err
			}
			if err := d.load(); err != nil {
				return err
			}
		}
	}
}

// fill reads the feed until the window is full, or the end of the feed is reached.
func (d *dispatcher) fill() error {
	for d.unread && d.hasRoom() {
		page, redactions, err := d.readPage(d.readThrough)
		if err != nil {
			return err
		}
		for _, e := range page.Events {
			d.add(e, redactions)
		}
		d.unread = page.Position > d.readThrough
		d.readThrough, d.dirty = page.Position, d.dirty || d.unread
	}
	return nil
}

func (d *dispatcher) reread(revision uint64) (e query.Event, _ error) {
	err := d.withView(func(v *state.View) (err error) {
		e, err = query.EventForAction(v, d.stored, revision)
		return err
	})
	return e, err
}

func (d *dispatcher) startAttempts(ctx context.Context) error {
	now, most, down := time.Now(), target.Parallel, d.unavailableEvents >= downAfter
	if down {
		most = 1
	}
	for d.inFlight < most && d.inFlightBytes < maxInFlightBytes && len(d.ready) > 0 && !now.Before(d.holdUntil) {
		t := d.next()
		redactions, err := d.redactions()
		if err != nil {
			return err
		}
		e := t.event
		if e == nil || redactions != t.redactions { // An erase may have redacted the event since it was read.
			current, err := d.reread(t.revision)
			if err != nil {
				return err
			}
			e = &current
		}
		t.event = nil
		size := e.Size()
		d.inFlight, d.inFlightBytes = d.inFlight+1, d.inFlightBytes+size
		go func() {
			outcome, err := d.handle(ctx, *e)
			d.results <- attempt{t, outcome, err, down, size}
		}()
	}
	return nil
}

// note updates the window and the next report with the result of an attempt.
func (d *dispatcher) note(a attempt) {
	if d.dirty = true; a.err != nil {
		d.progress.Error = errorText(a.err)
	}
	switch a.outcome {
	case failed:
		d.noteFailure(a)
		return
	case delivered:
		d.progress.Delivered++
		d.successes, d.unavailableEvents, d.failuresWhileDown = d.successes+1, 0, 0
	case skipped:
		d.progress.Skipped++
		d.warn("an action has skipped an event")
	}
	d.finish(a.task)
}

func (d *dispatcher) noteFailure(a attempt) {
	f, ok := errors.AsType[*target.Failure](a.err)
	if !ok {
		f = &target.Failure{}
	}
	t, now := a.task, time.Now()
	d.progress.Failures++
	d.warn("an action's attempt has failed")
	var hold time.Duration
	switch {
	case f.Gone:
		d.progress.Pause, hold = "because its target answered 410 Gone", maxBackOff
	case !f.Unavailable:
		d.unavailableEvents, d.failuresWhileDown = 0, 0 // The target is there, and refuses this event.
	case a.probe:
		d.failuresWhileDown++
		hold = max(backOff(d.failuresWhileDown), f.RetryAfter)
	default:
		// An event is counted once between two successes, however often it fails.
		if hold = f.RetryAfter; t.attempts == 0 || t.failedAfter != d.successes {
			d.unavailableEvents++
		}
	}
	if until := now.Add(hold); until.After(d.holdUntil) {
		d.holdUntil = until
	}
	t.failedAfter = d.successes
	d.fail(t, d.progress.Error, f.RetryAfter, now)
}

func (d *dispatcher) takeProgress() *pb.ActionProgress {
	p := d.progress
	d.progress, d.dirty = &pb.ActionProgress{}, false
	d.advance(p)
	return p
}

// warn logs a message with the last error, unless the dispatcher has logged a warning within the last minute.
func (d *dispatcher) warn(message string) {
	if time.Since(d.warnedAt) >= time.Minute {
		d.warnedAt = time.Now()
		d.Log.Warn(message, "error", d.progress.Error)
	}
}
