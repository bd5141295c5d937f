package mongodb

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/rpc/mongodb/txn"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// This file runs commands in a transaction. Package txn keeps the transactions, and commits them.

// transactionCommands are the commands that may run in a transaction, besides commitTransaction and abortTransaction.
var transactionCommands = []string{
	"find", "aggregate", "distinct", "getMore", "killCursors", "insert", "update", "delete", "findAndModify",
	"hello", "isMaster", "buildInfo", "connectionStatus",
}

func (c *call) endsTransaction() bool {
	return c.name == "commitTransaction" || c.name == "abortTransaction"
}

func (c *call) sessionName() txn.Session { return txn.Session{Token: c.token, ID: string(c.session)} }

// readTransactionFields reads the arguments that make a command part of a transaction, and checks its read concern and
// write concern.
func (c *call) readTransactionFields(readConcern, writeConcern bson.Raw) error {
	autocommit, start := c.typed("autocommit", bson.TypeBoolean), c.typed("startTransaction", bson.TypeBoolean)
	c.inTransaction, c.startsTransaction = autocommit.Type != 0, start.Type != 0
	switch {
	case !c.inTransaction && !c.startsTransaction && !c.endsTransaction():
		return checkReadConcern(readConcern, "local", "available", "majority", "linearizable")
	case !c.inTransaction || value.Truthy(autocommit) || c.retryID == nil:
		return code.InvalidOptions.Errorf("a command of a transaction has an lsid, a txnNumber and autocommit: false")
	case c.startsTransaction && (!value.Truthy(start) || c.endsTransaction()):
		return code.InvalidOptions.Errorf("startTransaction can only be true, on a transaction's first command")
	case !c.startsTransaction && value.Count(readConcern) > 0:
		return code.InvalidOptions.Errorf("only the first command of a transaction may have a read concern")
	case c.endsTransaction() && c.db != "admin":
		return code.Unauthorized.Errorf("%s may only be run against the admin database", c.name)
	case c.endsTransaction():
		return nil
	case value.Count(writeConcern) > 0:
		return code.InvalidOptions.Errorf("only the commit of a transaction may have a write concern")
	}
	c.retryID = nil // Only the whole transaction is retried.
	return checkReadConcern(readConcern, "local", "majority", "snapshot")
}

// runInTransaction runs a command as part of its transaction. Any error aborts the transaction.
func (c *call) runInTransaction(run func(*call) (*value.Doc, error)) (reply *value.Doc, err error) {
	if c.startsTransaction {
		c.txn, err = c.transactions.Begin(c.ctx, c.sessionName(), c.txnNumber)
	} else {
		c.txn, err = c.transactions.Join(c.sessionName(), c.txnNumber)
	}
	if err != nil {
		return nil, err
	}
	succeeded := false
	defer func() {
		if !succeeded {
			c.txn.Abort()
		}
		c.txn.Release()
	}()
	if !slices.Contains(transactionCommands, c.name) {
		return nil, code.OperationNotSupportedInTransaction.Errorf("%s cannot be run in a transaction", c.name)
	}
	outer := c.ctx
	ctx, cancel := context.WithDeadline(outer, c.txn.Deadline)
	defer cancel()
	c.ctx = ctx
	if reply, err = run(c); err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	c.ctx, succeeded = outer, err == nil && !c.hasWriteErrors
	return reply, err
}

func commitTransaction(c *call) (*value.Doc, error) {
	c.ignore("recoveryToken")
	if err := c.done(); err != nil {
		return nil, err
	}
	return new(value.Doc), c.transactions.Commit(c.ctx, c.sessionName(), c.txnNumber, c.noteApplied)
}

func abortTransaction(c *call) (*value.Doc, error) {
	c.ignore("recoveryToken")
	if err := c.done(); err != nil {
		return nil, err
	}
	t, err := c.transactions.Join(c.sessionName(), c.txnNumber)
	if err != nil {
		return nil, err
	}
	defer t.Release()
	t.Abort()
	return new(value.Doc), nil
}

// lookUpIn returns the live record under a key, or nil. It reads through the transaction t or, if t is nil, through r.
func lookUpIn(t *txn.Transaction, r *query.Reader, collection string, key []byte) (*pb.Record, error) {
	if t != nil {
		return t.Get(collection, key)
	}
	return records.LookUp(r, collection, key)
}

