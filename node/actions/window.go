package actions

import (
	"container/list"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

const (
	// An action reads no further while its window has windowEvents events, or windowBytes bytes of events.
	windowEvents, windowBytes = 4096, 2 << 20
	// setAsideAfter is the number of failed attempts after which an event is set aside. The back-offs between those
	// attempts total under two seconds. Until it is set aside, the event keeps the cursor from moving, and a new leader
	// would repeat everything that has been delivered since.
	setAsideAfter = 5
)

// task is an event that is not finished.
type task struct {
	revision uint64
	key      string
	// event is nil once the task has been attempted or set aside, and must then be read from the feed again. size is
	// the bytes that the task adds to window.bytes.
	event *query.Event
	size  int
	// redactions is pb.Meta.Redactions as of the read of event.
	redactions uint64

	attempts  int
	lastError string
	retryAt   time.Time
	// failedAfter is the number of successes that the action had had when the task last failed.
	failedAfter uint64
	// element is the task's place in window.open, or nil once it is set aside.
	element *list.Element
}

// window holds an action's unfinished events, and decides which may be attempted. It does no I/O, and is used by one
// goroutine. Only the first task of each key is ever ready, delayed or being attempted.
type window struct {
	// readThrough is the revision up to which the feed has been read.
	readThrough uint64
	// open has the tasks that are not set aside, in order of revision. The cursor is just before the first.
	open  list.List
	bytes int
	// setAside counts the tasks that are set aside.
	setAside int
	byKey    map[string][]*task
	ready    []*task
	delayed  []*task
	// failing counts the tasks that have failed at least once.
	failing int

	// changed has the set-aside tasks that the next report must describe, and finished those that it must remove.
	changed  map[*task]bool
	finished []uint64
}

func newWindow(cursor uint64) *window {
	return &window{readThrough: cursor, byKey: map[string][]*task{}, changed: map[*task]bool{}}
}

func (w *window) hasRoom() bool { return w.open.Len() < windowEvents && w.bytes < windowBytes }

// add adds an event that has just been read from the feed.
func (w *window) add(e query.Event, redactions uint64) {
	t := &task{revision: e.Revision, key: string(e.Key), event: &e, size: e.Size(), redactions: redactions}
	t.element, w.bytes = w.open.PushBack(t), w.bytes+t.size
	w.enqueue(t)
}

// restore adds an event that an earlier runner has set aside.
func (w *window) restore(s *pb.SetAside, key []byte) {
	if w.setAside++; s.Attempts > 0 {
		w.failing++
	}
	w.enqueue(&task{revision: s.Revision, key: string(key), attempts: int(s.Attempts), lastError: s.Error})
}

func (w *window) enqueue(t *task) {
	if w.byKey[t.key] = append(w.byKey[t.key], t); len(w.byKey[t.key]) == 1 {
		w.ready = append(w.ready, t)
	}
}

// next removes and returns a task that may be attempted, or nil.
func (w *window) next() (t *task) {
	if len(w.ready) > 0 {
		t, w.ready[0], w.ready = w.ready[0], nil, w.ready[1:]
	}
	return t
}

// finish forgets a task that next has returned, and makes the following task of its key ready.
func (w *window) finish(t *task) {
	if t.element != nil {
		w.open.Remove(t.element)
		w.bytes -= t.size
	} else {
		w.setAside, w.finished = w.setAside-1, append(w.finished, t.revision)
		delete(w.changed, t)
	}
	if t.attempts > 0 {
		w.failing--
	}
	if rest := w.byKey[t.key][1:]; len(rest) > 0 {
		w.byKey[t.key][0] = nil
		w.byKey[t.key], w.ready = rest, append(w.ready, rest[0])
	} else {
		delete(w.byKey, t.key)
	}
}

// fail delays a task that next has returned, by its back-off or by atLeast, whichever is longer.
func (w *window) fail(t *task, reason string, atLeast time.Duration, now time.Time) {
	if t.attempts++; t.attempts == 1 {
		w.failing++
	}
	t.event, t.lastError, t.retryAt = nil, reason, now.Add(max(backOff(t.attempts), atLeast))
	if w.delayed = append(w.delayed, t); t.element == nil {
		w.changed[t] = true
	}
}

// wake makes the tasks ready whose delay has passed.
func (w *window) wake(now time.Time) {
	w.delayed = slices.DeleteFunc(w.delayed, func(t *task) bool {
		due := !t.retryAt.After(now)
		if due {
			w.ready = append(w.ready, t)
		}
		return due
	})
}

// advance moves the cursor past the tasks that keep failing, and past the tasks that wait behind a failing task
// of the same key, by setting them aside. It then fills in the report p with the cursor, and with the changes
// among the set-aside events.
func (w *window) advance(p *pb.ActionProgress) {
	p.Cursor = w.readThrough
	for w.open.Len() > 0 {
		t := w.open.Front().Value.(*task)
		if w.byKey[t.key][0].attempts < setAsideAfter || w.setAside >= limit.SetAsideEvents {
			p.Cursor = t.revision - 1
			break
		}
		w.open.Remove(t.element)
		t.element, t.event, w.bytes, w.setAside, w.changed[t] = nil, nil, w.bytes-t.size, w.setAside+1, true
	}
	for t := range w.changed {
		p.SetAside = append(p.SetAside, &pb.SetAside{Revision: t.revision, Attempts: uint32(t.attempts), Error: t.lastError})
	}
	p.Finished, p.Failing, w.finished = w.finished, w.failing > 0, nil
	clear(w.changed)
}
