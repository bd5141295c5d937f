package migrate

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/pb"
)

// Source is a database of another system. It is safe for concurrent use.
type Source interface {
	// String returns the source's address, without credentials.
	String() string
	// Name returns the name of the database or the table.
	Name() string
	// IsLapse reports whether the source is a door of Lapse. It returns false if the source does not say.
	IsLapse(ctx context.Context) bool
	// Definitions describes the source's collections, in order of name.
	Definitions(ctx context.Context) ([]Definition, error)
	// Collection returns the collection that a Definition describes, without making a request.
	Collection(Definition) (Collection, error)
	// Target returns a client of the door of Lapse that speaks this source's protocol. into is the name of the
	// database or the table in Lapse.
	Target(door Door, into string) (Target, error)
	Close()
}

// FixedSource is a Source whose collections are never created or dropped, such as Redis with its numbered databases.
// Its Definitions may leave out those that are empty.
type FixedSource interface {
	Source
	// Definition describes a collection that an earlier call of Definitions has listed, perhaps in an earlier run.
	Definition(ctx context.Context, name string) (Definition, error)
}

// Door says how to reach a door of Lapse. TLS is nil and Token empty for a cluster without security.
type Door struct {
	Address, Token string
	TLS            *tls.Config
}

// Definition describes a collection.
type Definition struct {
	Name string `json:"name"`
	// ID changes when the collection is dropped and created again.
	ID string `json:"id"`
	// Parts starts with the collection itself, without indexes or settings. Each further part is an index or a
	// setting that can be left out.
	Parts []Part `json:"parts"`
}

// Part is one piece of a Definition.
type Part struct {
	// Name is shown to the user, such as "index seen_1". It is unique within the Definition.
	Name string `json:"name"`
	// Spec is the part's definition, in a form that the source's package chooses. Equal parts have equal Specs.
	Spec string `json:"spec"`
	// Unsupported, if not empty, says why the part cannot be migrated.
	Unsupported string `json:"unsupported,omitempty"`
	// Incidental marks a setting that has no effect on the records, and so may change during a migration.
	Incidental bool `json:"incidental,omitempty"`
}

// Key identifies a record in both the source and the target.
type Key struct {
	// ID is printable text. Two keys have the same ID if the source treats them as equal.
	ID string `json:"id"`
	// Raw is the key in the source's own form.
	Raw []byte `json:"raw"`
}

// Record is a document, an item, or a key of Redis with its value.
type Record struct {
	Key Key
	// Body is the document that Lapse would store. It may be nil if Problem is set.
	Body bson.Raw
	// Size is about the size of the stored value. It is set in place of Body by a source whose values are not documents.
	Size int
	// Deadline is the record's own deadline by this machine's clock, or zero if it has none.
	Deadline time.Time
	// Problem, if not empty, says why Lapse cannot store the record.
	Problem string
	// Native is for the use of the source's package.
	Native any
}

// DeadlineTolerance is how far apart the Deadlines of two records may be, and still count as the same. Each has been
// converted from the clock of another machine.
const DeadlineTolerance = time.Second

// PageBytes is the total size of bodies at which a page of records ends.
const PageBytes = 4 << 20

// Reader reads a collection of the source or the target. Each read sees all the writes that finished before it.
type Reader interface {
	// Scan gives visit every record, a page at a time and in any order.
	Scan(ctx context.Context, visit func([]Record) error) error
	// Get returns the records that exist among up to BatchKeys distinct keys, in any order. For several keys it
	// may fail with ErrTooLarge.
	Get(ctx context.Context, keys []Key) ([]Record, error)
}

// BatchKeys is the most keys in a call of Get.
const BatchKeys = 100

// Collection is a collection of the source.
type Collection interface {
	Reader
	// ScanFrom is a Scan that can be resumed. With each page it gives the cursor at which a later call can resume. A
	// nil cursor means the start.
	ScanFrom(ctx context.Context, cursor []byte, visit func(page []Record, cursor []byte) error) error
	// Model says how Lapse treats the records, once it has created the given parts of the collection.
	Model(parts []Part) (Model, error)
	// CheckStream returns an error if the collection's changes cannot be followed.
	CheckStream(ctx context.Context) error
	// Position returns the current position in the change stream. Following from it yields every change made after the
	// call.
	Position(ctx context.Context) (json.RawMessage, error)
	// Follow opens the change stream at a position.
	Follow(ctx context.Context, position json.RawMessage) (Stream, error)
}

