package client

import (
	"context"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// Row is a record to import.
type Row struct {
	Key string
	// Value is as for [Collection.Put].
	Value any
	// Deadline is [TTL], [ExpiresAt], [KeepTTL] or [Persist]. Without one, the collection's default
	// applies, and the row is refused if it would leave an expiring record without a deadline.
	Deadline Option
	// Parent is zero if it has none.
	Parent RecordName
	// Detach keeps a row without a Parent from inheriting the parent of a record that it replaces.
	Detach bool
	// CreatedAt and UpdatedAt are what lifetime and idle rules count from. A
	// zero time, or one in the future, stands for now.
	CreatedAt, UpdatedAt time.Time
	// Held puts it under a legal hold, however old it is.
	Held bool
	// HoldInherited makes a Held row held only if, and for as long as, its parent is. A cluster at format 1 gives
	// it a hold of its own.
	HoldInherited bool
	// Holds are those of a Held row that does not inherit its hold. Each becomes a hold on its key. They need format 2.
	Holds []Hold
	// OwnFieldDeadlines gives deadlines to fields at the top level of a document, by name. If every field has one, the
	// record expires with the last. They need format 2.
	OwnFieldDeadlines map[string]time.Time
}

func (r Row) wire(collection string) (*lapsev1.Row, error) {
	var parent Option
	if r.Parent != (RecordName{}) {
		parent = Parent(r.Parent.Collection, r.Parent.Key)
	}
	s, err := applyOptions("a Row", collection, []Option{r.Deadline, parent}, aboutExpiry, aboutParent)
	if err != nil {
		return nil, err
	}
	row := &lapsev1.Row{Key: []byte(r.Key), Expiry: s.expiry, Parent: s.parent, Detach: r.Detach, Held: r.Held, HoldInherited: r.HoldInherited}
	if row.Holds, err = wireHolds(r.Holds); err != nil {
		return nil, err
	}
	if len(r.OwnFieldDeadlines) > 0 {
		row.OwnFieldDeadlines = make(map[string]*timestamppb.Timestamp, len(r.OwnFieldDeadlines))
	}
	for name, deadline := range r.OwnFieldDeadlines {
		if err := checkText("the name of a field", name); err != nil {
			return nil, err
		}
		row.OwnFieldDeadlines[name] = timestamppb.New(deadline)
	}
	if !r.CreatedAt.IsZero() {
		row.CreatedAt = timestamppb.New(r.CreatedAt)
	}
	if !r.UpdatedAt.IsZero() {
		row.UpdatedAt = timestamppb.New(r.UpdatedAt)
	}
	if row.Value, err = encodeValue(copied(r.Value)); err == nil && proto.Size(row) > limit.BatchBytes {
		err = invalid("the row comes to %d bytes, and the limit for a body is %d MiB", proto.Size(row), limit.Body>>20)
	}
	return row, err
}

// Outcome is what became of a Row. Later releases may add outcomes, which write nothing.
type Outcome string

const (
	// RowWritten is now a record.
	RowWritten Outcome = "written"
	// RowExpired was not written, because its deadline has passed.
	RowExpired Outcome = "expired"
	// RowPresent was skipped: its key holds a record with the same body.
	RowPresent Outcome = "present"
	// RowSkipped was skipped: its key holds a record with another body.
	RowSkipped Outcome = "skipped"
	// RowOrphan has no live parent. It can be imported again once it has.
	RowOrphan Outcome = "orphan"
	// RowDuplicate was refused: another live record has its value in a unique index.
	RowDuplicate Outcome = "duplicate"
	// RowRefused could not be written, for another reason.
	RowRefused Outcome = "refused"
	// RowConflict has ended an import under [Fail]: its key holds a record.
	RowConflict Outcome = "conflict"
)

// RowResult is what became of a Row.
type RowResult struct {
	Outcome Outcome
	// Problem says why the row is an orphan or was refused. For a written row, it says what a rule cannot
	// understand in it. For an expired row, it says if the record that it was to replace has been left in place.
	Problem string
}

// Conflict says what Import does with a key that holds a live record.
type Conflict string

const (
	// Skip leaves the record. It is the default.
	Skip Conflict = "skip"
	// Replace writes the row over it.
	Replace Conflict = "replace"
	// Fail ends the import with [ErrConditionFailed]. The last result is [RowConflict].
	Fail Conflict = "fail"
)

var conflicts = map[Conflict]lapsev1.Conflict{
	Skip: lapsev1.Conflict_CONFLICT_SKIP, Replace: lapsev1.Conflict_CONFLICT_REPLACE, Fail: lapsev1.Conflict_CONFLICT_FAIL,
}

// OnConflict sets what Import does with a key that holds a live record.
func OnConflict(c Conflict) Option {
	return Option{"OnConflict", aboutConflict, func(s *settings) error {
		if s.conflict = conflicts[c]; s.conflict == lapsev1.Conflict_CONFLICT_UNSPECIFIED {
			return invalid("%.40q is not a way to handle a conflict; give skip, replace or fail", string(c))
		}
		return nil
	}}
}

// DryRun has a call say what it would do, and change nothing.
func DryRun() Option { return Option{name: "DryRun", topic: aboutDryRun} }

// Import writes rows in order, each by itself, and returns what became of each.
// It takes [OnConflict] and [DryRun].
//
// It sends them in requests of up to 1000. In a dry run, a row is checked against the earlier rows of its own request,
// and not against those of earlier requests. After an error, the results cover only the rows that were handled before
// it.
func (c *Collection) Import(ctx context.Context, rows []Row, options ...Option) ([]RowResult, error) {
	s, err := applyOptions("Import", c.name, options, aboutConflict, aboutDryRun)
	if err != nil {
		return nil, err
	}
	results := make([]RowResult, len(rows))
	for next := 0; next < len(rows); {
		req := &lapsev1.ImportRequest{Collection: c.name, OnConflict: s.conflict, DryRun: s.has(aboutDryRun)}
		var sent []int
		for size := 0; next < len(rows) && len(sent) < limit.BatchOperations; next++ {
			row, err := rows[next].wire(c.name)
			if err != nil {
				results[next] = RowResult{RowRefused, err.Error()}
				continue
			}
			if size += proto.Size(row); size > limit.BatchBytes {
				break
			}
			req.Rows, sent = append(req.Rows, row), append(sent, next)
		}
		if len(sent) == 0 {
			break
		}
		resp, err := c.importRows(ctx, req)
		if err != nil {
			return results[:sent[0]], err
		}
		for i, result := range resp.Results {
			results[sent[i]] = RowResult{Outcome(enumWord(result.Outcome, "OUTCOME_")), result.Problem}
			if result.Outcome == lapsev1.Outcome_OUTCOME_CONFLICT {
				return results[:sent[i]+1], newError(ErrConditionFailed, "the key %.80q exists in %s", rows[sent[i]].Key, c.name)
			}
		}
		// The server may handle only the first rows of a request. The next request starts with the rest.
		if len(resp.Results) < len(sent) {
			next = sent[len(resp.Results)]
		}
	}
	return results, nil
}

func (c *Collection) importRows(ctx context.Context, req *lapsev1.ImportRequest) (*lapsev1.ImportResponse, error) {
	if req.DryRun {
		return read(ctx, c.db, lapsev1.LapseServiceClient.Import, req)
	}
	return write(ctx, c.db, lapsev1.LapseServiceClient.Import, req, &req.RequestId)
}

// Export yields the live records of one instant, in byte order of the key. It takes [Prefix], [From], [To] and
// [Where].
//
// The records come from one member. If that member fails after the first record, or the loop spends ten minutes on
// a page of up to 1000 records, the export ends with [ErrUnavailable]. An error is yielded once, and ends the
// export.
func (c *Collection) Export(ctx context.Context, options ...Option) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		s, err := applyOptions("Export", c.name, options, aboutPrefix, aboutFrom, aboutTo, aboutWhere)
		if err == nil {
			req := &lapsev1.ExportRequest{Selection: s.selection(c.name), Format: asBSON}
			var stopped error
			err = download(ctx, c.db, lapsev1.LapseServiceClient.Export, req, func(page *lapsev1.ExportResponse) bool {
				for _, r := range page.Records {
					if c.db.interrupted(ctx) != nil {
						stopped = c.db.gaveUp(ctx, false, "")
						return false
					}
					if !yield(newRecord(page.Header, r), nil) {
						return false
					}
				}
				return true
			})
			if stopped != nil {
				err = stopped
			}
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}
