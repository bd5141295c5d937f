package query

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// Reader reads a view at a given time. A record that is due at that time is absent. A Reader must not be used
// concurrently, or after its view has been released.
type Reader struct {
	resolver     state.Resolver
	catalog      *state.Catalog
	view         *state.View
	now          ttl.Time
	aheadOfClock bool
	// steppedNow is the time including a doubted step of the clock, or 0. See SetDoubtedStep.
	steppedNow     ttl.Time
	dependsOnDoubt bool
	doubtErr       error
	// metered counts the memory that the read holds. The view is read through it only once Meter has been called.
	metered meteredReader
}

// At returns a Reader at now, or at the view's own clock if that is later.
func At(v *state.View, now ttl.Time) *Reader {
	return &Reader{view: v, catalog: v.Catalog, now: max(now, v.Clock()), resolver: v.NewResolver()}
}

// Now returns the time with which the Reader compares deadlines.
func (r *Reader) Now() ttl.Time { return r.now }

// Index is the last log entry in the view.
func (r *Reader) Index() uint64 { return r.view.Index() }

// Revision is the last revision in the view.
func (r *Reader) Revision() uint64 { return r.view.Revision() }

// Expired counts the records that the cluster has ever removed as expired.
func (r *Reader) Expired() uint64 { return r.view.Meta.Expired }

// Sweeps counts the rounds that the cluster's sweepers have ever made.
func (r *Reader) Sweeps() uint64 { return r.view.Meta.Sweeps }

// AheadOfClock reports whether the Reader has hidden a record whose deadline the replicated clock has yet to
// reach. A new leader with a slower clock could still show that record, so the caller must not answer with what it
// has read. It commits a tick, and reads again.
func (r *Reader) AheadOfClock() bool { return r.aheadOfClock }

// hides reports whether a record with this deadline is absent at the Reader's time. It also sets the flags that
// AheadOfClock and DependsOnDoubt return, so a read must call it for each due record that it leaves out.
func (r *Reader) hides(deadline ttl.Time) bool {
	due := ttl.Due(deadline, r.now)
	r.aheadOfClock = r.aheadOfClock || due && !ttl.Due(deadline, r.view.Clock())
	r.dependsOnDoubt = r.dependsOnDoubt || !due && ttl.Due(deadline, r.steppedNow)
	return due
}

// hideDueFields takes the fields that are absent at the Reader's time out of a record that it has loaded.
func (r *Reader) hideDueFields(record *pb.StoredRecord, eff state.EffectiveDeadline) {
	var due []*pb.FieldDeadline
	for _, fields := range eff.Fields {
		if r.hides(policy.FieldsAbsentFrom(fields, eff.Held)) {
			due = append(due, fields)
		}
	}
	policy.RemoveFields(record, due)
}

// Get returns a live record, or an error with the code NotFound.
func (r *Reader) Get(collection string, key []byte) (*pb.Record, error) {
	c := r.catalog.ByName[collection]
	if c == nil {
		return nil, state.RecordNotFound(collection, key)
	}
	record, err := r.resolver.LoadRecord(c.Id, key)
	if record == nil {
		return nil, cmp.Or(err, state.RecordNotFound(collection, key))
	}
	eff, err := r.resolver.Resolve(c.Id, record)
	if err == nil && !ttl.Due(eff.DueAt, r.now) && ttl.Due(eff.DueAt, r.steppedNow) {
		return nil, r.doubtErr
	}
	if err != nil || r.hides(eff.DueAt) {
		return nil, cmp.Or(err, state.RecordNotFound(collection, key))
	}
	r.hideDueFields(record, eff)
	return r.clientRecord(c, key, record, eff), nil
}

// clientRecord returns what the client is told of a stored record, with its body.
func (r *Reader) clientRecord(c *pb.Collection, key []byte, record *pb.StoredRecord, eff state.EffectiveDeadline) *pb.Record {
	described := r.resolver.Describe(c.Id, key, record, eff, r.now)
	described.Body, described.Document, described.Expired = record.Body, record.Document, ttl.Due(eff.DueAt, r.now)
	described.OwnFieldDeadlines, described.FieldDeadlines = record.OwnFieldDeadlines, r.futureFieldDeadlines(eff)
	r.metered.kept += state.RecordSize(key, record) + state.RecordOverhead + detailBytes(record, eff)
	return described
}

