package mongodb

import (
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/records"
)

// A stage such as a sort can keep a row in memory from one reply of a cursor to the next, and the row's record may
// expire in between. This file looks up the records of such rows again before the rows are returned.

// recheckRows is how many rows are looked up in one read.
const recheckRows = 256

// isCurrent reports whether a row's own record, and every record joined to it, has been read since the last reply was
// sent.
func (s *source) isCurrent(row *mql.Row) bool {
	return !s.hasStaleRecord(row) && !slices.ContainsFunc(row.Joined, func(j mql.JoinedRecord) bool { return j.Batch != s.batch })
}

// hasStaleRecord reports whether a row's own record has to be looked up again.
func (s *source) hasStaleRecord(row *mql.Row) bool {
	return row.Doc == nil || row.Key != nil && row.Batch != s.batch
}

// current returns the rows of the stream in. It looks up again each row that was read before the last reply, and
// leaves the row out if its record has expired or been deleted.
func (s *source) current(in mql.Stream) mql.Stream {
	var queue []*mql.Row
	held := 0
	return func(ctx context.Context) (_ *mql.Row, err error) {
		for len(queue) == 0 || !s.isCurrent(queue[0]) {
			for queued := sizeOf(queue); len(queue) < recheckRows && queued < pageBytes; {
				row, err := in(ctx)
				if err != nil || len(queue) == 0 && (row == nil || s.isCurrent(row)) {
					return row, err
				}
				if row == nil {
					break
				}
				queue, queued = append(queue, row), queued+row.Size()
			}
			if queue, err = s.recheck(ctx, queue); err != nil {
				return nil, err
			}
			if err := s.recheckJoined(ctx, queue); err != nil {
				return nil, err
			}
			size := sizeOf(queue)
			if err, held = s.memory.Take(size-held), size; err != nil {
				return nil, err
			}
		}
		row := queue[0]
		queue[0], queue = nil, queue[1:]
		return row, nil
	}
}

func sizeOf(rows []*mql.Row) (size int) {
	for _, row := range rows {
		size += row.Size()
	}
	return size
}

// recheck looks up again the records of rows, from the start, until it has read pageBytes. It returns rows without
// those whose records have gone. The rows that it did not reach are returned unchecked.
func (s *source) recheck(ctx context.Context, rows []*mql.Row) (checked []*mql.Row, _ error) {
	if !slices.ContainsFunc(rows, s.hasStaleRecord) {
		return rows, nil
	}
	err := s.read(ctx, func(r *query.Reader) error {
		checked = nil
		size := 0
		for i, held := range rows {
			if size > pageBytes {
				checked = slices.Concat(checked, rows[i:])
				break
			}
			row := *held
			if s.hasStaleRecord(held) {
				record, err := lookUpIn(s.txn, r, s.collection, row.Key)
				kept := record != nil && record.CreatedRevision == row.Created
				if kept && row.Doc != nil && s.mayHaveExpiredField(r, held.Expiring, record) {
					if row.Derived {
						return code.QueryPlanKilled.Errorf("fields of %s have expired since this pipeline read them; run it again", s.collection)
					}
					row.Doc = nil
				}
				if kept && row.Doc == nil {
					row.Doc, row.Expiring = records.Document(record), policy.PathsOf(record.FieldDeadlines)
					kept, err = s.matches(row.Doc)
				}
				if err != nil {
					return err
				}
				if size, row.Batch = size+len(record.GetBody()), s.batch; !kept {
					continue
				}
			}
			checked = append(checked, &row)
		}
		return nil
	})
	return checked, err
}

// mayHaveExpiredField reports whether a row may hold a field that has expired since it was read. expiring is the row's
// Expiring, and record is its record as it is now.
func (s *source) mayHaveExpiredField(r *query.Reader, expiring []string, record *pb.Record) bool {
	now := state.PolicyOf(r.Settings(s.collection))
	return s.id != 0 && now.GetVersion() != s.policyVersion && slices.ContainsFunc(now.GetRules(), policy.RemovesFields) ||
		len(expiring) > 0 && (!record.Document || !document.HasAll(record.Body, expiring))
}

// asJoined converts one of the source's rows for use in another collection's pipeline. The row's own record becomes an
// entry of Joined, so that recheckJoined can look it up again.
func (s *source) asJoined(row *mql.Row) *mql.Row {
	joined := &mql.Row{Doc: row.Doc, Joined: row.Joined}
	if row.Key != nil {
		joined.Joined = append(slices.Clip(row.Joined), mql.JoinedRecord{
			Collection: s.collection, CollectionID: s.id, PolicyVersion: s.policyVersion, Key: row.Key, Created: row.Created, Batch: row.Batch, Expiring: row.Expiring,
		})
	}
	return joined
}

// recheckJoined looks up again the records that have been joined to the rows. It fails if such a record has gone or
// has lost a field, since later stages may have copied or transformed its values, which then cannot be taken out of
// the row.
func (s *source) recheckJoined(ctx context.Context, rows []*mql.Row) error {
	stale := map[string][]*mql.JoinedRecord{}
	for _, row := range rows {
		for i := range row.Joined {
			if j := &row.Joined[i]; j.Batch != s.batch {
				// An error ends the cursor, so it is safe to mark the record as current before it is checked. A
				// JoinedRecord that several rows share is then added to stale only once.
				j.Batch, stale[j.Collection] = s.batch, append(stale[j.Collection], j)
			}
		}
	}
	for collection, joined := range stale {
		other := &source{selection: &selection{collection: collection}, node: s.node, txn: s.txn}
		for checked := 0; len(joined) > 0; joined = joined[checked:] {
			if err := other.read(ctx, func(r *query.Reader) (err error) {
				checked, err = other.checkJoined(r, joined)
				return err
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkJoined looks up records from the start of joined, until it has read a page of bytes, and returns how many it has
// checked. They must be of the source's collection.
func (s *source) checkJoined(r *query.Reader, joined []*mql.JoinedRecord) (checked int, _ error) {
	for size := 0; checked < len(joined) && size < pageBytes; checked++ {
		j := joined[checked]
		record, err := lookUpIn(s.txn, r, s.collection, j.Key)
		if err != nil {
			return 0, err
		}
		asRead := source{selection: s.selection, id: j.CollectionID, policyVersion: j.PolicyVersion}
		if record.GetCreatedRevision() != j.Created || asRead.mayHaveExpiredField(r, j.Expiring, record) {
			return 0, code.QueryPlanKilled.Errorf("a document of %s, or a field of one, has gone since this pipeline joined it; run it again", s.collection)
		}
		size += len(record.Key) + len(record.Body)
	}
	return checked, nil
}
