package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

// Check runs every checker that uses the feed.
func (f *Feed) Check(ops []history.Op, timeline *history.Timeline) []history.Verdict {
	source := f.events(uniqueCollection)
	return slices.Concat([]history.Verdict{
		f.checkFeed(ops), checkUnique(source, ops, timeline), f.consumers.check(source, f.events(effectCollection)),
		f.checkReader("DynamoDB stream", &f.stream, itemTable), f.checkReader("MongoDB stream", &f.changes, documentCollection),
	}, f.Early.check(), f.Extras.check(ops, timeline), f.Redis.checkNotifications(timeline))
}

func (f *Feed) events(collection string) []event {
	if of := f.collections[collection]; of != nil {
		return of.final.events
	}
	return nil
}

// checkFeed checks that the feed has every change of every record, that it agrees with the clients' answers, and
// that every watcher received exactly those events.
func (f *Feed) checkFeed(ops []history.Op) history.Verdict {
	v := history.Verdict{Checker: "feed"}
	var all []event
	removals := 0
	for _, name := range slices.Sorted(maps.Keys(f.collections)) {
		of := f.collections[name]
		for _, t := range of.watched {
			compareTranscript(&v, t, of.final.events)
		}
		eventsByKey := map[string][]event{}
		for _, e := range of.final.events {
			if e.Cause == client.PolicyChanged {
				continue
			}
			if eventsByKey[e.Key] = append(eventsByKey[e.Key], e); removes(e) {
				removals++
			}
		}
		asked := history.ByKey(ops, name)
		keys := slices.Concat(slices.Collect(maps.Keys(eventsByKey)), slices.Collect(maps.Keys(asked)), slices.Collect(maps.Keys(of.live)))
		for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
			checkKeyEvents(&v, key, eventsByKey[key], of.live[key])
			// The writes to these collections are not in the history, or went through a door that returns no revisions.
			if !slices.Contains([]string{bulkCollection, effectCollection, itemTable, itemCounterTable, documentCollection, documentCounters}, name) &&
				key != endKey && !strings.HasPrefix(key, paddingPrefix) {
				matchWrites(&v, eventsByKey[key], asked[key])
			}
		}
		all = append(all, of.final.events...)
	}
	if f.Early != nil {
		all = append(all, f.Early.final.events...)
	}
	if f.Extras != nil {
		all = append(all, f.Extras.events...)
	}
	if f.Redis != nil {
		all = append(all, f.Redis.events...)
	}
	slices.SortStableFunc(all, func(a, b event) int { return cmp.Compare(a.Revision, b.Revision) })
	for i, e := range all {
		if !f.OthersWrite && e.Revision != f.After+uint64(i+1) || i > 0 && (e.Revision == all[i-1].Revision || e.Time.Before(all[i-1].Time)) {
			history.Fail(&v, all[max(i-5, 0):i+1], "up to revision %d, not every revision has exactly one event, in the order of time", e.Revision)
			break
		}
	}
	return v.Conclude(removals >= minEvidence && f.moves.Load() >= minEvidence,
		"%d events, %d of them removals; watchers moved %d times", len(all), removals, f.moves.Load())
}

func removes(e event) bool { return e.Cause != client.Put && e.Cause != client.Touched }

func compareTranscript(v *history.Verdict, t *transcript, feed []event) {
	same := 0
	for same < min(len(t.events), len(feed)) && t.events[same] == feed[same] {
		same++
	}
	around := func(events []event) []event { return events[max(same-3, 0):min(same+3, len(events))] }
	if same < max(len(t.events), len(feed)) {
		history.Fail(v, slices.Concat(around(t.events), around(feed)),
			"%s departs from the feed after %d events (its error: %v); first its events, then the feed's", t.watcher, same, t.err)
	}
}

// checkKeyEvents follows one key through its events. left is the revision of the key's record at the end of the run, or
// 0 if there is none.
func checkKeyEvents(v *history.Verdict, key string, events []event, left uint64) {
	var live *event
	for i, e := range events {
		due := live != nil && !live.ExpiresAt.IsZero() && !e.Time.Before(live.ExpiresAt)
		switch trace := events[:i+1]; {
		case i > 0 && e.Revision <= events[i-1].Revision:
			history.Fail(v, trace, "the events are out of order")
		case live == nil && (e.Cause != client.Put || e.Existed):
			history.Fail(v, trace, "a record that was gone has the event %s", e.Cause)
		case live == nil:
		case !e.Existed || e.CreatedRevision != live.CreatedRevision:
			history.Fail(v, trace, "a record was replaced without an event for its removal")
		case e.Old != live.New:
			history.Fail(v, trace, "an event's old body is not the one that was last written")
		case e.Collection == policyCollection:
			// Its deadlines move between events, and checkPolicies judges them.
		case due != (e.Cause == client.Expired):
			history.Fail(v, trace, "a record with the deadline %s has the event %s at %s",
				history.Clock(millis(live.ExpiresAt)), e.Cause, history.Clock(millis(e.Time)))
		case removes(e) && !e.ExpiresAt.Equal(live.ExpiresAt):
			history.Fail(v, trace, "a record was removed with another deadline than it was written with")
		}
		if live = &events[i]; removes(e) {
			live = nil
		}
	}
	if live == nil && left != 0 || live != nil && live.Revision != left {
		history.Fail(v, events, "at the end %s is at revision %d (0 if it is gone), which its events do not tell", key, left)
	}
}

// matchWrites pairs the writes to one key with its events.
func matchWrites(v *history.Verdict, events []event, ops []history.Op) {
	// unmatched holds the events that a client's write has to account for. Expiries need no write, and neither do the
	// cascades of a child.
	unmatched := map[uint64]event{}
	child := slices.ContainsFunc(ops, func(op history.Op) bool { return op.Parent != "" })
	for _, e := range events {
		if e.Cause != client.Expired && (e.Cause != client.Cascade || !child) {
			unmatched[e.Revision] = e
		}
	}
	unknownWrites := map[client.Cause]int{}
	for i, op := range ops {
		cause := map[history.Kind]client.Cause{
			history.Put: client.Put, history.Increment: client.Put, history.Touch: client.Touched,
			history.Take: client.Deleted, history.Delete: client.Deleted,
		}[op.Kind]
		if op.Outcome == history.Unknown {
			unknownWrites[cause]++
		}
		if op.Outcome != history.OK || op.Kind.Reads() || op.Kind == history.SetRule {
			continue
		}
		if e := unmatched[op.Answer.Revision]; e.Cause != cause || !child && millis(e.ExpiresAt) != op.Answer.Deadline {
			history.Fail(v, ops[i:i+1], "an acknowledged write does not have its event; the feed has %v", e)
		}
		delete(unmatched, op.Answer.Revision)
	}
	for _, revision := range slices.Sorted(maps.Keys(unmatched)) {
		e := unmatched[revision]
		if unknownWrites[e.Cause]--; unknownWrites[e.Cause] < 0 {
			history.Fail(v, ops, "no write accounts for the event %v", e)
		}
	}
}
