package verify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keyfilter"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

const maxProblems = 20

// Run hashes the whole view. It checks its indexes, its links, its statistics and its stored replies against its
// records, and its key filters against its feeds. The hash leaves out the values of replies to request ids, whose wording
// may differ between releases.
func Run(ctx context.Context, v *state.View) (*pb.AuditResponse, error) {
	a := &verifier{view: v, report: &pb.AuditResponse{}, counted: map[uint64]*pb.CollectionStats{}, seed: maphash.MakeSeed(), bases: map[string]bool{}, usages: map[uint64]usageCount{}}
	a.resolver, a.orphans, a.staleHolds, a.indexBalances = v.NewResolver(), map[uint64][]byte{}, map[uint64][]byte{}, map[uint64]uint64{}
	hash := sha256.New()
	var head []byte
	err := storage.Walk(v.Snapshot, keys.All(), func(key, value []byte) error {
		if a.checkPair(key, value); keys.IsIDReply(key) {
			value = nil // Releases may word a refusal differently.
		}
		head = binary.AppendUvarint(binary.AppendUvarint(head[:0], uint64(len(key))), uint64(len(value)))
		hash.Write(append(head, key...))
		hash.Write(value)
		return cmp.Or(a.err, ctx.Err())
	})
	if err == nil {
		err = a.checkStats()
	}
	if err == nil && a.expiryBalance != 0 {
		err = errors.Join(a.findMissingEntries(ctx), a.findStrayEntries(ctx))
	}
	if err == nil && a.linkBalance != 0 {
		a.report.Problems = append(a.report.Problems, "the links from children to parents do not match the records")
	}
	a.checkEntries()
	a.report.Hash = hash.Sum(nil)
	return a.report, err
}

type verifier struct {
	view   *state.View
	report *pb.AuditResponse
	// counted has the statistics that the records add up to, by collection id.
	counted map[uint64]*pb.CollectionStats
	// expiryBalance is a checksum. The walk adds the hash of each entry that a record should have in the expiry
	// index, and subtracts the hash of each entry that the index has. If the sum ends at 0, the index matches
	// the records. Only otherwise is each record looked up in the index and each entry among the records, which
	// costs a seek for every record.
	expiryBalance uint64
	// linkBalance does the same for the links from children to parents.
	linkBalance uint64
	// indexBalances does the same for each secondary index, by its id.
	indexBalances map[uint64]uint64
	// shared is the Pebble key of the last entry seen in a unique index, without the record's key at its end.
	// holder is the key of a record that has that value: a live one, if any has been seen.
	shared, holder []byte
	seed           maphash.Seed
	resolver       state.Resolver
	// orphans has, by collection id, the key of the first record whose parent is gone.
	orphans map[uint64][]byte
	// staleHolds has, by collection id, the key of the last record that has an inherited hold and no held parent.
	staleHolds map[uint64][]byte
	usages     map[uint64]usageCount
	// bases caches, by Pebble key, whether a base is stored. A base is a value against which stored replies are kept
	// as deltas; see fsm/reply/base.go.
	bases map[string]bool
	err   error
}

