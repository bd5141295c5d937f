// Package keyspace shows a member's state as Redis's databases of keys, and turns what commands do to those keys
// into one write. Database N is the collection redis.N, and a key is a record.
//
// A Keyspace lasts for one read of the state. Commands change its entries in memory, and later commands see those
// changes. Keyspace.Command then returns the write, with a condition on every record that was read. If the write
// applies, all the commands have happened at that instant, in their order. Nothing here removes a key at its
// deadline: a record that a read does not return is gone.
//
// Start with Keyspace.Get and entry.go, and then write.go.
//
// It is internal to the server and not for import: it may change in any release.
package keyspace

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/ttl"
)

const (
	// Databases is how many databases there are.
	Databases = 16
	// CollectionPrefix is the prefix of the names of the door's collections.
	CollectionPrefix = "redis."
	// entryBytes is about the memory of an Entry and its operation, without the key and the value.
	entryBytes = 512
	// ElementBytes is about the memory of one element of a decoded value, beyond its text.
	ElementBytes = 128
)

// Database is the number of a database.
type Database int

var collections = func() (names [Databases]string) {
	for db := range names {
		names[db] = CollectionPrefix + strconv.Itoa(db)
	}
	return names
}()

// Collection returns the name of the database's collection.
func (db Database) Collection() string { return collections[db] }

// DatabaseOf returns the Redis database that is stored in a collection, and reports whether there is one.
func DatabaseOf(collection string) (Database, bool) {
	db, err := strconv.Atoi(strings.TrimPrefix(collection, CollectionPrefix))
	return Database(db), err == nil && db >= 0 && db < Databases && collections[db] == collection
}

// Key names a key.
type Key struct {
	Database Database
	Name     string
}

// String returns the name of the key's record, for a message.
func (key Key) String() string { return errcode.Name(key.Database.Collection(), []byte(key.Name)) }

// Keyspace is the keys as one read of the state shows them, with the changes that commands have made since. Its
// methods return no errors. After the first failure they treat every key as absent, and Err reports that failure.
type Keyspace struct {
	reader  *query.Reader
	entries map[Key]*Entry
	err     error
	changes
	// unitTime is how long the current unit had computed as of pacedAt, which is the time of the last call of Pace.
	unitTime time.Duration
	pacedAt  time.Time
}

// New returns a Keyspace that shows the state as reader sees it.
func New(reader *query.Reader) *Keyspace {
	return &Keyspace{reader: reader, entries: map[Key]*Entry{}, pacedAt: time.Now()}
}

// Err returns the first failure: of a read, or of a change that is beyond a limit. The Keyspace must then be discarded.
func (k *Keyspace) Err() error { return k.err }

// Fail records a failure, unless err is nil or there has been one.
func (k *Keyspace) Fail(err error) { k.err = cmp.Or(k.err, err) }

// Now returns the time by which the read decides what is due.
func (k *Keyspace) Now() ttl.Time { return k.reader.Now() }

// Reserve counts memory that the caller keeps for as long as the Keyspace is in use.
func (k *Keyspace) Reserve(bytes int) { k.Fail(k.reader.ChargeMemory(bytes / admission.Copies)) }

// A unit that computes for longer than maxUnitTime is stopped, since other clients may be waiting for its keys. The
// time between two calls of Pace counts for no more than longestCounted, so that a stall of the whole member does
// not cause a unit to be stopped.
const maxUnitTime, longestCounted = time.Second, 50 * time.Millisecond

var errTooLong = errcode.New(errcode.Invalid, "a command, a transaction or a script may compute for up to %v, so this one was stopped; split it", maxUnitTime)

// Pace is called at intervals during a unit's work. It may wait so that other requests get a processor.
func (k *Keyspace) Pace() {
	if k.unitTime += min(time.Since(k.pacedAt), longestCounted); k.unitTime > maxUnitTime {
		k.Fail(errTooLong)
	}
	k.Fail(k.reader.Pace())
	k.pacedAt = time.Now()
}

// Get returns the entry of a key, which need not exist.
func (k *Keyspace) Get(key Key) *Entry {
	e, known := k.entry(key)
	if known || k.err != nil {
		return e
	}
	record, err := k.reader.Get(key.Database.Collection(), []byte(key.Name))
	if !errcode.Is(err, errcode.NotFound) {
		k.Fail(err)
	}
	e.load(record)
	return e
}

// MayHaveEndedChildren reports whether a command has changed a key that has children. The Keyspace goes on showing
// those even if the change has ended them, so no later unit may use it.
func (k *Keyspace) MayHaveEndedChildren() bool { return k.changedParent }

// Overwrite returns the entry of a key without reading it, so that the write needs no condition. The caller must call
// Entry.Replace before anything else.
func (k *Keyspace) Overwrite(key Key) *Entry {
	if c := k.settings(key.Database); !mergesWrites(c) || len(c.GetParentCollections())+len(c.GetChildCollections()) > 0 {
		return k.Get(key) // The new deadline, or whether a later command may rename the key, may depend on the old record.
	}
	e, _ := k.entry(key)
	return e
}

func (k *Keyspace) entry(key Key) (e *Entry, known bool) {
	if e, known = k.entries[key]; !known {
		e = &Entry{keyspace: k, key: key, ownDeadline: ttl.Never, ancestorDeadline: ttl.Never, deadline: ttl.Never, createdAt: k.Now()}
		k.entries[key] = e
		k.Reserve(len(key.Name) + entryBytes)
	}
	return e, known
}

func (k *Keyspace) settings(db Database) *pb.Collection { return k.reader.Settings(db.Collection()) }
