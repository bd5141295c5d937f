package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

// earlyChecker holds the verdicts of Early, and the evidence for each. Every time is the cluster's own, so there is no
// tolerance.
type earlyChecker struct {
	fields, notices, renewals history.Verdict
	// fieldDeadlines has the deadline of each record's field, by key, from the event that unset it.
	fieldDeadlines map[string]time.Time
	// ttls has every TTL that a write gave.
	ttls                                       map[time.Duration]bool
	noticeCount, lateNoticeCount, renewalCount int
}

// check judges the reads against the feed that finish has read. e may be nil.
func (e *Early) check() []history.Verdict {
	if e == nil {
		return nil
	}
	c := earlyChecker{
		fields: history.Verdict{Checker: "fields"}, notices: history.Verdict{Checker: "notices"}, renewals: history.Verdict{Checker: "renewals"},
		fieldDeadlines: map[string]time.Time{}, ttls: map[time.Duration]bool{},
	}
	eventsByKey := map[string][]event{}
	for _, each := range e.final.events {
		if each.Key != "" && !strings.HasSuffix(each.Key, endKey) {
			eventsByKey[each.Key] = append(eventsByKey[each.Key], each)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(eventsByKey)) {
		c.followField(eventsByKey[key])
		c.followDeadline(eventsByKey[key])
	}
	before, after := c.checkReads(e.reads)
	return []history.Verdict{
		c.fields.Conclude(min(before, after) >= minEvidence, "%d fields were unset; %d reads before a field's deadline and %d after", len(c.fieldDeadlines), before, after),
		c.notices.Conclude(c.noticeCount >= minEvidence, "%d notices, %d of them after the deadline", c.noticeCount, c.lateNoticeCount),
		c.renewals.Conclude(min(c.renewalCount, len(c.ttls)) >= minEvidence, "%d renewals, by TTL and by prefix; jitter gave %d different TTLs", c.renewalCount, len(c.ttls)),
		checkListings(e.listings), e.checkPrefix(),
	}
}

func writes(e event) bool { return e.Cause == client.Put || e.Cause == client.Touched }

// withinJitter reports whether the time between from and to is between length-earlyJitter and length.
func withinJitter(from, to time.Time, length time.Duration) bool {
	return length-earlyJitter <= to.Sub(from) && to.Sub(from) <= length
}

// followField checks that a record's field has exactly one Unset event, at the end of its idle time and before the
// record expires.
func (c *earlyChecker) followField(events []event) {
	var written time.Time
	unset := false
	for i, e := range events {
		switch trace := events[:i+1]; {
		case e.Cause == client.Unset && unset:
			history.Fail(&c.fields, trace, "a field has two events")
		case e.Cause == client.Unset:
			if unset, c.fieldDeadlines[e.Key] = true, e.ExpiresAt; e.Time.Before(e.ExpiresAt) || !withinJitter(written, e.ExpiresAt, earlyIdle) {
				history.Fail(&c.fields, trace, "a field was unset at another time than the end of its idle time")
			}
		case unset:
		case e.Cause == client.Expired, e.Cause == client.Touched && e.Time.Sub(written) >= earlyIdle:
			history.Fail(&c.fields, trace, "a field that was due has no event")
		case writes(e):
			written = e.Time
		}
	}
}

// followDeadline checks a record's TTLs, and that each deadline has at most one notice, and the last exactly one.
func (c *earlyChecker) followDeadline(events []event) {
	var deadline time.Time
	announced := false
	for i, e := range events {
		switch trace := events[:i+1]; {
		case writes(e):
			if !withinJitter(e.Time, e.ExpiresAt, earlyTTL) || i > 0 && !e.Time.Before(deadline) {
				history.Fail(&c.renewals, trace, "a write gave another TTL than the record's own less its jitter, or renewed a record that was due")
			}
			c.ttls[e.ExpiresAt.Sub(e.Time)] = true
			if i > 0 { // Every write after the first is a renewal.
				c.renewalCount++
			}
			announced, deadline = announced && e.ExpiresAt.Equal(deadline), e.ExpiresAt
		case e.Cause == client.Expiring:
			if announced || !e.ExpiresAt.Equal(deadline) || deadline.Sub(e.Time) > earlyNotice {
				history.Fail(&c.notices, trace, "a notice is repeated, early or for another deadline")
			}
			if announced, c.noticeCount = true, c.noticeCount+1; !e.Time.Before(deadline) {
				c.lateNoticeCount++
			}
		case e.Cause == client.Expired && !announced:
			history.Fail(&c.notices, trace, "a record expired without a notice of that deadline")
		}
	}
}

// checkReads returns how many reads came before their field's deadline, and how many after. Each record has one
// reader, so its reads are in order.
func (c *earlyChecker) checkReads(reads []fieldRead) (before, after int) {
	traces := map[string][]fieldRead{}
	for _, read := range reads {
		traces[read.key] = append(traces[read.key], read)
		switch trace, deadline := traces[read.key], c.fieldDeadlines[read.key]; {
		case read.hasField != read.asOf.Before(deadline):
			history.Fail(&c.fields, trace, "a field with the deadline %s was there after it, or gone before it", history.Clock(millis(deadline)))
		case read.hasField && len(trace) > 1 && !trace[len(trace)-2].hasField:
			history.Fail(&c.fields, trace, "a field came back")
		case read.hasField:
			before++
		default:
			after++
		}
	}
	return before, after
}

func (l listing) String() string {
	text := fmt.Sprintf("as of %s, the reader's own %s is due at %s; listed:", history.Clock(millis(l.records[0].AsOf)), l.own.Key, history.Clock(millis(l.own.ExpiresAt)))
	for _, r := range l.records {
		text += fmt.Sprintf(" %s at %s", r.Key, history.Clock(millis(r.ExpiresAt)))
	}
	return text
}

func checkListings(listings []listing) history.Verdict {
	v, checked := history.Verdict{Checker: "by deadline"}, 0
	for i, l := range listings {
		if len(l.records) == 0 {
			continue // It does not say when it was read.
		}
		checked++
		now := l.records[0].AsOf
		inWindow := func(r client.Record) bool { return r.ExpiresAt.After(now) && r.ExpiresAt.Sub(now) <= earlyWindow }
		switch {
		case !slices.IsSortedFunc(l.records, func(a, b client.Record) int {
			return cmp.Or(a.ExpiresAt.Compare(b.ExpiresAt), cmp.Compare(a.Key, b.Key))
		}):
			history.Fail(&v, listings[i:i+1], "a listing is out of order")
		case !inWindow(l.records[0]) || !inWindow(l.records[len(l.records)-1]):
			history.Fail(&v, listings[i:i+1], "a listing has a record that is due, or expires later than was asked")
		case l.own.Revision != 0 && inWindow(l.own) != slices.ContainsFunc(l.records, func(r client.Record) bool { return r.Key == l.own.Key }):
			history.Fail(&v, listings[i:i+1], "a listing is wrong about the reader's own record")
		}
	}
	return v.Conclude(checked >= minEvidence, "%d listings", checked)
}

func (e *Early) checkPrefix() history.Verdict {
	v := history.Verdict{Checker: "prefix"}
	want := slices.DeleteFunc(slices.Clone(e.final.events), func(each event) bool { return each.Key != "" && !strings.HasPrefix(each.Key, watchedPrefix) })
	compareTranscript(&v, &e.watched, want)
	return v.Conclude(len(want) >= minEvidence, "%d of %d events", len(want), len(e.final.events))
}