// checkPair checks one Pebble key and its value, and adds them to the counts and the balances.
func (a *verifier) checkPair(k, value []byte) {
	switch k[0] {
	case keys.RecordSpace:
		id, key := keys.ParseRecord(k)
		r := &pb.StoredRecord{}
		if err := proto.Unmarshal(value, r); err != nil {
			a.problem(id, key, "the record cannot be decoded")
			return
		}
		if a.counted[id] == nil {
			a.counted[id] = &pb.CollectionStats{}
		}
		a.report.Records++
		state.AddToStats(a.counted[id], key, r, +1)
		// A held record has no slot. Any other has its deadline as its slot, or a later time if the deadline had
		// already passed when the slot was chosen. That later time cannot be ahead of the replicated clock.
		// The exception is an orphan whose minimum retention a reset of the clock has moved back. It keeps its later
		// slot until the rebuild reaches it.
		awaitsRebuild := r.LoweredIn != 0 && r.Parent.GetRemoved()
		if deadline := int64(state.ScheduledDeadline(r)); r.Held && state.SlotOf(r) != ttl.Never ||
			!r.Held && (r.Slot < deadline || r.Slot > max(deadline, a.view.Meta.Clock) && !awaitsRebuild) {
			a.problem(id, key, "the record is scheduled for another time than its deadline")
		}
		if c := a.view.Catalog.ByID[id]; !c.GetRebuilding() && r.PolicyVersion != state.PolicyOf(c).GetVersion() {
			a.problem(id, key, "the record is indexed under another policy than that in force")
		}
		a.checkProtection(id, key, r)
		a.checkOwnFields(id, key, r)
		a.expectEntries(id, key, r)
		a.countUsage(id, key, r)
		if r.Parent != nil {
			a.linkBalance += a.hashOf(state.KeyChange{Key: keys.Link(id, key, r.Parent)})
			a.checkParent(id, key, r)
		}
		if ttl.Time(r.Slot) != ttl.Never {
			a.expiryBalance += a.hashOf(state.ExpiryEntry(id, key, r))
		}
		a.checkEarlySlot(id, key, r)
	case keys.IDReplySpace, keys.UndatedReplySpace, keys.DoorReplySpace:
		a.checkReply(k, value)
	case keys.IndexSpace:
		a.countEntry(k, value)
	case keys.KeyFilterSpace:
		a.checkKeyFilter(k, value)
	case keys.LinkSpace:
		a.linkBalance -= a.hashOf(state.KeyChange{Key: k})
	case keys.ExpirySpace:
		if !keys.IsEarlyExpiry(value) {
			a.report.Deadlines++
		}
		a.expiryBalance -= a.hashOf(state.KeyChange{Key: k, Value: value})
	}
}

// checkEarlySlot checks the slot of a record's early entry, which is for its notice or its fields that expire. If the
// record should have such an entry, it adds that to expiryBalance.
func (a *verifier) checkEarlySlot(id uint64, key []byte, r *pb.StoredRecord) {
	c, slot := a.view.Catalog.ByID[id], state.EarlySlotOf(r)
	if slot != ttl.Never {
		a.expiryBalance += a.hashOf(state.EarlyEntry(id, key, r))
	}
	// The early slot must not be before the time at which the notice or the first field is due. It may be later only if
	// the clock has reached it. A record needs no early entry if its main slot comes soon enough, so the earlier of the
	// two slots is tested.
	if at := state.EarlyTime(c, r); !c.GetRebuilding() && (slot < at || min(slot, state.SlotOf(r)) > max(at, a.view.Clock())) {
		a.problem(id, key, "the record's notice or fields are scheduled for another time than they are due")
	}
}

// checkOwnFields checks a record's own field deadlines against its body, and against the deadlines that are scheduled.
func (a *verifier) checkOwnFields(id uint64, key []byte, r *pb.StoredRecord) {
	if !slices.Equal(policy.OwnFieldsIn(r, r.OwnFieldDeadlines), r.OwnFieldDeadlines) {
		a.problem(id, key, "the record has a deadline for a field that its body lacks")
	}
	var names []string
	for _, field := range r.OwnFieldDeadlines {
		names = append(names, field.Name)
	}
	scheduled := slices.DeleteFunc(slices.Clone(r.FieldDeadlines), func(fields *pb.FieldDeadline) bool { return fields.Rule != "" })
	if slices.Sort(names); !slices.Equal(names, policy.PathsOf(scheduled)) {
		a.problem(id, key, "the record's fields with deadlines of their own are not those that are scheduled")
	}
}

