package auditlog

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// pageEntries is the most entries that one page examines. It also bounds the size of a page, to about 1 MiB.
const pageEntries = 512

// Query selects a page of the log.
type Query struct {
	// Collection is empty for all entries.
	Collection string
	// After is the sequence number to continue after, in the order of reading. 0 is the start.
	After       uint64
	NewestFirst bool
}

// Page is some entries, with the state of the whole log.
type Page struct {
	Entries []*pb.AuditEntry
	// Next is Query.After for the next page, or 0 after the last page.
	Next  uint64
	State *pb.AuditState
}

// LoadState reads the pb.AuditState.
func LoadState(r pebble.Reader) (*pb.AuditState, error) {
	state := &pb.AuditState{}
	_, err := storage.Load(r, keys.AuditState(), state)
	return state, err
}

// Read returns one page. A page of one collection's entries can be empty and still not be the last.
func Read(r pebble.Reader, q Query) (page Page, err error) {
	if page.State, err = LoadState(r); err != nil {
		return page, err
	}
	walk, span := storage.Walk, keys.AuditEntrySpan()
	if !q.NewestFirst {
		span = span.After(keys.AuditEntry(q.After))
	} else if walk = storage.WalkBack; q.After != 0 {
		span = span.Before(keys.AuditEntry(q.After))
	}
	examined := 0
	err = walk(r, span, storage.Decoding(func(_ []byte, e *pb.AuditEntry) error {
		if q.Collection == "" || e.Collection == q.Collection {
			page.Entries = append(page.Entries, e)
		}
		if examined++; examined < pageEntries {
			return nil
		}
		page.Next = e.Sequence
		return storage.ErrStop
	}))
	return page, err
}
