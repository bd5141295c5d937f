package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
)

// batchBytes is the size at which a batch is sent, unless it has reached limit.BatchOperations rows first.
const batchBytes = 2 << 20

// orphanPolicy says what happens to a row whose parent is missing: it waits for the next pass, or is refused. After a
// pass that makes no progress, sender.retry moves on to the next policy. After a pass that makes progress, it returns
// to allWait.
type orphanPolicy int

const (
	allWait orphanPolicy = iota
	// refuseBlockingOrphans refuses a row without a parent if a later row with the same key is waiting behind it, since
	// that later row may be the parent of another row. The other rows still wait.
	refuseBlockingOrphans
	noneWait
)

// sender sends records one request at a time, which keeps their order.
//
// The first pass sends the whole file. A record whose parent is missing waits for the next pass, and so does every
// later record with its key. The passes go on until no record is waiting; orphanPolicy ensures that they end.
type sender struct {
	*Options
	collection *client.Collection
	summary    Summary
	scratch    scratch
	// unique has the collection's unique indexes. It is set only for a dry run.
	unique []*index.Index

	pass    int
	orphans orphanPolicy
	// These count the written records that have DeadlineFromRule, FieldDeadlineFromRule, LosesRetention and
	// LacksDeadlineField set, respectively.
	withDeadlineFromRule, withFieldDeadlineFromRule, withoutRetention, withoutDeadlineField int

	batch []*record
	size  int
	// children holds the keys of the records in batch that may have to wait for a parent. add sends the batch before it
	// takes another record with such a key, because that record has to wait if the earlier one does.
	children map[string]bool
}