// checkParent checks a child against its parent, unless the child has a hold of its own. A child whose parent is gone
// is noted in orphans, and one with an inherited hold and no held parent in staleHolds. checkStats reports those unless
// a task is queued that will deal with them.
func (a *verifier) checkParent(id uint64, key []byte, r *pb.StoredRecord) {
	if r.Held && !r.HoldInherited || a.err != nil {
		return
	}
	var parent *pb.StoredRecord
	switch parent, a.err = a.resolver.LoadParent(r.Parent); {
	case r.Parent.Removed && parent != nil:
		a.problem(id, key, "the record is marked as having outlived a parent that is still stored")
	case r.HoldInherited && !parent.GetHeld():
		a.staleHolds[id] = bytes.Clone(key)
	case parent == nil && a.orphans[id] == nil && !r.Parent.Removed && !a.awaitsFilterHold(id, r):
		a.orphans[id] = bytes.Clone(key)
	}
}

func (a *verifier) hashOf(entry state.KeyChange) uint64 {
	return maphash.Bytes(a.seed, slices.Concat(entry.Key, entry.Value))
}

func (a *verifier) checkStats() error {
	for _, id := range slices.Sorted(maps.Keys(a.view.Catalog.ByID)) {
		stats, err := a.view.LoadStats(a.view.Catalog.ByID[id].Name)
		if err != nil {
			return err
		}
		if found := a.counted[id]; stats.Records != found.GetRecords() || stats.Bytes != found.GetBytes() {
			a.problem(id, nil, fmt.Sprintf("the statistics have %d records of %d bytes, and there are %d of %d",
				stats.Records, stats.Bytes, found.GetRecords(), found.GetBytes()))
		}
		if found := a.counted[id]; stats.Held != found.GetHeld() || stats.Invalid != found.GetInvalid() {
			a.problem(id, nil, "the count of held or invalid records is wrong")
		}
		if stats.WithOwnFieldDeadlines != a.counted[id].GetWithOwnFieldDeadlines() {
			a.problem(id, nil, "the count of records whose fields have deadlines of their own is wrong")
		}
		a.checkProtectionStats(id, stats)
		if orphan := a.orphans[id]; orphan != nil && !state.HasTasks(stats.Cascades) && !state.HasTasks(stats.Rescues) {
			a.problem(id, orphan, "the record's parent is gone, and no cascade is waiting")
		}
		if key := a.staleHolds[id]; key != nil && !state.HasTasks(stats.Holds) {
			a.problem(id, key, "the record is held with a parent that is not, and no release is waiting")
		}
		a.checkUsage(id, stats.Usage)
		delete(a.counted, id)
	}
	for _, id := range slices.Sorted(maps.Keys(a.counted)) {
		a.problem(id, nil, "there are records and no collection")
	}
	return nil
}

func (a *verifier) findMissingEntries(ctx context.Context) error {
	return storage.Walk(a.view.Snapshot, keys.SpaceSpan(keys.RecordSpace), func(k, value []byte) error {
		id, key := keys.ParseRecord(k)
		r := &pb.StoredRecord{}
		decoded := proto.Unmarshal(value, r) == nil
		for _, slot := range [...]ttl.Time{state.SlotOf(r), state.EarlySlotOf(r)} {
			if !decoded || slot == ttl.Never {
				continue
			}
			found, err := storage.Peek(a.view.Snapshot, keys.Expiry(id, slot, key), func([]byte) error { return nil })
			if err != nil {
				return err
			}
			if !found {
				a.problem(id, key, "the record has a deadline and no entry in the expiry index")
			}
		}
		return ctx.Err()
	})
}

