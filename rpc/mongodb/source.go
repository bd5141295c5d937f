package mongodb

import (
	"context"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/rpc/mongodb/txn"
)

// unpacedRows is how many rows at the end of a page are returned without waiting for a turn, which is a time slice that
// admission gives to a long read. For each earlier row of the page, next calls Pace.
const unpacedRows = 128

// source reads a selection for a query, a page at a time.
//
// A cursor may be idle for minutes, and must not then return what has expired meanwhile. So the source drops what
// it has read ahead whenever a reply is sent. A row that a later stage, such as a sort, has kept from before that
// reply is looked up again (recheck.go).
type source struct {
	*selection
	node *node.Node
	// reader, if set, is used for every read, in place of a new linearizable read from the node.
	reader *query.Reader
	// txn, if set, is the transaction whose snapshot is read, and own has its writes.
	txn    *txn.Transaction
	own    ownRows
	memory *mql.Account
	sort   mql.Sort

	// id is the collection's id. ordered is set if the scan returns the records in the order of the sort's first field.
	// These and scan are set when the first page is read; only id is if the selection is of one key. ended is set once the
	// scan has no more pages.
	id uint64
	// policyVersion is the version of the collection's policy when the first page was read.
	policyVersion  uint64
	scan           query.Scan
	ordered, ended bool
	page           query.Page
	// batch counts the replies that the cursor has sent. wanted is how many rows the next page should have, or 0 if
	// that is not known.
	batch, wanted int

	// reportNeed is the access that a token needs to fetch the later batches of a pipeline that begins with a report,
	// such as $collStats.
	reportNeed access.Need
}

// open returns the rows in the order of the sort. maxRows is the most rows that the caller will read, or 0 if it may
// read all of them.
func (s *source) open(maxRows int64) (mql.Stream, mql.Run) {
	run := mql.Run{Memory: s.memory, Current: s.current}
	if maxRows > 0 {
		s.wanted = int(min(maxRows, limit.PageRecords))
	}
	return mql.Sorting{Sort: s.sort, MaxRows: maxRows, Presorted: func() bool { return s.ordered }, Rereads: true}.Open(s.next, run), run
}

func (s *source) read(ctx context.Context, read func(*query.Reader) error) error {
	if s.reader != nil {
		return read(s.reader)
	}
	if s.txn != nil {
		return s.txn.Read(ctx, s.collection, read)
	}
	_, err := s.node.Read(ctx, node.Linearizable, access.Read(s.collection), func(r *query.Reader) error {
		if s.id != 0 && s.id != r.Settings(s.collection).GetId() {
			return errCollectionGone(s.collection)
		}
		return read(r)
	})
	return err
}

func errCollectionGone(name string) error {
	return code.QueryPlanKilled.Errorf("the collection %s has been dropped or renamed", name)
}

func (s *source) next(ctx context.Context) (*mql.Row, error) {
	for len(s.page.Records) == 0 && (!s.ended || s.own.dropped) {
		if err := s.readPage(ctx); err != nil {
			return nil, err
		}
		s.advance(nil)
	}
	if record := s.takeOwn(); record != nil {
		return s.row(record), nil
	}
	if len(s.page.Records) == 0 {
		return nil, nil
	}
	// The later stages of the pipeline can spend more time on a page than it took to read, so that time is also subject
	// to admission's time slices.
	if len(s.page.Records) > unpacedRows {
		if err := admission.From(ctx).Pace(ctx); err != nil {
			return nil, err
		}
	}
	record, after := s.page.Records[0], s.page.Cursors[0]
	s.page.Records, s.page.Cursors = s.page.Records[1:], s.page.Cursors[1:]
	s.advance(after)
	return s.row(record), nil
}

func (s *source) row(record *pb.Record) *mql.Row {
	return &mql.Row{Doc: records.Document(record), Key: record.Key, Created: record.CreatedRevision, Batch: s.batch, Expiring: policy.PathsOf(record.FieldDeadlines)}
}

// advance sets where the next read starts. If the page is used up, that is after the page. Otherwise it is after the
// record whose cursor is given, unless that cursor is nil.
func (s *source) advance(after []byte) {
	if len(s.page.Records) == 0 {
		s.scan.After, s.ended = s.page.Cursor, s.page.Cursor == nil
	} else if after != nil {
		s.scan.After = after
	}
}

func (s *source) readPage(ctx context.Context) error {
	if key := s.onlyKey(); key != nil && s.reader == nil && s.txn == nil {
		return s.readRecord(ctx, key)
	}
	id := s.id
	err := s.read(ctx, func(r *query.Reader) (err error) {
		// The scan is over, and only the transaction's own rows, which endBatch has dropped, are read again.
		if s.ended {
			return s.applyOwnWrites()
		}
		if s.scan.After == nil {
			s.policyVersion = state.PolicyOf(r.Settings(s.collection)).GetVersion()
			if s.scan, s.ordered, err = s.plan(r, s.sort); err != nil {
				return err
			}
		}
		if id, s.scan.Limit = r.Settings(s.collection).GetId(), limit.PageRecords; s.wanted > 0 && (s.ordered || len(s.sort) == 0) {
			s.scan.Limit = s.wanted
		}
		if s.page, err = s.selection.page(ctx, r, s.scan); err != nil || s.txn == nil {
			return err
		}
		return s.applyOwnWrites()
	})
	s.id, s.wanted = id, 0
	return err
}

// readRecord is readPage for a selection of one key.
func (s *source) readRecord(ctx context.Context, key []byte) error {
	var record *pb.Record
	var settings *pb.Collection
	if err := s.read(ctx, func(r *query.Reader) (err error) {
		settings = r.Settings(s.collection)
		record, err = records.LookUp(r, s.collection, key)
		return err
	}); err != nil {
		return err
	}
	s.id, s.policyVersion = settings.GetId(), state.PolicyOf(settings).GetVersion()
	return s.addIfMatching(&s.page, record)
}

// expect limits the next page to the number of rows that the next reply has room for.
func (s *source) expect(rows int64) {
	if rows := int(min(rows, limit.PageRecords)); s.wanted == 0 || rows < s.wanted {
		s.wanted = rows
	}
}

// endBatch drops what has been read ahead. It is called when a reply is sent.
func (s *source) endBatch() {
	s.batch, s.page = s.batch+1, query.Page{}
	s.own.waiting, s.own.dropped = nil, s.own.dropped || len(s.own.waiting) > 0
}