// addToTransaction plans count statements, and adds their writes to the call's transaction. It stops at the first
// statement that fails.
func (w *write) addToTransaction(count int, parse func(int) *statement) error {
	if err := w.Node.Permit(w.ctx, w.needs...); err != nil {
		return err
	}
	earlier := w.txn.Writes()
	// results has the result of each statement, and ends[i] is the number of writes that the transaction has after
	// statement i.
	var results []writeResult
	var ends []int
	err := w.txn.Read(w.ctx, w.collection, func(reader *query.Reader) error {
		if reader.Settings(w.collection).GetCap() != nil {
			return code.OperationNotSupportedInTransaction.Errorf("a transaction cannot write to the capped collection %s", w.collection)
		}
		// Read may run this function again, so begin by discarding the writes of any earlier run.
		w.txn.ResetWritesTo(earlier)
		results, ends = nil, nil
		for i := 0; i < count && (i == 0 || len(results[i-1].Failures) == 0); i++ {
			r := &round{write: w}
			err := cmp.Or(w.ctx.Err(), r.begin(reader))
			if err == nil {
				err = r.stage(parse(i), i)
			}
			if e, own := errors.AsType[*code.Error](err); own && e.Code != code.WriteConflict && e.Code != code.TransactionTooLarge {
				r.Failures = []failure{{i, e}}
			} else if err != nil {
				return err
			}
			results, ends = append(results, r.writeResult), append(ends, w.txn.Writes().Len())
		}
		refusal, err := w.txn.Try(earlier.Len())
		if refusal == nil || err != nil {
			return err
		}
		if refusal.Index != nil {
			t, err := tableOf(reader, w.collection)
			if err != nil {
				return err
			}
			refusal.Err = duplicateKey(w.collection, t.specOf(refusal.Index), entryValues(t.specOf(refusal.Index), refusal.Entry, refusal.Document))
		}
		// Find the statement that made the refused write. It fails, and the results of later statements are dropped.
		i, _ := slices.BinarySearch(ends, refusal.Position+1)
		results = append(results[:i], writeResult{Failures: []failure{{i, code.Translate(refusal.Err)}}})
		return nil
	})
	for _, result := range results {
		w.total.add(result)
	}
	w.hasWriteErrors = len(w.total.Failures) > 0
	return err
}

// stage plans one statement, and adds its writes to the transaction.
func (r *round) stage(s *statement, index int) error {
	add := func(err error) error {
		for _, op := range r.operations {
			if err == nil && op.GetCheck() == nil {
				err = r.txn.Add(op)
			}
		}
		r.operations, r.items, r.Items = nil, nil, r.txn.Writes().Len()
		return err
	}
	if r.Items = r.txn.Writes().Len(); !s.many || !s.searches() {
		return add(r.planOne(s, index))
	}
	if err := s.applyHint(r.reader, s.hint); err != nil {
		return err
	}
	from := &source{selection: s.selection, reader: r.reader, txn: r.txn}
	// The source sees only the writes that were made before this statement, so it does not meet a document again after
	// the statement has changed it.
	from.own.writes = r.txn.Writes()
	r.txn.ResetWritesTo(from.own.writes)
	err := mql.Stream(from.next).Each(r.ctx, func(row *mql.Row) error {
		record, err := r.txn.Get(r.collection, row.Key)
		if record == nil {
			return err
		}
		return add(r.plan(s, index, record))
	})
	if err == nil && r.N == 0 && s.upsert {
		return add(r.plan(s, index, nil))
	}
	return err
}

// ownRows holds the documents that a source's transaction has written. The source merges them with the documents of the
// transaction's snapshot.
type ownRows struct {
	// writes is the transaction's writes when the source was first read.
	writes *txn.Writes
	// waiting has the matching records that have yet to be returned, in order. dropped is set if endBatch has discarded
	// them, so that waiting has to be filled again.
	waiting  []ownRow
	dropped  bool
	returned map[string]bool
}

type ownRow struct {
	*pb.Record
	rank []byte
}

// applyOwnWrites combines the page that a source has read from the snapshot with the transaction's own writes. It fills
// own.waiting with the matching records that the transaction has written, and removes from the page the records that
// have been replaced or have expired.
func (s *source) applyOwnWrites() error {
	if s.own.writes == nil {
		s.own.writes = s.txn.Writes()
	}
	written, err := s.txn.OwnRecords(s.collection, s.own.writes)
	if err != nil {
		return err
	}
	s.own.waiting, s.own.dropped = nil, false
	for _, record := range written {
		if s.own.returned[string(record.Key)] {
			continue
		}
		if matched, err := s.matches(records.Document(record)); err != nil {
			return err
		} else if matched {
			s.own.waiting = append(s.own.waiting, ownRow{record, s.rank(record)})
		}
	}
	slices.SortFunc(s.own.waiting, func(a, b ownRow) int { return cmp.Or(s.compareRanks(a.rank, b.rank), bytes.Compare(a.Key, b.Key)) })
	return s.txn.KeepVisible(s.collection, &s.page, s.own.writes)
}

// rank returns a sort key that gives a record's place in the order of the source's scan.
func (s *source) rank(record *pb.Record) []byte {
	if s.scan.Sort == "" && !s.ordered {
		return mongoid.ScanKey(record.Key)
	}
	// A document that has too many values to be sorted comes first.
	rank, _ := index.SortValue(&pb.StoredRecord{Document: true, Body: records.Document(record)}, strings.Split(cmp.Or(s.scan.Sort, "_id"), "."), s.scan.Reverse)
	return rank
}

func (s *source) compareRanks(a, b []byte) int {
	if s.scan.Reverse {
		a, b = b, a
	}
	return bytes.Compare(a, b)
}

// takeOwn removes and returns the next record that the transaction has written, if that record comes before the next
// record of the page. Otherwise it returns nil.
func (s *source) takeOwn() *pb.Record {
	if len(s.own.waiting) == 0 || len(s.page.Records) > 0 && s.compareRanks(s.own.waiting[0].rank, s.rank(s.page.Records[0])) > 0 {
		return nil
	}
	if s.own.returned == nil {
		s.own.returned = map[string]bool{}
	}
	record := s.own.waiting[0].Record
	s.own.waiting, s.own.returned[string(record.Key)] = s.own.waiting[1:], true
	return record
}
