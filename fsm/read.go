package fsm

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Reader reads a View as it stands at some time: a due record is absent.
type Reader struct {
	judge
	view   *View
	now    ttl.Time
	outran bool
	// latest is a second reading of the time, or 0. See Doubt.
	latest         ttl.Time
	dependsOnDoubt bool
	refusal        error
	// metered is nil without a Meter.
	metered *meteredState
}

// At returns a Reader at now, or at the view's own clock if that is later.
func (v *View) At(now ttl.Time) *Reader {
	return &Reader{view: v, now: max(now, v.Clock()), judge: v.judge()}
}

func (v *View) judge() judge {
	return judge{catalog: v.catalog, load: func(collection uint64, key []byte) (*pb.Record, error) {
		return loadRecord(v.snapshot, collection, key)
	}}
}

// Now is the time by which the Reader judges.
func (r *Reader) Now() ttl.Time { return r.now }

// Revision is the last revision in the view.
func (r *Reader) Revision() uint64 { return r.view.Revision() }

// Expired counts the records that the cluster has ever removed as expired.
func (r *Reader) Expired() uint64 { return r.view.meta.Expired }

// Sweeps counts the rounds that its sweepers have ever made.
func (r *Reader) Sweeps() uint64 { return r.view.meta.Sweeps }

// Outran reports whether the Reader has hidden a record that the replicated
// clock has yet to reach. A leader with a slower clock could still show that
// record, so such a read is not linearizable.
func (r *Reader) Outran() bool { return r.outran }

func (r *Reader) hides(deadline ttl.Time) bool {
	due := ttl.Due(deadline, r.now)
	r.outran = r.outran || due && !ttl.Due(deadline, r.view.Clock())
	r.dependsOnDoubt = r.dependsOnDoubt || !due && ttl.Due(deadline, r.latest)
	return due
}

// Get returns a live record.
func (r *Reader) Get(collection string, key []byte) (*pb.Record, error) {
	c := r.catalog.byName[collection]
	if c == nil {
		return nil, recordNotFound(collection, key)
	}
	record, err := r.load(c.Id, key)
	if record == nil {
		return nil, cmp.Or(err, recordNotFound(collection, key))
	}
	f, err := r.fate(c.Id, record)
	if err == nil && !ttl.Due(f.due, r.now) && ttl.Due(f.due, r.latest) {
		return nil, r.refusal
	}
	if err != nil || r.hides(f.due) {
		return nil, cmp.Or(err, recordNotFound(collection, key))
	}
	return r.present(c, key, record, f), nil
}

// present returns a record as a read answers with it.
func (r *Reader) present(c *pb.Collection, key []byte, record *pb.Record, f fate) *pb.Record {
	answer := r.describe(c.Id, key, record, f, r.now)
	answer.Body, answer.Document, answer.Expired = record.Body, record.Document, ttl.Due(f.due, r.now)
	r.keep(keptSize(key, record))
	return answer
}

func (r *Reader) decode(c *pb.Collection, value []byte) (*pb.Record, fate, error) {
	record := &pb.Record{}
	if err := proto.Unmarshal(value, record); err != nil {
		return nil, fate{}, err
	}
	f, err := r.fate(c.Id, record)
	return record, f, err
}

// eachRecord visits every stored record of a collection. A key is valid only during its visit.
func (r *Reader) eachRecord(ctx context.Context, c *pb.Collection, visit func(key []byte, record *pb.Record, f fate) error) error {
	return walk(r.view.snapshot, recordSpan(c.Id), func(k, value []byte) error {
		record, f, err := r.decode(c, value)
		if err != nil {
			return err
		}
		return cmp.Or(visit(k[recordPrefix:], record, f), ctx.Err())
	})
}
