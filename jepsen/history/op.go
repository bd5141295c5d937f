// Package history records the clients' requests and their answers, and the range of times that the cluster's clock
// can have shown meanwhile. It also holds the checkers' verdicts. Start with Op.
package history

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Kind is what an operation does.
type Kind string

// The first four read a record, each by another path through the server.
const (
	Get       Kind = "get"
	Scan      Kind = "scan"
	Count     Kind = "count"
	Check     Kind = "check"
	Put       Kind = "put"
	Touch     Kind = "touch"
	Increment Kind = "increment"
	Take      Kind = "take"
	Delete    Kind = "delete"
	// SetRule sets a lifetime of TTL, or clears it. Its answer's UpdatedAt is when that took effect.
	SetRule Kind = "set-rule"
	Hold    Kind = "hold"
	Release Kind = "release"
	// Rescue rescues the record that has Value, with TTL. Its outcome is NotFound if it has rescued none.
	Rescue Kind = "rescue"
)

// Reads reports whether the kind changes nothing.
func (k Kind) Reads() bool { return k == Get || k == Scan || k == Count || k == Check }

// Removes reports whether the kind deletes its record.
func (k Kind) Removes() bool { return k == Take || k == Delete }

// Outcome is how an operation ended.
type Outcome string

// NotApplied means that the operation certainly had no effect, and Unknown that it may have. ClockAhead means that a
// write was refused because its deadline has passed by the cluster's clock, but not by the machines' clocks. Unexpected
// is any other error.
const (
	OK         Outcome = "ok"
	NotFound   Outcome = "not found"
	Refused    Outcome = "condition failed"
	NotApplied Outcome = "not applied"
	ClockAhead Outcome = "refused for the clock"
	Unknown    Outcome = "unknown"
	Unexpected Outcome = "unexpected"
)

// Answered reports whether the state machine gave the outcome.
func (o Outcome) Answered() bool { return o == OK || o == NotFound || o == Refused }

// Request is what a client asks. Times are milliseconds on the cluster's clock, and 0 for none.
type Request struct {
	Kind            Kind
	Collection, Key string
	// Value is what a put writes. Outside the workload of the unique index, no two puts write the same value.
	Value int64
	// These choose the deadline of a write: TTL after the write, or the time At. Keep leaves the record's deadline as
	// it is, and Persist removes it.
	TTL           time.Duration
	At            int64
	Keep, Persist bool

	// Parent is COLL/KEY. Family is the same for all operations on one parent and its descendants.
	Parent string
	Family int64

	// Stale asks for a read from the copy of one member.
	Stale bool

	IfAbsent   bool
	IfValue    int64
	IfRevision uint64
}

// Answer is the record in an OK outcome. A count has none.
type Answer struct {
	Value                     int64
	Revision, CreatedRevision uint64
	Deadline, UpdatedAt, AsOf int64
}

// Op is one operation.
type Op struct {
	Request
	// Via names the member that the client is pinned to, or is "any".
	Via          string
	Call, Return time.Time
	Outcome      Outcome
	Answer       Answer
	Error        string
}

func (op Op) String() string {
	var text strings.Builder
	part := func(given bool, format string, args ...any) {
		if given {
			fmt.Fprintf(&text, format, args...)
		}
	}
	part(true, "%s – %s via %-3s %s %s/%s", Clock(op.Call.UnixMilli()), Clock(op.Return.UnixMilli()), op.Via, op.Kind, op.Collection, op.Key)
	part(op.Value != 0, " value=%d", op.Value)
	part(op.TTL != 0, " ttl=%v", op.TTL)
	part(op.At != 0, " at=%s", Clock(op.At))
	part(op.Keep, " keep-ttl")
	part(op.Persist, " persist")
	part(op.Parent != "", " parent=%s", op.Parent)
	part(op.Stale, " stale")
	part(op.IfAbsent, " if-absent")
	part(op.IfValue != 0, " if-value=%d", op.IfValue)
	part(op.IfRevision != 0, " if-revision=%d", op.IfRevision)
	part(true, " → %s", op.Outcome)
	a := op.Answer
	part(a.Value != 0, " value=%d", a.Value)
	part(a.Revision != 0, " revision=%d created=%d as-of=%s", a.Revision, a.CreatedRevision, Clock(a.AsOf))
	part(op.Kind == SetRule && op.Outcome == OK, " since=%s", Clock(a.UpdatedAt))
	part(a.Deadline != 0, " deadline=%s", Clock(a.Deadline))
	part(op.Outcome == Unexpected, ": %s", op.Error)
	return text.String()
}

// Clock formats milliseconds since 1970 as a time of day in UTC, for comparing with the members' logs.
func Clock(millis int64) string { return time.UnixMilli(millis).UTC().Format("15:04:05.000") }

// Recorder collects operations from concurrent clients.
type Recorder struct {
	mu  sync.Mutex
	ops []Op
}

// Add records an operation that has ended.
func (r *Recorder) Add(op Op) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ops = append(r.ops, op)
}

// Ops returns the operations in the order of their calls.
func (r *Recorder) Ops() []Op {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.SortStableFunc(r.ops, func(a, b Op) int { return a.Call.Compare(b.Call) })
	return r.ops
}

// ByKey groups one collection's operations, and keeps their order.
func ByKey(ops []Op, collection string) map[string][]Op {
	groups := map[string][]Op{}
	for _, op := range ops {
		if op.Collection == collection {
			groups[op.Key] = append(groups[op.Key], op)
		}
	}
	return groups
}
