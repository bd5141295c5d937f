package mongodb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/mongoid"
)

const (
	pageRecords = 1000
	// getBytes is the total size of documents beyond which Get returns migrate.ErrTooLarge.
	getBytes = 4 * migrate.PageBytes
)

// keyOf returns the migrate.Key of an _id, whose Raw is the document {_id: …}, and the key of its record in Lapse. If
// Lapse cannot store the _id, it returns an error, and the migrate.Key is still valid.
func keyOf(id bson.RawValue) (_ migrate.Key, recordKey []byte, err error) {
	raw := bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, "_id", bsoncore.Value{Type: bsoncore.Type(id.Type), Data: id.Value}))
	if err = document.Validate(raw); err == nil {
		recordKey, err = mongoid.Key(id)
	}
	if err == nil && len(recordKey) > limit.Key {
		err = fmt.Errorf("its _id has %d bytes, and the limit is %d", len(recordKey), limit.Key)
	}
	if err != nil {
		return migrate.Key{ID: unstorable + strconv.QuoteToASCII(id.String()), Raw: raw}, nil, err
	}
	return migrate.Key{ID: strconv.Quote(string(recordKey)), Raw: raw}, recordKey, nil
}

// unstorable is the prefix of the ID of a key that Lapse cannot store.
const unstorable = "_id "

func idsOf(keys []migrate.Key) (ids bson.A) {
	for _, key := range keys {
		ids = append(ids, bson.Raw(key.Raw).Lookup("_id"))
	}
	return ids
}

func byIDs(ids bson.A) bson.D { return bson.D{{Key: "_id", Value: bson.D{{Key: "$in", Value: ids}}}} }

// recordOf copies a document out of the driver's buffer. Native is the key of its record in Lapse.
func recordOf(doc bson.Raw) (migrate.Record, error) {
	id := doc.Lookup("_id")
	if id.Type == 0 {
		return migrate.Record{}, errors.New("a document has no _id, so it cannot be migrated")
	}
	key, recordKey, err := keyOf(id)
	if err == nil && len(doc) > limit.Body {
		err = fmt.Errorf("it has %d bytes, and the limit is %d MiB", len(doc), limit.Body>>20)
	}
	if err == nil {
		err = document.Validate(doc)
	}
	if err != nil {
		return migrate.Record{Key: key, Problem: err.Error()}, nil //nolint:nilerr // The problem is the record's, and the read goes on.
	}
	return migrate.Record{Key: key, Body: bytes.Clone(doc), Native: recordKey}, nil
}

// reader reads a collection of the source or of the target.
type reader struct {
	database   database
	collection *mongo.Collection
}

func (d database) reader(name string) reader { return reader{d, d.Collection(name)} }

// find gives visit the documents that match, in pages.
func (r reader) find(ctx context.Context, filter bson.D, o *options.FindOptionsBuilder, visit func([]migrate.Record) error) error {
	cursor, err := r.collection.Find(ctx, filter, o.SetBatchSize(pageRecords))
	if err != nil {
		return r.database.explain(err)
	}
	defer closeWithTimeout(cursor.Close)
	var page []migrate.Record
	for size := 0; cursor.Next(ctx); {
		record, err := recordOf(cursor.Current)
		if err != nil {
			return err
		}
		if page, size = append(page, record), size+len(cursor.Current); len(page) == pageRecords || size >= migrate.PageBytes {
			if err := visit(page); err != nil {
				return err
			}
			page, size = nil, 0
		}
	}
	if err := cursor.Err(); err != nil || page == nil {
		return r.database.explain(err)
	}
	return visit(page)
}

func (r reader) Scan(ctx context.Context, visit func([]migrate.Record) error) error {
	return r.find(ctx, bson.D{}, options.Find(), visit)
}

func (r reader) Get(ctx context.Context, keys []migrate.Key) (records []migrate.Record, _ error) {
	if err := checkKeyBytes(keys); err != nil {
		return nil, err
	}
	size := 0
	err := r.find(ctx, byIDs(idsOf(keys)), options.Find(), func(page []migrate.Record) error {
		for _, record := range page {
			size += len(record.Body)
		}
		if records = append(records, page...); size > getBytes {
			return migrate.ErrTooLarge
		}
		return nil
	})
	return records, err
}

// checkKeyBytes returns migrate.ErrTooLarge if a filter on several keys would take more than half of the limit on
// a filter's size.
func checkKeyBytes(keys []migrate.Key) error {
	size := 0
	for _, key := range keys {
		size += len(key.Raw)
	}
	if len(keys) > 1 && size > limit.Filter/2 {
		return migrate.ErrTooLarge
	}
	return nil
}

type sourceCollection struct {
	reader
	poll   time.Duration
	capped bool
}

// ScanFrom reads in the order of _id, and its cursor is the last key. A capped collection is read in the order of
// insertion instead, always from the start, and gives no cursor.
func (c *sourceCollection) ScanFrom(ctx context.Context, cursor []byte, visit func([]migrate.Record, []byte) error) error {
	if c.capped {
		// The order of insertion has to be kept, and no filter can resume a scan in that order.
		return c.find(ctx, bson.D{}, options.Find().SetSort(bson.D{{Key: "$natural", Value: 1}}), func(page []migrate.Record) error { return visit(page, nil) })
	}
	filter := bson.D{}
	if cursor != nil {
		last, err := bson.Raw(cursor).LookupErr("_id")
		if err != nil {
			return fmt.Errorf("the checkpoint's cursor is damaged: %w", err)
		}
		// A plain $gt matches only values of the same type. In $expr it compares across types, as the sort does.
		filter = bson.D{{Key: "$expr", Value: bson.D{{Key: "$gt", Value: bson.A{"$_id", bson.D{{Key: "$literal", Value: last}}}}}}}
	}
	return c.find(ctx, filter, options.Find().SetSort(bson.D{{Key: "_id", Value: 1}}), func(page []migrate.Record) error {
		return visit(page, page[len(page)-1].Key.Raw)
	})
}