func (s *sender) add(ctx context.Context, r *record) error {
	if s.children[r.Key] || len(s.batch) == limit.BatchOperations || s.size >= batchBytes {
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	s.batch, s.size = append(s.batch, r), s.size+r.size()
	if r.Parent.Collection != "" && s.orphans != noneWait {
		s.children[r.Key] = true
	}
	return nil
}

// flush sends the batch, and counts the result of each record.
func (s *sender) flush(ctx context.Context) error {
	if ctx.Err() != nil {
		return ErrInterrupted
	}
	batch := s.batch
	s.batch, s.size = nil, 0
	clear(s.children)
	rows, behindWaiting := make([]client.Row, 0, len(batch)), make([]bool, len(batch))
	for i, r := range batch {
		if behindWaiting[i] = r.problem == nil && s.summary.Waiting > 0 && s.scratch.has(blocked.inPass(s.pass+1, r.Key)); r.problem == nil && !behindWaiting[i] {
			rows = append(rows, s.row(r))
		}
	}
	options := []client.Option{client.OnConflict(cmp.Or(s.OnConflict, client.Skip))}
	if s.DryRun {
		options = append(options, client.DryRun())
	}
	// The request is not cancelled if the import is interrupted, so that the counts are exact.
	results, err := s.collection.Import(context.WithoutCancel(ctx), rows, options...)
	for i, r := range batch {
		// This record was sent and has no result, so the import failed before it. It and the later ones are not
		// counted.
		if r.problem == nil && !behindWaiting[i] && len(results) == 0 {
			break
		}
		s.summary.InBSON = r.Place.InBSON
		if s.summary.Line = max(s.summary.Line, r.Place.Line); s.pass > 0 {
			s.summary.Waiting--
		}
		for _, remark := range r.remarks {
			s.Remark(remark)
		}
		switch {
		case r.problem != nil:
			s.refuse(r, r.cause, r.problem.Error())
		case behindWaiting[i]:
			s.scratch.set(repeatedKeys.key(r.Key), nil)
			s.wait(r)
		default:
			if err := s.countResult(r, results[0]); err != nil {
				return err
			}
			results = results[1:]
		}
	}
	return cmp.Or(err, s.scratch.err)
}

func (s *sender) row(r *record) client.Row {
	row := client.Row{
		Key: r.Key, Value: r.Body, Parent: r.Parent, Detach: r.Detach, CreatedAt: r.CreatedAt, UpdatedAt: r.UpdatedAt, OwnFieldDeadlines: r.OwnFieldDeadlines,
		// If a row has an inherited hold and names no parent, the hold becomes its own.
		Held: r.Held, HoldInherited: r.HoldInherited && r.Parent != client.RecordName{}, Holds: r.Holds,
	}
	if r.Document {
		row.Value = bson.Raw(r.Body)
	}
	switch {
	case s.orphans == noneWait && !r.EffectiveDeadline.IsZero():
		// The record's parent is missing, perhaps because it has expired since the export. In that case this record's
		// EffectiveDeadline has passed too, and it counts as expired.
		row.Deadline = client.ExpiresAt(r.EffectiveDeadline)
	case !r.Deadline.IsZero():
		row.Deadline = client.ExpiresAt(r.Deadline)
	case r.Persist:
		row.Deadline = client.Persist()
	case s.Deadline != nil:
		row.Deadline = *s.Deadline
	case s.KeepTTL:
		row.Deadline = client.KeepTTL()
	}
	if s.DryRun && r.Parent.Key != r.Key && s.parentIn(planned, r) {
		row.Parent = client.RecordName{} // A dry run has not stored the parent, so the server would not find it.
	}
	return row
}

// parentIn reports whether a record's parent is in the same collection, and has its key in the given key space of the
// scratch store.
func (s *sender) parentIn(space keySpace, r *record) bool {
	return r.Parent.Collection == s.Collection && s.scratch.has(space.key(r.Parent.Key))
}

// countResult adds a row's result to the summary, or makes the row wait for its parent.
func (s *sender) countResult(r *record, result client.RowResult) error {
	if s.DryRun {
		result = s.adjustDryRun(r, result)
	}
	// A record whose parent's row had expired counts as expired too, unless it is held or retained.
	if result.Outcome == client.RowOrphan && s.pass > 0 && !r.Held && !r.Retained && s.parentIn(expired, r) {
		result = client.RowResult{Outcome: client.RowExpired}
	}
	if result.Outcome == client.RowExpired && r.ExpiresEarly {
		result = client.RowResult{Outcome: client.RowRefused, Problem: fmt.Sprintf(
			"%s was kept by a minimum retention, and has expired by a rule of %s; set the minimum first: lapse collection set %[2]s --min-retention D", s.name(r), s.Collection)}
	}
	switch result.Outcome {
	case client.RowWritten:
		s.summary.Written++
		if r.DeadlineFromRule {
			s.withDeadlineFromRule++
		}
		if r.FieldDeadlineFromRule {
			s.withFieldDeadlineFromRule++
		}
		if r.LosesRetention {
			s.withoutRetention++
		}
		if r.LacksDeadlineField {
			s.withoutDeadlineField++
		}
	case client.RowPresent:
		s.summary.Present++
	case client.RowSkipped:
		s.summary.Skipped++
		s.Remark(fmt.Sprintf("%v: skipped: %s exists with another body; to write over it, give --on-conflict replace", r.Place, s.name(r)))
	case client.RowExpired:
		if s.summary.Expired++; s.ParentCollection == s.Collection {
			s.scratch.set(expired.key(r.Key), nil)
		}
	case client.RowConflict:
		s.refuse(r, causeConflict, s.name(r)+" exists")
		return ErrConflict
	case client.RowDuplicate:
		s.refuse(r, causeDuplicate, result.Problem)
		return nil
	case client.RowOrphan:
		if s.orphans == allWait || s.orphans == refuseBlockingOrphans && !s.scratch.has(repeatedKeys.key(r.Key)) {
			s.wait(r)
		} else {
			s.refuse(r, causeOrphan, result.Problem+", or has yet to be imported")
		}
		return nil
	default:
		s.refuse(r, causeCollection, result.Problem)
		return nil
	}
	if result.Problem != "" {
		s.Remark(fmt.Sprintf("%v: warning: %s", r.Place, result.Problem))
	}
	return nil
}

func (s *sender) name(r *record) string { return errcode.Name(s.Collection, []byte(r.Key)) }

func (s *sender) wait(r *record) {
	s.summary.Waiting++
	s.scratch.enqueue(s.pass+1, r)
}

func (s *sender) refuse(r *record, cause Cause, why string) {
	s.summary.Refused++
	s.summary.Causes[cause]++
	s.Remark(fmt.Sprintf("%v: refused: %s", r.Place, why))
}

// retry sends the waiting records until none is left.
func (s *sender) retry(ctx context.Context, progress func()) error {
	for s.summary.Waiting > 0 {
		s.pass++
		before := s.summary.Waiting
		err := s.scratch.drain(s.pass, func(r *record) error {
			// This condition is true once for each batch, just after the previous batch has been sent.
			if len(s.batch) == 1 {
				progress()
			}
			return s.add(ctx, r)
		})
		if err == nil {
			err = s.flush(ctx)
		}
		if err != nil {
			return err
		}
		if s.orphans++; s.summary.Waiting < before {
			s.orphans = allWait
		}
	}
	return nil
}

var (
	// ErrInterrupted means that the context ended before the import had finished.
	ErrInterrupted = errors.New("interrupted")
	// ErrConflict means that a row's key already has a record, and OnConflict is [client.Fail].
	ErrConflict = errors.New("a key exists, and --on-conflict is fail")
)
