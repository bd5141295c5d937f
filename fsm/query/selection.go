package query

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Scope says which stored records a Selection sees.
type Scope int

const (
	// Live selects the records that are not due.
	Live Scope = iota
	// IncludingExpired selects every stored record, with every stored field.
	IncludingExpired
	// Held selects the records under a legal hold.
	Held
	// Invalid selects the live records that a rule cannot understand.
	Invalid
)

// Selection picks records of one collection. A field that is empty does not narrow it.
type Selection struct {
	Collection string
	// Prefix, From and To bound the keys. From is included and To is not.
	Prefix, From, To []byte
	Filter           *filter.Filter
	Scope            Scope
	// ExpiringWithin is the most milliseconds that a record may have left.
	ExpiringWithin int64
	// KeysAreIDs takes each key for the MongoDB _id that it stands for. Conditions on _id then bound the keys, and the
	// order of keys is that of their _ids. Such a Selection has no Prefix, From or To, and needs Match if it has a Filter.
	KeysAreIDs bool
	// Match, if set, decides which stored records are selected. Filter is then used only to choose the index.
	Match func(key []byte, r *pb.StoredRecord) (bool, error)
}

func (s Selection) matches(key []byte, r *pb.StoredRecord) (matched bool, work filter.Work, err error) {
	if s.Match != nil {
		matched, err = s.Match(key, r)
		return matched, 0, err
	}
	return state.MatchRecord(s.Filter, s.Collection, key, r)
}

// spanUnder returns the Pebble keys that are prefix followed by a key within the selection's bounds.
func (s Selection) spanUnder(prefix []byte) keys.Span {
	span := keys.PrefixSpan(slices.Concat(prefix, s.Prefix))
	if span.Start = keys.Max(span.Start, slices.Concat(prefix, s.From)); len(s.To) > 0 {
		span = span.Before(slices.Concat(prefix, s.To))
	}
	return span
}

func (s Selection) containsKey(key []byte) bool {
	return bytes.HasPrefix(key, s.Prefix) && bytes.Compare(key, s.From) >= 0 && (len(s.To) == 0 || bytes.Compare(key, s.To) < 0)
}

// selects returns the effective deadline of a stored record, and whether a Selection includes the record.
// Unless the scope is IncludingExpired, it takes the due fields out of the record first.
func (r *Reader) selects(c *pb.Collection, s Selection, key []byte, record *pb.StoredRecord) (eff state.EffectiveDeadline, selected bool, err error) {
	eff, err = r.resolver.Resolve(c.Id, record)
	// This compares with the replicated clock. A record that is due only by the Reader's time goes on to the filter, so
	// that r.hides asks for a tick only if the record would otherwise be selected.
	if err != nil || s.Scope == Held && !eff.Held || s.Scope == Invalid && !eff.Invalid || eff.DueAt > r.lastDeadline(s) ||
		s.Scope != IncludingExpired && ttl.Due(eff.DueAt, r.view.Clock()) {
		return eff, false, err
	}
	if s.Scope != IncludingExpired {
		r.hideDueFields(record, eff)
	}
	matched, work, err := s.matches(key, record)
	r.resolver.Work += int(work)
	return eff, matched && (!r.hides(eff.DueAt) || s.Scope == IncludingExpired), err
}
