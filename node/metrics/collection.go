package metrics

import (
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/removals"
)

const (
	// maxLabelled is how many collections, and how many consumers, have series of their own.
	maxLabelled = 200
	// otherLabel is the label under which the rest are reported together. No collection has a slash in its name.
	otherLabel = "/other"
)

var (
	expired    = describe("lapse_records_expired_total", "Records removed at their deadline while this member led.", "collection")
	cascaded   = describe("lapse_records_cascaded_total", "Records removed with an ancestor while this member led.", "collection")
	backlog    = describe("lapse_expiry_backlog_records", "Records that the expiry index lists as due, and that are not yet removed.", "collection")
	backlogAge = describe("lapse_expiry_backlog_age_seconds", "How long the oldest record of the backlog has been due.", "collection")
	cascades   = describe("lapse_expiry_pending_cascades", "Removed parents whose children in the collection are not yet removed.", "collection")

	records    = describe("lapse_collection_records", "Stored records, the backlog included.", "collection")
	invalid    = describe("lapse_collection_invalid_records", "Stored records with a value that a rule cannot understand.", "collection")
	held       = describe("lapse_collection_held_records", "Records under a legal hold.", "collection")
	bytes      = describe("lapse_collection_bytes", "The size of the stored keys and bodies, before compression.", "collection")
	feedBytes  = describe("lapse_collection_feed_bytes", "The size of the events that the feed keeps.", "collection")
	fullness   = describe("lapse_collection_max_bytes_used_ratio", "The part of its maximum size that the collection uses; 0 if it has none.", "collection")
	paused     = describe("lapse_collection_paused", "1 while the collection's sweep is paused.", "collection")
	rebuilding = describe("lapse_collection_rebuilding", "1 while the expiry index follows a change of policy.", "collection")
)

// collectionRow is one collection, or the sum of several.
type collectionRow struct {
	label string
	removals.Counts
	records, invalid, held, bytes, feedBytes, backlog, cascades uint64
	backlogAge, fullness, paused, rebuilding                    float64
}

func (r *collectionRow) add(c query.CollectionStats, backlogAge float64) {
	r.records, r.invalid, r.held = r.records+c.Records, r.invalid+c.Invalid, r.held+c.Held
	r.bytes, r.feedBytes = r.bytes+c.Bytes, r.feedBytes+c.FeedBytes
	r.backlog, r.cascades, r.backlogAge = r.backlog+c.Backlog, r.cascades+c.Cascades, max(r.backlogAge, backlogAge)
	r.paused, r.rebuilding = max(r.paused, oneIf(c.Settings.Paused)), max(r.rebuilding, oneIf(c.Settings.Rebuilding))
	if c.Settings.MaxBytes > 0 {
		r.fullness = max(r.fullness, float64(c.Used)/float64(c.Settings.MaxBytes))
	}
}

// aggregator limits the number of series. The oldest maxLabelled collections, on which all members agree, get their
// own labels, and the rest are summed under otherLabel. Removals that were once counted under otherLabel stay there
// when their collection is dropped or gets its own label, because Prometheus would interpret a counter that falls
// as a restart.
type aggregator struct {
	// total is the removals that have been counted under otherLabel.
	total removals.Counts
	// counted is each collection's part of total, by id.
	counted map[uint64]removals.Counts
}

func (f *aggregator) collections(v node.Stats) (rows []collectionRow) {
	rest, counted := collectionRow{label: otherLabel}, map[uint64]removals.Counts{}
	for i, c := range v.Collections {
		id := c.Settings.Id
		all, before := v.Removals.ByCollection[id], f.counted[id]
		since := removals.Counts{Expired: all.Expired - before.Expired, Cascaded: all.Cascaded - before.Cascaded}
		if i < maxLabelled {
			row := collectionRow{label: c.Settings.Name, Counts: since}
			row.add(c, age(c.BacklogSince, v.Now))
			rows, counted[id] = append(rows, row), before
			continue
		}
		rest.add(c, age(c.BacklogSince, v.Now))
		f.total.Expired, f.total.Cascaded, counted[id] = f.total.Expired+since.Expired, f.total.Cascaded+since.Cascaded, all
	}
	if f.counted, rest.Counts = counted, f.total; len(v.Collections) > maxLabelled {
		rows = append(rows, rest)
	}
	return rows
}

func (s sink) collection(r collectionRow) {
	s.counter(expired, r.Expired, r.label)
	s.counter(cascaded, r.Cascaded, r.label)
	s.gauge(backlog, float64(r.backlog), r.label)
	s.gauge(backlogAge, r.backlogAge, r.label)
	s.gauge(cascades, float64(r.cascades), r.label)
	s.gauge(records, float64(r.records), r.label)
	s.gauge(invalid, float64(r.invalid), r.label)
	s.gauge(held, float64(r.held), r.label)
	s.gauge(bytes, float64(r.bytes), r.label)
	s.gauge(feedBytes, float64(r.feedBytes), r.label)
	s.gauge(fullness, r.fullness, r.label)
	s.gauge(paused, r.paused, r.label)
	s.gauge(rebuilding, r.rebuilding, r.label)
}
