package workload

import (
	"errors"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

func TestLifetimeChecker(t *testing.T) {
	did := func(call int64, kind history.Kind, outcome history.Outcome) history.Op {
		return at(call, req{Kind: kind}, outcome, ans{})
	}
	hold, present := did(1100, history.Hold, history.OK), func(call int64) history.Op { return did(call, history.Count, history.OK) }
	rescue := func(call int64, outcome history.Outcome) history.Op {
		return at(call, req{Kind: history.Rescue, TTL: 1000 * ms}, outcome, ans{})
	}
	gone := missed(2100, history.Get)
	judged{
		"held, then released":    {[]history.Op{put, hold, present(3000), did(3100, history.Release, history.OK), missed(3200, history.Get)}, false},
		"expired under a hold":   {[]history.Op{put, hold, missed(3000, history.Get)}, true},
		"deleted under a hold":   {[]history.Op{put, hold, did(1200, history.Delete, history.OK)}, true},
		"kept after the release": {[]history.Op{put, hold, did(3100, history.Release, history.OK), present(3200)}, true},
		"held when it was due":   {[]history.Op{put, did(2100, history.Hold, history.OK)}, true},
		"an unknown hold":        {[]history.Op{put, ending(hold, history.Unknown), present(3000)}, false},
		"rescued":                {[]history.Op{put, gone, rescue(3000, history.OK), present(3500), missed(4100, history.Get)}, false},
		"rescued while live":     {[]history.Op{put, rescue(1100, history.OK)}, true},
		"not rescued":            {[]history.Op{put, gone, rescue(3000, history.NotFound)}, true},
		"rescued for too long":   {[]history.Op{put, gone, rescue(3000, history.OK), present(4100)}, true},
		"back without a rescue":  {[]history.Op{put, gone, present(3000)}, true},
		"revoked":                {[]history.Op{put, did(1100, history.Delete, history.OK), missed(1200, history.Count)}, false},
		"used after revocation":  {[]history.Op{put, did(1100, history.Delete, history.OK), present(1200)}, true},
	}.by(t, holdCollection, func(ops []history.Op) history.Verdict {
		return checkLifetimes("holds", ops, holdCollection, &history.Timeline{})
	})
}

func TestStaleChecker(t *testing.T) {
	stale := func(read history.Op, via string) history.Op {
		return with(read, func(op *history.Op) { op.Stale, op.Via = true, via })
	}
	second := at(1100, req{Kind: history.Put, Value: 2}, history.OK, ans{Revision: 2})
	foundSecond := at(1200, req{Kind: history.Get}, history.OK, ans{Value: 2, Revision: 2})
	judged{
		"another member is behind": {[]history.Op{put, second, stale(foundSecond, "n1"), stale(found(1300), "n2")}, false},
		"a member goes back":       {[]history.Op{put, second, stale(foundSecond, "n1"), stale(found(1300), "n1")}, true},
		"never written":            {[]history.Op{put, stale(foundSecond, "n1")}, true},
		"after the deadline":       {[]history.Op{put, stale(found(2100), "n1")}, true},
	}.by(t, staleCollection, func(ops []history.Op) history.Verdict { return checkStale(ops, &history.Timeline{}) })
}

func TestTrimmingCheckers(t *testing.T) {
	written := time.UnixMilli(1000)
	feed := []event{{Revision: 2, Time: written}, {Revision: 5, Time: written}, {Revision: 9, Time: written}}
	young, old := written.Add(feedAge-time.Minute), written.Add(feedAge+2*time.Hour)
	for name, c := range map[string]struct {
		watch pastWatch
		wrong bool
	}{
		"served":        {watch: pastWatch{after: feed[0], ended: young, first: feed[1]}},
		"trimmed":       {watch: pastWatch{after: feed[0], ended: old, trimmed: true}},
		"skipped ahead": {pastWatch{after: feed[0], ended: young, first: feed[2]}, true},
		"trimmed early": {pastWatch{after: feed[0], ended: young, trimmed: true}, true},
		"kept too long": {pastWatch{after: feed[0], ended: old, first: feed[1]}, true},
	} {
		if v := checkFeedAge(feed, []pastWatch{c.watch}); v.Result == history.Failed != c.wrong {
			t.Errorf("%s: %+v", name, v)
		}
	}
	if v := checkTrimming(feed, nil, errors.New("trimmed")); v.Result != history.Failed {
		t.Errorf("with a consumer that has lost events: %+v", v)
	}
}

func TestCopyChecker(t *testing.T) {
	putA, putB, expireA := event{Revision: 1, Key: "a", Cause: client.Put}, event{Revision: 2, Key: "b", Cause: client.Put}, event{Revision: 3, Key: "a", Cause: client.Expired}
	for name, c := range map[string]struct {
		copied []event
		stored map[string]uint64
		wrong  bool
	}{
		"up to what was seen":   {copied: []event{putA, putB}, stored: map[string]uint64{"a": 1, "b": 2}},
		"further":               {copied: []event{putA, putB, expireA}, stored: map[string]uint64{"b": 2}},
		"a lost write":          {[]event{putA}, map[string]uint64{"a": 1}, true},
		"a record without data": {[]event{putA, putB}, map[string]uint64{"a": 1}, true},
	} {
		var v history.Verdict
		if compareCopy(&v, "c", []event{putA, putB, expireA}, c.copied, c.stored, 2); v.Result == history.Failed != c.wrong {
			t.Errorf("%s: %+v", name, v)
		}
	}
}
