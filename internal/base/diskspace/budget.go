package diskspace

import (
	"math"
	"sort"
)

// Class says how full a disk may be for a command to be admitted.
type Class int

const (
	// NewData adds records or indexes. It is admitted while a member's free space is above its reserve.
	NewData Class = iota
	// Update adds no record or index, but still takes space, as do a touch, and a delete that finds nothing. It is
	// admitted while the free space is above Plan.UpdateReserve, or above half of the member's reserve if that is
	// less.
	Update
	// Removal frees space, now or later. It may be delayed, but is never refused for lack of space.
	Removal
)

// Cost is an estimate of what a command adds to each member's log and state, in bytes.
type Cost struct {
	Class      Class
	Log, State uint64
}

// smallCost is the cost up to which a command counts as small. Small commands are slowed later than large ones.
const smallCost = 16 << 10

func (c Cost) bytes() uint64 { return c.Log + c.State }
func (c Cost) small() bool   { return c.bytes() <= smallCost }

// Report is a member's report on its disk to the leader.
type Report struct {
	// Free is what will be free once the member has flushed, and has finished the compaction in progress.
	Free, Total, Reserve uint64
	// Short is set while the member is short of space, and wants new data refused.
	Short bool
	// Reclaiming is set while the member expects compactions to free space soon.
	Reclaiming bool
	// Congested is set while the member's compactions are not keeping up with the writes.
	Congested bool
	// Window is how many more bytes of log the member accepts before its next snapshot. It is negative if that
	// snapshot is overdue, and NoWindow if there is no limit.
	Window int64
}

// NoWindow is the Window of a member that sets no limit on the growth of its log. It is half of the largest int64, so
// that Budget.decide can add to it without an overflow.
const NoWindow = math.MaxInt64 / 2

// Decision is what to do with a command. When members call for different decisions, the highest applies.
type Decision int

const (
	// Admit means that every member has room.
	Admit Decision = iota
	// Delay means that there may be room once the commands before it are on disk.
	Delay
	// DelayOrRefuse means that there is no room unless a compaction frees some.
	DelayOrRefuse
	// Refuse means that there is no room.
	Refuse
)

// Budget is the leader's account of every member's disk. A report is out of date as soon as it is made, and writers can
// fill any reserve before the next. So each command is debited when it is admitted. The debit counts against a member
// until a report shows that the member has applied the command.
//
// The zero value is ready for use. It is not safe for concurrent use.
type Budget struct {
	// admitted is the sum of all debits. marks are earlier values of admitted, in order. Settle uses them to work out
	// which debits a report includes.
	admitted sum
	marks    []sum
	accounts map[string]account
}

// sum adds up debits: their bytes in the log, and their bytes in the log and the state together.
type sum struct{ log, bytes uint64 }

// markEvery is about how many debited bytes lie between two marks. It bounds the number of marks, and also the amount
// by which Settle overestimates the debits that a report does not include.
const markEvery = 32 << 10

// account is one member's latest report.
type account struct {
	Report
	// settled is the part of Budget.admitted that the report includes. The remaining debits are called unsettled.
	settled sum
}

// Debit counts a command that has been admitted.
func (b *Budget) Debit(c Cost) {
	if len(b.marks) == 0 || b.admitted.bytes+c.bytes()-b.marks[len(b.marks)-1].bytes > markEvery {
		b.marks = append(b.marks, b.admitted)
	}
	b.admitted = sum{b.admitted.log + c.Log, b.admitted.bytes + c.bytes()}
}

