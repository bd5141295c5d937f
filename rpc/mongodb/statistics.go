package mongodb

import (
	"cmp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// This file has the commands and stages that give the sizes of databases, collections and indexes.

// maxMeasuredIndexes is the most indexes that one dbStats measures. If the database has more, the reply leaves out
// indexSize and totalSize. Measuring one index reads a bounded number of its entries.
const maxMeasuredIndexes = 128

// totals is the size of a group of collections. records counts the live records. stored and bytes also cover those
// that are due and not yet swept. bytes is the length of the keys and bodies, before compression.
type totals struct{ collections, indexes, records, stored, bytes uint64 }

func (sum *totals) add(c *call, r *query.Reader, t *table) error {
	if t.settings == nil {
		return nil
	}
	summary, err := r.Collection(c.ctx, t.name)
	sum.collections, sum.indexes, sum.bytes = sum.collections+1, sum.indexes+uint64(len(t.indexes())), sum.bytes+summary.Bytes
	sum.records, sum.stored = sum.records+summary.Records, sum.stored+summary.Records+summary.Backlog
	return err
}

func (sum *totals) meanSize() bson.RawValue { return long(sum.bytes / max(sum.stored, 1)) }

// indexSizes returns the size of each of a collection's indexes in units of scale, and their total in bytes. The index
// of _id has no size, since it is not stored.
func (c *call) indexSizes(r *query.Reader, t *table, scale uint64) (sizes *value.Doc, total uint64, err error) {
	if sizes = new(value.Doc); t.settings == nil {
		return sizes, 0, nil
	}
	for _, x := range t.indexes() {
		var size query.IndexSize
		if x.name != idIndex.name {
			if size, err = r.IndexSize(c.ctx, t.name, x.name); err != nil {
				return nil, 0, err
			}
		}
		sizes.Add(x.name, long(size.Bytes/scale))
		total += size.Bytes
	}
	return sizes, total, nil
}

func (a *arguments) scale() uint64 { return uint64(max(a.count("scale"), 1)) }

func dbStats(c *call) (reply *value.Doc, _ error) {
	scale := c.scale()
	c.ignore("freeStorage")
	if err := c.done(); err != nil {
		return nil, err
	}
	err := c.read(access.Need{}, func(r *query.Reader) error {
		var e totals
		tables, err := c.tables(r, c.db)
		for i := 0; i < len(tables) && err == nil; i++ {
			err = e.add(c, r, tables[i])
		}
		reply = value.With("db", value.Text(c.db)).Add("collections", long(e.collections)).Add("views", long(0)).Add("objects", long(e.records)).
			Add("avgObjSize", e.meanSize()).Add("dataSize", long(e.bytes/scale)).Add("storageSize", long(e.bytes/scale)).
			Add("indexes", long(e.indexes)).Add("scaleFactor", long(scale))
		// Each collection has one index of _id, which is not stored and so is not measured.
		if err != nil || e.indexes-e.collections > maxMeasuredIndexes {
			return err
		}
		var indexBytes uint64
		for _, t := range tables {
			_, size, err := c.indexSizes(r, t, scale)
			if err != nil {
				return err
			}
			indexBytes += size
		}
		reply.Add("indexSize", long(indexBytes/scale)).Add("totalSize", long((e.bytes+indexBytes)/scale))
		return nil
	})
	return reply, err
}

// readTotals reads the size of one collection, and passes it to use within the same read.
func (c *call) readTotals(name string, use func(*query.Reader, *table, totals) error) error {
	return c.read(access.Read(name), func(r *query.Reader) error {
		var e totals
		t, err := tableOf(r, name)
		if err == nil {
			err = e.add(c, r, t)
		}
		if err != nil {
			return err
		}
		return use(r, t, e)
	})
}

// storageStats returns the fields that the command collStats and the stage $collStats share.
func (c *call) storageStats(r *query.Reader, t *table, e totals, scale uint64) (*value.Doc, error) {
	sizes, indexBytes, err := c.indexSizes(r, t, scale)
	if err != nil {
		return nil, err
	}
	stats, limits := value.With("count", long(e.records)).Add("size", long(e.bytes/scale)), t.settings.GetCap()
	if e.records > 0 {
		stats.Add("avgObjSize", e.meanSize())
	}
	stats.Add("storageSize", long(e.bytes/scale)).Add("nindexes", long(e.indexes)).Add("indexSizes", sizes.Value()).
		Add("totalIndexSize", long(indexBytes/scale)).Add("totalSize", long((e.bytes+indexBytes)/scale)).
		Add("scaleFactor", long(scale)).Add("capped", value.Bool(limits != nil))
	if limits != nil {
		stats.Add("max", long(limits.MaxRecords)).Add("maxSize", long(limits.MaxBytes/scale))
	}
	return stats, nil
}

func collStats(c *call) (*value.Doc, error) {
	scale := c.scale()
	name, err := c.collection()
	if err != nil {
		return nil, err
	}
	var stats *value.Doc
	if err := c.readTotals(name, func(r *query.Reader, t *table, e totals) (err error) {
		stats, err = c.storageStats(r, t, e, scale)
		return err
	}); err != nil {
		return nil, err
	}
	return value.With("ns", value.Text(name)).Extend(stats.Raw()), nil
}

func dataSize(c *call) (reply *value.Doc, _ error) {
	c.ignore("estimate")
	c.refuse("keyPattern", "min", "max")
	namespace, _ := c.subject.StringValueOK()
	db, collection := splitName(namespace)
	if !isDatabaseName(db) {
		c.fail(code.InvalidNamespace.Errorf("dataSize takes the full name of a collection, as db.collection"))
	}
	name, err := c.qualify(db, collection)
	if err := cmp.Or(c.done(), err); err != nil {
		return nil, err
	}
	started := time.Now()
	err = c.readTotals(name, func(_ *query.Reader, _ *table, e totals) error {
		reply = value.With("size", long(e.bytes)).Add("numObjects", long(e.records)).Add("millis", value.Long(time.Since(started).Milliseconds()))
		return nil
	})
	return reply, err
}

// collStatsStage returns the one document of $collStats.
func (c *call) collStatsStage(name string, spec *arguments) ([]bson.Raw, error) {
	// Lapse does not time or count the operations of each collection. Metrics exporters always ask for these two
	// options, and accept a reply that lacks them.
	spec.ignore("latencyStats", "queryExecStats")
	storage, counts := spec.object("storageStats"), spec.object("count") != nil
	options := newArguments("$collStats.storageStats", storage)
	scale := options.scale()
	if err := cmp.Or(spec.done(), options.done()); err != nil {
		return nil, err
	}
	var doc *value.Doc
	if err := c.readTotals(name, func(r *query.Reader, t *table, e totals) error {
		doc = value.With("ns", value.Text(name)).Add("host", value.Text(c.Node.Name())).Add("localTime", value.Date(int64(r.Now())))
		if storage != nil {
			stats, err := c.storageStats(r, t, e, scale)
			if err != nil {
				return err
			}
			doc.Add("storageStats", stats.Value())
		}
		if counts {
			doc.Add("count", long(e.records))
		}
		return t.mustExist()
	}); err != nil {
		return nil, err
	}
	return []bson.Raw{doc.Raw()}, nil
}

// indexStatsStage returns the documents of $indexStats. They lack the field "accesses", since Lapse does not count
// the uses of an index.
func (c *call) indexStatsStage(name string, spec *arguments) (docs []bson.Raw, _ error) {
	if err := spec.done(); err != nil {
		return nil, err
	}
	t, err := c.inspect(name)
	if err != nil || t.settings == nil {
		return nil, err
	}
	for _, x := range t.indexes() {
		doc := value.With("name", value.Text(x.name)).Add("key", value.Object(x.key)).Add("host", value.Text(c.Node.Name())).Add("spec", value.Object(x.describe()))
		if slices.ContainsFunc(t.settings.Indexes, func(stored *pb.Index) bool {
			return stored.Definition.Name == x.name && stored.State != pb.Index_STATE_READY
		}) {
			doc.Add("building", value.Bool(true))
		}
		docs = append(docs, doc.Raw())
	}
	return docs, nil
}
