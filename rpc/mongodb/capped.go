package mongodb

import (
	"context"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

// This file has the options of a capped collection, and the tailable cursor that follows such a collection. The
// oldest documents are evicted by the state machine (fsm/apply/cap.go), and not here.

// maxCappedSize is MongoDB's limit on the option size.
const maxCappedSize = 1 << 50

// capOfCreate reads the options capped, size and max. It returns nil for a collection that is not capped.
func (c *call) capOfCreate() *pb.Cap {
	capped, size, count := c.flag("capped"), c.number("size"), c.number("max")
	if !capped {
		return nil
	}
	if size.Type == 0 {
		c.fail(code.InvalidOptions.Errorf("a capped collection needs the option size"))
	}
	limits, err := resize(&pb.Cap{}, size, count)
	c.fail(err)
	return limits
}

// resizedCap applies the options cappedSize and cappedMax of collMod.
func (t *table) resizedCap(size, count bson.RawValue) (*pb.Cap, error) {
	if t.settings.GetCap() == nil {
		return nil, code.InvalidOptions.Errorf("%s is not capped", t.name)
	}
	return resize(t.settings.Cap, size, count)
}

// resize returns a copy of old with a new limit on bytes (size) and on documents (count). A missing value leaves its
// limit as it is. A count of 0 or less means no limit.
func resize(old *pb.Cap, size, count bson.RawValue) (*pb.Cap, error) {
	next := &pb.Cap{MaxBytes: old.MaxBytes, MaxRecords: old.MaxRecords}
	if size.Type != 0 {
		n, _, ok := document.Integer(size)
		if next.MaxBytes = uint64(n); !ok || n < 1 || n > maxCappedSize {
			return nil, code.BadValue.Errorf("the size of a capped collection is from 1 byte to 1 PiB")
		}
	}
	if count.Type != 0 {
		n, _, ok := document.Integer(count)
		if next.MaxRecords = uint64(max(n, 0)); !ok || n > math.MaxInt32 {
			return nil, code.BadValue.Errorf("the max of a capped collection is below 2^31")
		}
	}
	return next, nil
}

// describeCap returns the options that listCollections gives for a cap, which may be nil.
func describeCap(limits *pb.Cap) bson.Raw {
	doc := new(value.Doc)
	if limits != nil {
		doc.Add("capped", value.Bool(true)).Add("size", value.Int(int64(limits.MaxBytes)))
	}
	if limits.GetMaxRecords() > 0 {
		doc.Add("max", value.Int(int64(limits.MaxRecords)))
	}
	return doc.Raw()
}

// tail is a tailable cursor. It reads a capped collection in order of insertion, and stays open at its end.
type tail struct {
	*source
	project mql.Reshape
	awaits  bool
	// skip is how many documents are still to be skipped. limit is how many may be returned in all, or 0 for no
	// limit. returned is how many have been returned.
	skip, limit, returned int64
	// after is the created revision of the last record that the cursor has read, whether or not that matched.
	after uint64
	// evicted is query.Reader.EvictedThrough as of the cursor's last read. It can be above after, since eviction passes
	// over protected records.
	evicted uint64
}

func (c *call) tail(t *tail, size int64) (*value.Doc, error) {
	switch {
	case c.txn != nil:
		return nil, code.OperationNotSupportedInTransaction.Errorf("a tailable cursor cannot be opened in a transaction")
	case len(t.sort) > 1 || len(t.sort) == 1 && (t.sort[0].Path != nil || t.sort[0].Reverse):
		return nil, code.BadValue.Errorf("a tailable cursor can have no sort but {$natural: 1}")
	}
	return c.answer(&cursor{fill: t.fill, namespace: t.collection, need: access.Read(t.collection), memory: t.memory, endless: true}, size)
}

func (t *tail) fill(ctx context.Context, b *wire.Batch) (more bool, err error) {
	look := func() (found bool, err error) {
		for atEnd := false; !atEnd && b.Count == 0 && err == nil; {
			atEnd, err = t.addPage(ctx, b)
		}
		return b.Count > 0, err
	}
	found, err := look()
	if !found && err == nil && t.awaits && b.Await > 0 {
		err = t.node.Poll(ctx, t.collection, b.Await, look)
	}
	// As in MongoDB, a cursor on a collection that is missing or empty is closed.
	return t.id != 0 && (t.after > 0 || b.MaxCount == 0) && (t.limit == 0 || t.returned < t.limit), err
}

// addPage adds the next documents to a batch, up to a page of them. atEnd is set if it has read to the end of the
// collection, or if the batch is to have no documents.
func (t *tail) addPage(ctx context.Context, b *wire.Batch) (atEnd bool, _ error) {
	var docs []bson.Raw
	var id, after, evicted uint64
	var skip int64
	err := t.read(ctx, func(r *query.Reader) error {
		settings := r.Settings(t.collection)
		if docs, id, after, skip, atEnd = nil, settings.GetId(), t.after, t.skip, true; settings == nil {
			return nil
		}
		if settings.Cap == nil {
			return code.BadValue.Errorf("a tailable cursor needs a capped collection, and %s is not capped", t.collection)
		}
		var err error
		if evicted, err = r.EvictedThrough(t.collection); err != nil {
			return err
		} else if after > 0 && evicted > max(after, t.evicted) {
			return code.CappedPositionLost.Errorf("%s has evicted documents that this cursor had yet to read", t.collection)
		}
		if b.MaxCount == 0 {
			return nil
		}
		var failure error
		size := 0
		err = r.Walk(ctx, query.Range{Collection: t.collection, Index: index.Natural, From: index.NaturalValue(after + 1)}, func(key []byte, record *pb.StoredRecord) bool {
			doc := records.ToDocument(key, record.Body, record.Document)
			var matched bool
			if matched, failure = t.matches(doc); matched && skip > 0 {
				skip--
			} else if matched {
				docs = append(docs, doc)
			}
			after, size = record.CreatedRevision, size+len(doc)
			count := int64(len(docs))
			atEnd = size < pageBytes && count < b.MaxCount && (t.limit == 0 || t.returned+count < t.limit)
			return atEnd && failure == nil
		})
		if failure != nil {
			return failure
		}
		return err
	})
	if err != nil {
		return false, err
	}
	t.id, t.after, t.evicted, t.skip, t.returned = id, after, evicted, skip, t.returned+int64(len(docs))
	for _, doc := range docs {
		if doc, err = t.project(doc); err != nil {
			return false, err
		}
		b.Add(doc)
	}
	return atEnd, nil
}