// Settle records a member's report. pending is the size of the commands, queued or in the log, that the member had not
// applied by then. The latest debits, up to that size, still count against the member.
func (b *Budget) Settle(member string, r Report, pending uint64) {
	settled := b.admitted
	if pending > 0 && len(b.marks) > 0 {
		applied := b.admitted.log - min(pending, b.admitted.log)
		after := sort.Search(len(b.marks), func(i int) bool { return b.marks[i].log > applied })
		settled = b.marks[max(after-1, 0)]
	}
	if before := b.accounts[member].settled; before.bytes > settled.bytes {
		settled = before
	}
	if b.accounts == nil {
		b.accounts = map[string]account{}
	}
	b.accounts[member] = account{r, settled}
	oldest := settled.bytes
	for _, a := range b.accounts {
		oldest = min(oldest, a.settled.bytes)
	}
	for len(b.marks) > 1 && b.marks[1].bytes <= oldest {
		b.marks = b.marks[1:]
	}
}

// Forget removes a member's report, so that the member affects no decision until its next report.
func (b *Budget) Forget(member string) { delete(b.accounts, member) }

// Decide returns the strictest decision that any member's disk calls for, and that member's name unless the decision
// is Admit. It debits nothing.
func (b *Budget) Decide(c Cost) (decision Decision, member string) {
	for name, a := range b.accounts {
		if d := b.decide(a, c); d > decision || d == decision && name < member {
			decision, member = d, name
		}
	}
	return decision, member
}

func (b *Budget) decide(a account, c Cost) Decision {
	reserve, unsettled, window := a.Reserve, b.unsettled(a), a.Window
	if c.Class != NewData {
		reserve = min(reserve/2, PlanFor(a.Total).UpdateReserve)
	}
	// Large commands are delayed sooner than small ones, so that they cannot starve the small ones: the unsettled
	// debits count double against a large command, and a small one gets a larger window. While the member is congested,
	// its reported window is replaced: by smallCost for a small command, and by 0 for a large one.
	switch {
	case c.small() && a.Congested:
		window = smallCost
	case c.small():
		window += int64(PlanFor(a.Total).MemTable)
	case a.Congested:
		unsettled, window = 2*unsettled, 0
	default:
		unsettled *= 2
	}
	// A command is admitted while the free space is above the reserve, even if it then uses up to half of the reserve.
	// Otherwise a member just above its reserve would refuse large writes indefinitely, without reporting that it is
	// short of space.
	fitsAfter := func(unsettled uint64) bool {
		return a.Free > reserve+unsettled && a.Free+reserve/2 >= reserve+unsettled+c.bytes()
	}
	switch {
	// A removal that does not fit is still admitted once no debit is unsettled, except that a large one waits while
	// compactions are expected to free space.
	case c.Class == Removal && (fitsAfter(unsettled) || unsettled == 0 && (c.small() || !a.Reclaiming)):
		return Admit
	case c.Class == Removal:
		return Delay
	case !fitsAfter(0) || c.Class == NewData && a.Short:
		if a.Reclaiming {
			return DelayOrRefuse
		}
		return Refuse
	case !fitsAfter(unsettled) || int64(b.admitted.log-a.settled.log) >= window:
		return Delay
	}
	return Admit
}

// unsettled returns how much of a member's disk may be taken by the debits that its last report does not include. It
// assumes the worst case, in which all the members share that disk.
func (b *Budget) unsettled(a account) uint64 {
	return (b.admitted.bytes - a.settled.bytes) * uint64(len(b.accounts))
}

// WantsReports reports whether the leader needs fresh reports. That is so if a member is congested, or if its unsettled
// debits exceed an eighth of its space above the reserve or a quarter of its window. Those fractions ask for a report
// well before decide would delay a command.
func (b *Budget) WantsReports() bool {
	for _, a := range b.accounts {
		if a.Congested || b.unsettled(a) > a.room()/8 || int64(b.admitted.log-a.settled.log) > a.Window/4 {
			return true
		}
	}
	return false
}

func (r Report) room() uint64 { return r.Free - min(r.Free, r.Reserve) }

// LeastRoom returns the least space above its reserve that any member has reported, and the size of the smallest disk.
func (b *Budget) LeastRoom() (room, total uint64) {
	room, total = math.MaxUint64, math.MaxUint64
	for _, a := range b.accounts {
		room, total = min(room, a.room()), min(total, a.Total)
	}
	return room, total
}