func (a *verifier) findStrayEntries(ctx context.Context) error {
	return storage.Walk(a.view.Snapshot, keys.SpaceSpan(keys.ExpirySpace), func(k, value []byte) error {
		id, _, key := keys.ParseExpiry(k)
		r := &pb.StoredRecord{}
		found, err := storage.Load(a.view.Snapshot, keys.Record(id, key), r)
		if err != nil && !found {
			return err
		}
		want := state.ExpiryEntry(id, key, r)
		if keys.IsEarlyExpiry(value) {
			want = state.EarlyEntry(id, key, r)
		}
		if !found || !bytes.Equal(want.Key, k) || !bytes.Equal(want.Value, value) {
			a.problem(id, key, "an entry in the expiry index matches no record")
		}
		return ctx.Err()
	})
}

func (a *verifier) problem(collection uint64, key []byte, what string) {
	if len(a.report.Problems) == maxProblems {
		return
	}
	name := fmt.Sprintf("(collection %d)", collection)
	if c := a.view.Catalog.ByID[collection]; c != nil {
		name = c.Name
	}
	if key != nil {
		name = errcode.Name(name, key)
	}
	a.report.Problems = append(a.report.Problems, name+": "+what)
}

// usageCount is for a collection with a maximum size. stored is the usage in its statistics, and charged is the sum of
// the bytes that its records count towards the maximum. While the usage is still being measured, charged includes only
// the records up to the measurement's cursor.
type usageCount struct {
	stored  *pb.Usage
	charged int64
}

func (a *verifier) countUsage(collection uint64, key []byte, r *pb.StoredRecord) {
	c := a.view.Catalog.ByID[collection]
	if c.GetMaxBytes() == 0 {
		return
	}
	u, seen := a.usages[collection]
	if !seen {
		stats, err := a.view.LoadStats(c.Name)
		u.stored, a.err = stats.Usage, cmp.Or(a.err, err)
	}
	if !u.stored.GetMeasuring() || bytes.Compare(key, u.stored.Cursor) <= 0 {
		u.charged += a.view.Catalog.Charge(collection, key, r)
	}
	a.usages[collection] = u
}

func (a *verifier) checkUsage(collection uint64, usage *pb.Usage) {
	switch charged := a.usages[collection].charged; {
	case (usage == nil) != (a.view.Catalog.ByID[collection].MaxBytes == 0):
		a.problem(collection, nil, "it has a usage without a maximum size, or a maximum size without a usage")
	case state.MeasuredBytes(usage) != charged:
		a.problem(collection, nil, fmt.Sprintf("%d bytes are counted towards the maximum size, and the records come to %d", state.MeasuredBytes(usage), charged))
	}
}

// checkReply checks that a stored reply can be decoded, and that the bases which it needs are stored.
func (a *verifier) checkReply(key, value []byte) {
	bases, valid := reply.BaseKeys(key, value)
	for _, base := range bases {
		// Thousands of replies can share one large base, so each base is read only once.
		found, known := a.bases[string(base)]
		if !known {
			var err error
			found, err = storage.Peek(a.view.Snapshot, base, func([]byte) error { return nil })
			a.bases[string(base)], a.err = found, errors.Join(a.err, err)
		}
		valid = valid && found
	}
	const problem = "a reply that is kept for retries cannot be decoded, or has lost the base that it was stored against"
	if !valid && len(a.report.Problems) < maxProblems && !slices.Contains(a.report.Problems, problem) {
		a.report.Problems = append(a.report.Problems, problem)
	}
}

// checkKeyFilter checks that a filter is the one that the chunks of its segment give.
func (a *verifier) checkKeyFilter(key, value []byte) {
	feed, stored := keys.KeyFilterFeed(key), &pb.KeyFilter{}
	sound := proto.Unmarshal(value, stored) == nil && bytes.Equal(key, keys.KeyFilter(feed, stored.After))
	if sound {
		rebuilt, err := keyfilter.Rebuild(a.view.Snapshot, feed, stored)
		sound, a.err = proto.Equal(rebuilt, stored), cmp.Or(a.err, err)
	}
	if !sound && len(a.report.Problems) < maxProblems {
		a.report.Problems = append(a.report.Problems, feed+": a filter of the feed's keys does not match its events")
	}
}
