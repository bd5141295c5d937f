package fsm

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

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const mostProblems = 20

// Audit hashes the whole view, and checks its indexes, its links and its
// tallies against its records.
func (v *View) Audit(ctx context.Context) (*pb.AuditResponse, error) {
	a := &auditor{view: v, report: &pb.AuditResponse{}, counted: map[uint64]*pb.Tally{}, seed: maphash.MakeSeed(), bases: map[string]bool{}, usages: map[uint64]usageCount{}}
	a.judge, a.orphans, a.unreleased, a.entries = v.judge(), map[uint64][]byte{}, map[uint64][]byte{}, map[uint64]uint64{}
	hash := sha256.New()
	var head []byte
	err := walk(v.snapshot, everything(), func(key, value []byte) error {
		if a.count(key, value); key[0] == answerSpace {
			value = nil // Releases may word a refusal differently.
		}
		head = binary.AppendUvarint(binary.AppendUvarint(head[:0], uint64(len(key))), uint64(len(value)))
		hash.Write(append(head, key...))
		hash.Write(value)
		return cmp.Or(a.err, ctx.Err())
	})
	if err == nil {
		err = a.checkTallies()
	}
	if err == nil && a.balance != 0 {
		err = errors.Join(a.findUnlisted(ctx), a.findStrays(ctx))
	}
	if err == nil && a.links != 0 {
		a.report.Problems = append(a.report.Problems, "the links from children to parents do not match the records")
	}
	a.checkEntries()
	a.report.Hash = hash.Sum(nil)
	return a.report, err
}

type auditor struct {
	view    *View
	report  *pb.AuditResponse
	counted map[uint64]*pb.Tally
	// balance gains the hash of each index entry that a record calls for, and
	// loses that of each one present. Only if it does not end at 0 are the two
	// looked up in each other, which costs a seek for every record.
	balance uint64
	// links does the same for the links from children to parents.
	links uint64
	// entries does the same for each secondary index, by its id.
	entries map[uint64]uint64
	// shared is the Pebble key, without the record's, of the last entry of a unique
	// index, and holder a record that has it: a live one, if there has been any.
	shared, holder []byte
	seed           maphash.Seed
	judge          judge
	// orphans is the first record of each collection whose parent is gone.
	orphans map[uint64][]byte
	// unreleased is the last that has an inherited hold, and no held parent.
	unreleased map[uint64][]byte
	usages     map[uint64]usageCount
	// bases says, by Pebble key, whether each base that a reply has named is stored.
	bases map[string]bool
	err   error
}

func (a *auditor) count(k, value []byte) {
	switch k[0] {
	case recordSpace:
		id, key := parseRecordKey(k)
		r := &pb.Record{}
		if err := proto.Unmarshal(value, r); err != nil {
			a.problem(id, key, "the record cannot be decoded")
			return
		}
		if a.counted[id] == nil {
			a.counted[id] = &pb.Tally{}
		}
		a.report.Records++
		count(a.counted[id], key, r, +1)
		if r.Held && slotOf(r) != ttl.Never || !r.Held && (r.Slot < r.Deadline || r.Slot > max(r.Deadline, a.view.meta.Clock)) {
			a.problem(id, key, "the record is scheduled for another time than its deadline")
		}
		if c := a.view.catalog.byID[id]; !c.GetRebuilding() && r.PolicyVersion != PolicyOf(c).GetVersion() {
			a.problem(id, key, "the record is indexed under another policy than that in force")
		}
		a.expectEntries(id, key, r)
		a.countUsage(id, key, r)
		if r.Parent != nil {
			a.links += a.weigh(indexChange{key: linkKey(id, key, r.Parent)})
			a.checkParent(id, key, r)
		}
		if ttl.Time(r.Slot) != ttl.Never {
			a.balance += a.weigh(indexEntry(id, key, r))
		}
	case answerSpace, receiptSpace:
		a.checkReply(k, value)
	case indexSpace:
		a.countEntry(k, value)
	case linkSpace:
		a.links -= a.weigh(indexChange{key: k})
	case expirySpace:
		a.report.Deadlines++
		a.balance -= a.weigh(indexChange{k, value})
	}
}

