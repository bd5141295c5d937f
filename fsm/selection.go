package fsm

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Scope says which stored records a Selection sees.
type Scope int

const (
	// Live is those that are not due.
	Live Scope = iota
	// IncludingExpired is all of them.
	IncludingExpired
	// Held is those under a legal hold.
	Held
	// Invalid is the live ones that a rule cannot understand.
	Invalid
)

// Selection picks records of one collection. Its empty parts do not narrow it.
type Selection struct {
	Collection string
	// From is included and To is not.
	Prefix, From, To []byte
	Filter           *filter.Filter
	Scope            Scope
	// Match, if set, judges in place of Filter, which then only chooses the index.
	Match func(key []byte, r *pb.Record) (bool, error)
}

func (s Selection) matches(key []byte, r *pb.Record) (matched bool, work filter.Work, err error) {
	if s.Match != nil {
		matched, err = s.Match(key, r)
		return matched, 0, err
	}
	if s.Filter == nil {
		return true, 0, nil
	}
	if matched, err = matches(s.Filter, r, &work); err != nil {
		err = invalid("%s: %v", errcode.Name(s.Collection, key), err)
	}
	return matched, work, err
}

// under returns the selected keys, each behind a prefix.
func (s Selection) under(prefix []byte) span {
	keys := startingWith(slices.Concat(prefix, s.Prefix))
	if keys.start = higher(keys.start, slices.Concat(prefix, s.From)); len(s.To) > 0 {
		keys = keys.before(slices.Concat(prefix, s.To))
	}
	return keys
}

func (s Selection) holds(key []byte) bool {
	return bytes.HasPrefix(key, s.Prefix) && bytes.Compare(key, s.From) >= 0 && (len(s.To) == 0 || bytes.Compare(key, s.To) < 0)
}

// pick returns the fate of a stored record, and whether it is selected.
func (r *Reader) pick(c *pb.Collection, s Selection, key []byte, record *pb.Record) (f fate, selected bool, err error) {
	f, err = r.fate(c.Id, record)
	if err != nil || s.Scope == Held && !record.Held || s.Scope == Invalid && !f.Invalid ||
		s.Scope != IncludingExpired && ttl.Due(f.due, r.view.Clock()) {
		return f, false, err
	}
	matched, work, err := s.matches(key, record)
	r.work += int(work)
	return f, matched && (!r.hides(f.due) || s.Scope == IncludingExpired), err
}