// Model is what Lapse does with the records of one collection.
type Model struct {
	// Rules are the expiry rules that the collection's TTL settings become in Lapse.
	Rules []*pb.Rule
	// Check returns an error for a record that the collection's indexes cannot hold.
	Check func(Record) error
	// Equal reports whether two records of one key are the same to a client. Deadlines that are written beside the
	// body may differ by up to tolerance.
	Equal func(a, b Record, tolerance time.Duration) bool
	// OwnDeadlines is set if each record is written with its own deadline, or explicitly without one. The target's
	// collection may then have a default TTL, which has no effect on them, and a maximum TTL.
	OwnDeadlines bool
}

// EqualBodies returns a Model.Equal that compares the records' bodies.
func EqualBodies(equal func(a, b bson.Raw) bool) func(a, b Record, _ time.Duration) bool {
	return func(a, b Record, _ time.Duration) bool { return equal(a.Body, b.Body) }
}

// Stream is an open change stream. It must not be used after an error.
type Stream interface {
	// Next returns the next changes. If there are none, it returns an empty batch after a short wait. draining is
	// set once the migration has been told to stop, and Next then uses a stricter test before it sets
	// Changes.Current. It fails with ErrStale if changes have been lost or the stream has ended.
	Next(ctx context.Context, draining bool) (Changes, error)
	Close()
}

// Changes is a batch from a Stream.
type Changes struct {
	// Keys are those of the changed records, and may repeat.
	Keys []Key
	// Position is the stream's position after these changes.
	Position json.RawMessage
	// Time is how far the stream has been read, by the source's clock. It is zero if there are no Keys.
	Time time.Time
	// Current is set if the stream has caught up: it has returned every change that was made before the call of Next.
	Current bool
	// Gap, if not empty, says why some changes may be missing from the stream. The whole collection is then compared
	// and corrected (see reconcile). The stream has every change that is made after Next has returned.
	Gap string
}

// Target is a door of Lapse. Its methods take the source's names for collections.
type Target interface {
	// ClusterID returns the id of the cluster that the door belongs to, or "" if the server does not give one.
	ClusterID(ctx context.Context) (string, error)
	// LapseName returns the name that a collection has in Lapse.
	LapseName(name string) string
	// Describe returns a collection's definition, or nil if it does not exist.
	Describe(ctx context.Context, name string) (*Definition, error)
	// Create creates a collection and its parts, and can be repeated. If Lapse does not accept them, the error is a
	// Refusal.
	Create(ctx context.Context, d Definition) error
	// CanAdd reports whether Create can add a part to a collection that already exists without it.
	CanAdd(Part) bool
	// Drop removes a collection, if it exists.
	Drop(ctx context.Context, name string) error
	// Collection returns a collection, without making a request.
	Collection(Definition) (Writer, error)
	Close()
}

// Writer is a collection of the target.
type Writer interface {
	Reader
	// Put creates or replaces records. It returns the refusals by the ID of the key, and writes the other records.
	Put(ctx context.Context, records []Record) (map[string]Refusal, error)
	// Delete removes those of the records that exist.
	Delete(ctx context.Context, keys []Key) error
}

// Refusal is the target's reason for not accepting a record or a definition.
type Refusal struct {
	Reason string
	// Duplicate is set if another record has the same value in a unique index.
	Duplicate bool
}

func (r Refusal) Error() string { return r.Reason }

// The kinds of error, for errors.Is.
var (
	// ErrUnavailable is a transient failure, such as a broken connection or throttling.
	ErrUnavailable = errors.New("unavailable")
	// ErrTooLarge asks the caller of Get for fewer keys at a time.
	ErrTooLarge = errors.New("the records are too large to read together")
	// ErrStale means that a collection's copy can no longer be brought up to date.
	ErrStale = errors.New("the copy cannot be brought up to date")
	// ErrOccupied means that the target has data or rules that the migration did not put there.
	ErrOccupied = errors.New("the target is in use")
	// ErrRefused means that Lapse cannot hold all that the source has.
	ErrRefused = errors.New("some of the source cannot be migrated")
	// ErrDifferent means that the comparison has found a difference.
	ErrDifferent = errors.New("the source and the target differ")
	// ErrInterrupted means that the migration was told to stop before it could finish.
	ErrInterrupted = errors.New("the migration was interrupted")
)

// Explain prefixes an error with side, which says whether it came from the source or the target. It wraps a
// transient error in ErrUnavailable. It returns nil for nil.
func Explain(side string, err error, isTransient func(error) bool) error {
	switch {
	case err == nil:
		return nil
	case isTransient(err):
		return fmt.Errorf("%s is %w: %w", side, ErrUnavailable, err)
	}
	return fmt.Errorf("%s: %w", side, err)
}
