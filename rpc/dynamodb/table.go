package dynamodb

import (
	"fmt"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// table is one version of a table's definition, decoded and ready for use. A table that is in the cache is never
// modified.
type table struct {
	definition
	name    string
	version uint64
	key     dynamo.TableKey
	// keyNames has the names of the attributes of key.
	keyNames map[string]bool
	// indexed has every attribute that is in the key of an index.
	indexed []indexedAttribute
	// indexSources has the global indexes, and then the local ones.
	indexSources []*source
}

type indexedAttribute struct {
	dynamo.KeyAttribute
	index    string
	maxBytes int
}

func isTable(c *pb.Collection) bool { return c.GetSchema().GetDoor() == pb.Schema_DOOR_DYNAMODB }

func noSuchTable(name string) error {
	return notFound.with("Requested resource not found: Table: %s not found", name)
}

func noSuchIndex(name string) error {
	return notFound.with("Requested resource not found: Index: %.255s not found", name)
}

// loadTable decodes a table without the cache, so the caller may modify it.
func loadTable(r *query.Reader, name string) (*table, error) {
	c := r.Settings(name)
	if !isTable(c) {
		return nil, noSuchTable(name)
	}
	return decodeTable(c)
}

func decodeTable(c *pb.Collection) (*table, error) {
	t := &table{name: c.Name, version: c.Schema.Version, keyNames: map[string]bool{}}
	if err := json.Unmarshal(c.Schema.Definition, &t.definition, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("the definition of the table %s is not one that this release knows: %w", c.Name, err)
	}
	t.fillStreamBounds(c.Schema.Revision)
	t.key = t.attributesOf(t.KeySchema)
	for _, a := range t.key {
		t.keyNames[a.Name] = true
	}
	for i, x := range t.indexes() {
		s := t.newIndexSource(x)
		s.global, t.indexSources = i < len(t.GlobalSecondaryIndexes), append(t.indexSources, s)
		for position, a := range s.key {
			t.indexed = append(t.indexed, indexedAttribute{a, x.IndexName, s.maxKeyBytes(position)})
		}
	}
	return t, nil
}

// tableCache holds decoded tables, so that a definition is not decoded for each request. The request's view of
// the state says which version is current.
type tableCache struct {
	mu     sync.RWMutex
	byName map[string]*table
}

// last returns the cached version of a table, which may be out of date, or nil.
func (c *tableCache) last(name string) *table {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byName[name]
}

// at returns a table as it is in r's view. It decodes and caches the table unless that version is cached already.
func (c *tableCache) at(r *query.Reader, name string) (*table, error) {
	if t := c.last(name); t != nil && t.version == r.Settings(name).GetSchema().GetVersion() {
		return t, nil
	}
	t, err := loadTable(r, name)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byName == nil || len(c.byName) > limit.Collections { // Only entries for deleted tables can make the cache this large.
		c.byName = map[string]*table{}
	}
	c.byName[name] = t
	return t, nil
}

var errKeyMismatch = dynamo.Invalid("The provided key element does not match the schema")

// matchesKey reports whether key has the attributes of the table's key, with their types, and no others.
func (t *table) matchesKey(key dynamo.Item) bool {
	return key.Len() == len(t.key) && !slices.ContainsFunc(t.key, func(a dynamo.KeyAttribute) bool { return key.Get(a.Name).Type() != a.Type })
}

// recordKey converts the parameter Key, which must have the key's attributes and no others, into a record's key.
func (t *table) recordKey(key dynamo.Item) ([]byte, error) {
	if !t.matchesKey(key) {
		return nil, errKeyMismatch
	}
	return t.key.Record(key)
}

// get returns a live record and its item, or nil for both.
func (t *table) get(r *query.Reader, key []byte) (*pb.Record, dynamo.Item, error) {
	record, err := r.Get(t.name, key)
	if errcode.Is(err, errcode.NotFound) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	item := t.key.ItemIn(key, record.Body, record.Document)
	if item == nil {
		return nil, nil, dynamo.Invalid("%s was written through another door and is no item, since it lacks the attributes of its key; replace or delete it",
			errcode.Name(t.name, key))
	}
	return record, item, nil
}

// checkItem refuses an item that cannot be stored in place of old, which may be nil.
func (t *table) checkItem(r *query.Reader, item, old dynamo.Item) error {
	for _, a := range t.indexed {
		// An item that was stored before its index was created may keep a value that the index cannot list.
		if v := item.Get(a.Name); v.Exists() && !v.Equal(old.Get(a.Name)) {
			if err := a.Check(v, a.maxBytes); err != nil && storedIndex(r, t.name, a.index) != nil {
				return err
			}
		}
	}
	return item.Check()
}

// checkNames refuses an item with an overlong attribute name, unless it replaces one that has such a name too.
// Release 1.0.0 and the other doors can store such items, which must stay writable.
func checkNames(item, old dynamo.Item) error {
	if item.HasOverlongName() && !old.HasOverlongName() {
		return invalidParameter("an attribute's name is longer than the limit of %d bytes", dynamo.LongestName)
	}
	return nil
}

// storedIndex returns a table's index as the state machine has it, or nil if it has been dropped through another door.
// Only this door's indexes have Types, so an index of the same name from another door does not count.
func storedIndex(r *query.Reader, table, name string) *pb.Index {
	for _, x := range r.Settings(table).GetIndexes() {
		if x.Definition.Name == name && len(x.Definition.Types) > 0 {
			return x
		}
	}
	return nil
}
