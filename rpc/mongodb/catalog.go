package mongodb

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// splitName splits the name of a Lapse collection into MongoDB's database and collection. The database is empty if
// the name is not of the form db.collection, in which case drivers cannot name the collection.
func splitName(name string) (db, collection string) {
	if db, collection, _ = strings.Cut(name, "."); collection == "" {
		return "", ""
	}
	return db, collection
}

// tables returns the collections that the caller may read in the database named of, or in all databases if of is
// empty.
func (c *call) tables(r *query.Reader, of string) (tables []*table, _ error) {
	for _, settings := range r.Catalog() {
		if db, _ := splitName(settings.Name); db == "" || db != cmp.Or(of, db) || c.Node.Permit(c.ctx, access.Read(settings.Name)) != nil {
			continue
		}
		t, err := newTable(settings.Name, settings)
		if err != nil {
			return nil, err
		}
		tables = append(tables, t)
	}
	return tables, nil
}

// listFilter finishes reading the arguments of a list command, and returns its filter.
func (c *call) listFilter() (*mql.Filter, error) {
	c.ignore("authorizedCollections", "authorizedDatabases")
	f, err := c.parser().Filter(c.object("filter"))
	return f, cmp.Or(c.done(), err)
}

func listCollections(c *call) (*value.Doc, error) {
	brief, size := c.flag("nameOnly"), c.batchSize()
	f, err := c.listFilter()
	if err != nil {
		return nil, err
	}
	var tables []*table
	if err := c.read(access.Need{}, func(r *query.Reader) (err error) {
		tables, err = c.tables(r, c.db)
		return err
	}); err != nil {
		return nil, err
	}
	var rows []*mql.Row
	for _, t := range tables {
		_, name := splitName(t.name)
		uuid := sha256.Sum256(fmt.Append(nil, c.Node.ClusterID(), t.settings.Id))
		doc := value.With("name", value.Text(name)).Add("type", value.Text("collection"))
		// With nameOnly the row has only these two fields, but the filter still sees the full description.
		row := &mql.Row{Doc: doc.Raw()}
		doc.Add("options", value.Object(new(value.Doc).Extend(describeCap(t.settings.Cap)).Extend(t.Options.describe()).Raw())).
			Add("info", value.With("readOnly", value.Bool(refuseDynamoDBTable(t.settings) != nil)).Add("uuid", value.Binary(bson.TypeBinaryUUID, uuid[:16])).Value()).
			Add("idIndex", value.Object(idIndex.describe()))
		if !brief {
			row.Doc = doc.Raw()
		}
		if matched, err := f.Match(doc.Raw()); err != nil {
			return nil, err
		} else if matched {
			rows = append(rows, row)
		}
	}
	return c.answerWith(c.db+".$cmd.listCollections", rows, size)
}

// databaseTotals adds up the collections that the caller may read, by database.
func (c *call) databaseTotals() (byDatabase map[string]totals, _ error) {
	err := c.read(access.Need{}, func(r *query.Reader) error {
		byDatabase = map[string]totals{}
		tables, err := c.tables(r, "")
		for i := 0; i < len(tables) && err == nil; i++ {
			db, _ := splitName(tables[i].name)
			e := byDatabase[db]
			err = e.add(c, r, tables[i])
			byDatabase[db] = e
		}
		return err
	})
	return byDatabase, err
}

func listDatabases(c *call) (*value.Doc, error) {
	brief := c.flag("nameOnly")
	f, err := c.listFilter()
	if err != nil {
		return nil, err
	}
	byDatabase, err := c.databaseTotals()
	var databases value.List
	var total uint64
	for _, name := range slices.Sorted(maps.Keys(byDatabase)) {
		doc := value.With("name", value.Text(name))
		if !brief {
			doc.Add("sizeOnDisk", long(byDatabase[name].bytes)).Add("empty", value.Bool(byDatabase[name].records == 0))
		}
		if matched, err := f.Match(doc.Raw()); err != nil {
			return nil, err
		} else if matched {
			databases.Add(doc.Value())
			total += byDatabase[name].bytes
		}
	}
	return value.With("databases", databases.Value()).Add("totalSize", long(total)), err
}