// HasChildren reports whether any stored record names as its parent the record of a collection with a created revision.
func (r *Reader) HasChildren(collection string, createdRevision uint64) (bool, error) {
	c := r.Settings(collection)
	for _, children := range c.GetChildCollections() {
		if found, err := storage.HasKeys(r.view.Snapshot, keys.LinkSpan(children, c.Id, createdRevision)); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// AdminChanges returns pb.Meta.AdminChanges.
func (r *Reader) AdminChanges() uint64 { return r.view.Meta.AdminChanges }

// Erases counts the steps of erases that have been about a collection.
func (r *Reader) Erases(collection string) (uint64, error) {
	stats, err := r.view.LoadStats(collection)
	return stats.GetErases(), err
}

// HasOwnDeadlines reports whether a write has given a deadline to any live record of a collection, or to a field of one.
// It may read every record.
func (r *Reader) HasOwnDeadlines(ctx context.Context, collection string) (found bool, _ error) {
	c := r.Settings(collection)
	if c == nil {
		return false, nil
	}
	err := r.eachRecord(ctx, c, func(_ []byte, record *pb.StoredRecord, eff state.EffectiveDeadline) error {
		if found = !r.hides(eff.DueAt) && (ttl.Time(record.OwnDeadline) != ttl.Never || len(record.OwnFieldDeadlines) > 0); found {
			return storage.ErrStop
		}
		return nil
	})
	return found, err
}

// futureFieldDeadlines returns the deadlines of a record's fields that have not passed yet.
func (r *Reader) futureFieldDeadlines(eff state.EffectiveDeadline) (future []*pb.FieldDeadline) {
	// Passing the latest possible time gives all the fields that will ever be due.
	for _, fields := range eff.DueFields(ttl.Never - 1) {
		if !ttl.Due(ttl.Time(fields.Deadline), r.now) {
			future = append(future, fields)
		}
	}
	return future
}

// detailBytes returns about the most that a record's holds and the deadlines of its fields add to its description.
func detailBytes(record *pb.StoredRecord, eff state.EffectiveDeadline) int {
	size := (len(record.KeyHolds) + len(eff.FilterHolds)) * (limit.HoldName + limit.HoldReason + limit.TokenName)
	for _, fields := range eff.Fields {
		size += proto.Size(fields)
	}
	return size
}

// eachRecord visits every stored record of a collection. A key is valid only during its visit.
func (r *Reader) eachRecord(ctx context.Context, c *pb.Collection, visit func(key []byte, record *pb.StoredRecord, eff state.EffectiveDeadline) error) error {
	return storage.Walk(r.view.Snapshot, keys.RecordSpan(c.Id), storage.Decoding(func(k []byte, record *pb.StoredRecord) error {
		eff, err := r.resolver.Resolve(c.Id, record)
		if err != nil {
			return err
		}
		return cmp.Or(visit(k[keys.RecordPrefixLen:], record, eff), ctx.Err())
	}))
}

// HasReply reports whether a reply is stored under a command's request id, as reply.HasReplyByID does.
func (r *Reader) HasReply(command *pb.Command) (found, same bool, _ error) {
	return reply.HasReplyByID(r.view, command)
}

// DoorReply returns the reply that is stored for a token's request, as reply.FindDoorReply does.
func (r *Reader) DoorReply(token string, request *pb.DoorReply) ([]byte, error) {
	return reply.FindDoorReply(r.view, token, request)
}

// Format returns the cluster's format as of the Reader's view.
func (r *Reader) Format() uint32 { return r.view.Format() }

// SetDoubtedStep tells the Reader that the leader doubts a forward step of its clock, so that the true time may be
// later by step milliseconds. Get then fails with refusal for a record that is live now, and would be due at the later
// time.
func (r *Reader) SetDoubtedStep(step int64, refusal error) {
	r.steppedNow, r.doubtErr = min(r.now+ttl.Time(step), ttl.Never-1), refusal
}

// DependsOnDoubt reports whether a read other than Get has counted a record as live that would be due if the
// doubted step were true.
func (r *Reader) DependsOnDoubt() bool { return r.dependsOnDoubt }

func invalid(format string, args ...any) error { return errcode.New(errcode.Invalid, format, args...) }