func (a *auditor) checkParent(id uint64, key []byte, r *pb.Record) {
	if r.Held && !r.HoldInherited || a.err != nil {
		return
	}
	var parent *pb.Record
	switch parent, a.err = a.judge.parent(r.Parent); {
	case r.HoldInherited && !parent.GetHeld():
		a.unreleased[id] = bytes.Clone(key)
	case parent == nil && a.orphans[id] == nil:
		a.orphans[id] = bytes.Clone(key)
	}
}

func (a *auditor) weigh(entry indexChange) uint64 {
	return maphash.Bytes(a.seed, slices.Concat(entry.key, entry.value))
}

func (a *auditor) checkTallies() error {
	for _, id := range slices.Sorted(maps.Keys(a.view.catalog.byID)) {
		tally, err := loadTally(a.view.snapshot, a.view.meta, a.view.catalog.byID[id].Name)
		if err != nil {
			return err
		}
		if found := a.counted[id]; tally.Records != found.GetRecords() || tally.Bytes != found.GetBytes() {
			a.problem(id, nil, fmt.Sprintf("the tally has %d records of %d bytes, and there are %d of %d",
				tally.Records, tally.Bytes, found.GetRecords(), found.GetBytes()))
		}
		if found := a.counted[id]; tally.Held != found.GetHeld() || tally.Invalid != found.GetInvalid() {
			a.problem(id, nil, "the tally of held or invalid records is wrong")
		}
		if orphan := a.orphans[id]; orphan != nil && !waiting(tally.Cascades) && !waiting(tally.Rescues) {
			a.problem(id, orphan, "the record's parent is gone, and no cascade is waiting")
		}
		if key := a.unreleased[id]; key != nil && !waiting(tally.Holds) {
			a.problem(id, key, "the record is held with a parent that is not, and no release is waiting")
		}
		a.checkUsage(id, tally.Usage)
		delete(a.counted, id)
	}
	for _, id := range slices.Sorted(maps.Keys(a.counted)) {
		a.problem(id, nil, "there are records and no collection")
	}
	return nil
}

func (a *auditor) findUnlisted(ctx context.Context) error {
	return walk(a.view.snapshot, space(recordSpace), func(k, value []byte) error {
		id, key := parseRecordKey(k)
		if r := (&pb.Record{}); proto.Unmarshal(value, r) == nil && ttl.Time(r.Slot) != ttl.Never {
			_, closer, err := a.view.snapshot.Get(indexEntry(id, key, r).key)
			if errors.Is(err, pebble.ErrNotFound) {
				a.problem(id, key, "the record has a deadline and no entry in the expiry index")
			} else if err != nil {
				return err
			} else if err := closer.Close(); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
}

func (a *auditor) findStrays(ctx context.Context) error {
	return walk(a.view.snapshot, space(expirySpace), func(k, value []byte) error {
		id, _, key := parseExpiryKey(k)
		r := &pb.Record{}
		found, err := load(a.view.snapshot, recordKey(id, key), r)
		if err != nil && !found {
			return err
		}
		if want := indexEntry(id, key, r); !found || !bytes.Equal(want.key, k) || !bytes.Equal(want.value, value) {
			a.problem(id, key, "an entry in the expiry index matches no record")
		}
		return ctx.Err()
	})
}

func (a *auditor) problem(collection uint64, key []byte, what string) {
	if len(a.report.Problems) == mostProblems {
		return
	}
	name := fmt.Sprintf("(collection %d)", collection)
	if c := a.view.catalog.byID[collection]; c != nil {
		name = c.Name
	}
	if key != nil {
		name = errcode.Name(name, key)
	}
	a.report.Problems = append(a.report.Problems, name+": "+what)
}
