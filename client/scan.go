package client

import (
	"context"
	"iter"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// From limits a scan to this key and those above it.
func From(key string) Option { return option("From", aboutFrom, func(s *settings) { s.from = key }) }

// To limits a scan to the keys below this one.
func To(key string) Option { return option("To", aboutTo, func(s *settings) { s.to = key }) }

// Where limits a scan to the documents that match a filter in MongoDB's
// language, given as JSON text or as a Go value:
//
//	Where(`{"status": "pending", "tries": {"$lt": 3}}`)
//	Where(map[string]any{"user": map[string]any{"$eq": name}})
//
// Use the second form, with $eq, for values that come from outside.
func Where(filter any) Option { return filterOption("Where", aboutWhere, filter) }

// ExpiringWithin limits a scan to the records that expire within d, and has it yield the soonest first unless it is
// given another order. Each page counts d from its own read.
func ExpiringWithin(d time.Duration) Option {
	return option("ExpiringWithin", aboutExpiringWithin, func(s *settings) { s.expiringWithin = durationpb.New(d) })
}

func scope(name string, s lapsev1.Scope) Option {
	return option(name, aboutScope, func(settings *settings) { settings.scope = s })
}

// IncludeExpired has a scan see the records that are due and not yet swept, too.
func IncludeExpired() Option { return scope("IncludeExpired", lapsev1.Scope_SCOPE_INCLUDE_EXPIRED) }

// OnlyHeld limits a scan to the records under a legal hold.
func OnlyHeld() Option { return scope("OnlyHeld", lapsev1.Scope_SCOPE_HELD) }

// OnlyInvalid limits a scan to the records that a rule cannot understand. The Problem of each says why.
func OnlyInvalid() Option { return scope("OnlyInvalid", lapsev1.Scope_SCOPE_INVALID) }

// SortBy orders a scan by the value at a dotted path, as MongoDB orders values.
// Without an index that gives that order, each page reads all that is selected.
func SortBy(field string) Option {
	return Option{"SortBy", aboutOrder, func(s *settings) error {
		s.sort = &field
		return checkText("a field", field)
	}}
}

// AnyOrder lets a scan run in whichever order costs least.
func AnyOrder() Option { return Option{name: "AnyOrder", topic: aboutOrder} }

// Reverse has a scan run from the highest key, or value, down.
func Reverse() Option { return Option{name: "Reverse", topic: aboutReverse} }

// Limit ends a scan after n records. An n of zero or less is invalid.
func Limit(n int) Option {
	return Option{"Limit", aboutLimit, func(s *settings) error {
		if s.limit = n; n <= 0 {
			return invalid("a limit must be above zero; for every record, give none")
		}
		return nil
	}}
}

// After continues a scan after the record that had this Cursor. An empty one starts at the beginning.
func After(cursor string) Option {
	return Option{"After", aboutAfter, func(s *settings) error {
		if s.after = cursor; !utf8.ValidString(cursor) {
			return invalid("%.40q is not a cursor", cursor)
		}
		return nil
	}}
}

func withSelection(more ...topic) []topic {
	return append(more, aboutPrefix, aboutFrom, aboutTo, aboutWhere, aboutStale, aboutScope, aboutExpiringWithin)
}

func (s *settings) selection(collection string) *lapsev1.Selection {
	return &lapsev1.Selection{
		Collection: collection, Prefix: []byte(s.prefix), From: []byte(s.from), To: []byte(s.to), Filter: s.filter, Scope: s.scope,
		ExpiringWithin: s.expiringWithin,
	}
}

// Scan yields the live records in byte order of the key. It takes [Prefix],
// [From], [To], [Where], [ExpiringWithin], [Reverse], [Limit], [After], [KeysOnly] and [Stale],
// [SortBy] or [AnyOrder] for another order, and one of
// [IncludeExpired], [OnlyHeld] and [OnlyInvalid].
//
// It fetches a page at a time, and each page is a read of its own: a record that lives
// throughout, and keeps its place in the order, is yielded once. An error is yielded once, and
// ends the scan.
func (c *Collection) Scan(ctx context.Context, options ...Option) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		s, err := c.applyScanOptions("Scan", options)
		if err == nil {
			err = c.scan(ctx, s, func(r Record) bool { return yield(r, nil) })
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}

func (c *Collection) applyScanOptions(call string, options []Option) (*settings, error) {
	s, err := applyOptions(call, c.name, options, withSelection(aboutReverse, aboutLimit, aboutAfter, aboutOrder, aboutBodies)...)
	if err == nil && s.bodies == lapsev1.Bodies_BODIES_REQUIRED {
		err = invalid("%s does not take the option %s", call, s.given[aboutBodies])
	}
	return s, err
}

func (s *settings) scanRequest(collection, after string, maxRecords int) *lapsev1.ScanRequest {
	req := &lapsev1.ScanRequest{
		Selection: s.selection(collection), Reverse: s.has(aboutReverse), Limit: uint32(min(maxRecords, limit.PageRecords)),
		After: after, Stale: s.has(aboutStale), Format: asBSON, KeysOnly: s.has(aboutBodies),
	}
	if s.sort != nil {
		req.Order = &lapsev1.ScanRequest_Sort{Sort: *s.sort}
	} else if s.has(aboutOrder) {
		req.Order = &lapsev1.ScanRequest_AnyOrder{AnyOrder: true}
	}
	return req
}

func (c *Collection) scan(ctx context.Context, s *settings, yield func(Record) bool) error {
	for after, left := s.after, s.limit; ; {
		page, err := read(ctx, c.db, lapsev1.LapseServiceClient.Scan, s.scanRequest(c.name, after, left))
		if err != nil {
			return err
		}
		for _, r := range page.Records {
			if c.db.interrupted(ctx) != nil {
				return c.db.gaveUp(ctx, false, "")
			}
			if !yield(newRecord(page.Header, r)) {
				return nil
			}
		}
		if s.limit > 0 {
			left -= len(page.Records)
		}
		if after = page.Cursor; after == "" || s.limit > 0 && left == 0 {
			return nil
		}
	}
}

// Count counts the live records at one instant. It takes the options of Scan
// that select records, and Stale.
func (c *Collection) Count(ctx context.Context, options ...Option) (uint64, error) {
	s, err := applyOptions("Count", c.name, options, withSelection()...)
	if err != nil {
		return 0, err
	}
	resp, err := read(ctx, c.db, lapsev1.LapseServiceClient.Count,
		&lapsev1.CountRequest{Selection: s.selection(c.name), Stale: s.has(aboutStale)})
	return resp.GetCount(), err
}

// Plan says how a scan finds its records.
type Plan struct {
	// Index names the index that the scan reads. It is empty if the scan uses no secondary index.
	Index string
	// BoundedFields is how many of its leading fields the filter narrows.
	BoundedFields int
	// Sorts is set if each page reads all that is within those bounds, and sorts it.
	Sorts bool
	// PassedOver names an index that fits the filter, but was not used because it lists too many records to sort.
	PassedOver string
	// ExpiryIndex is set if the expiry index is read.
	ExpiryIndex bool
}

// Explain returns the plan that Scan would use with the same options. Count and DeleteWhere use the plan of a scan
// in [AnyOrder].
func (c *Collection) Explain(ctx context.Context, options ...Option) (Plan, error) {
	s, err := c.applyScanOptions("Explain", options)
	if err != nil {
		return Plan{}, err
	}
	resp, err := read(ctx, c.db, lapsev1.LapseServiceClient.Explain, &lapsev1.ExplainRequest{Scan: s.scanRequest(c.name, s.after, s.limit)})
	return Plan{resp.GetIndex(), int(resp.GetBoundedFields()), resp.GetSorts(), resp.GetPassedOver(), resp.GetExpiryIndex()}, err
}
