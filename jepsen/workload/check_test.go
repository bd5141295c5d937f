package workload

import (
	"slices"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

// The histories are written in milliseconds, on a cluster whose clock is right.

type (
	req = history.Request
	ans = history.Answer
)

const ms = time.Millisecond

// at is an operation that takes 10 ms.
func at(call int64, r req, outcome history.Outcome, a ans) history.Op {
	return history.Op{Request: r, Call: time.UnixMilli(call), Return: time.UnixMilli(call + 10), Outcome: outcome, Answer: a}
}

func in(collection, key string, ops ...history.Op) []history.Op {
	ops = slices.Clone(ops)
	for i := range ops {
		ops[i].Collection, ops[i].Key = collection, key
	}
	return ops
}

// put writes value 1 at the time 1000 and revision 1, with the deadline 2000.
var put = at(995, req{Kind: history.Put, Value: 1, TTL: 1000 * ms}, history.OK, ans{Revision: 1, CreatedRevision: 1, UpdatedAt: 1000, AsOf: 1000, Deadline: 2000})

func found(call int64) history.Op {
	return at(call, req{Kind: history.Get}, history.OK, ans{Value: 1, Revision: 1, Deadline: 2000, AsOf: min(call, 1999)})
}

func missed(call int64, kind history.Kind) history.Op {
	return at(call, req{Kind: kind}, history.NotFound, ans{})
}

func with(op history.Op, change func(*history.Op)) history.Op {
	change(&op)
	return op
}

func ending(op history.Op, outcome history.Outcome) history.Op {
	op.Outcome, op.Answer = outcome, ans{}
	return op
}

type judged map[string]struct {
	ops   []history.Op
	wrong bool
}

func (cases judged) by(t *testing.T, collection string, check func([]history.Op) history.Verdict) {
	for name, c := range cases {
		v := check(in(collection, lockKey, c.ops...))
		if v.Result == history.Passed || (v.Result == history.Failed) != c.wrong || c.wrong && len(v.Examples[0].History) == 0 {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestRegisterModel(t *testing.T) {
	second := at(1100, req{Kind: history.Put, Value: 2}, history.OK, ans{Revision: 2})
	foundSecond := at(3000, req{Kind: history.Get}, history.OK, ans{Value: 2, Revision: 2})
	renewal := at(1500, req{Kind: history.Touch, TTL: 5000 * ms}, history.Unknown, ans{})
	renewed := with(found(3000), func(op *history.Op) { op.Answer.Revision, op.Answer.Deadline = 2, 6505 })
	futile := at(1100, req{Kind: history.Touch, TTL: 50 * ms, IfValue: 99}, history.Unknown, ans{})
	lasting := at(995, req{Kind: history.Put, Value: 1}, history.OK, ans{Revision: 1})
	brief := at(1100, req{Kind: history.Put, Value: 2, TTL: 50 * ms}, history.Unknown, ans{})
	judged{
		"lost beside an unknown write":   {[]history.Op{lasting, futile, missed(1200, history.Get)}, true},
		"early beside an unknown write":  {[]history.Op{put, futile, missed(1200, history.Get)}, true},
		"unknown claim of a live record": {[]history.Op{lasting, with(ending(second, history.Unknown), func(op *history.Op) { op.IfAbsent = true }), foundSecond}, true},
		"unknown write lost its TTL":     {[]history.Op{brief, foundSecond}, true},
		"late by the cluster's clock":    {[]history.Op{put, with(found(1995), func(op *history.Op) { op.Answer.AsOf = 2000 })}, true},
		"expires on time":                {[]history.Op{put, found(1500), missed(2100, history.Get)}, false},
		"either way at the deadline":     {[]history.Op{put, found(1995), missed(1996, history.Get)}, false},
		"late":                           {[]history.Op{put, found(2003)}, true},
		"early":                          {[]history.Op{put, missed(1900, history.Get)}, true},
		"back":                           {[]history.Op{put, missed(1989, history.Get), found(2000)}, true},
		"stale":                          {[]history.Op{put, second, found(1200)}, true},
		"unknown and applied":            {[]history.Op{put, ending(second, history.Unknown), found(1200), foundSecond}, false},
		"unknown and never applied":      {[]history.Op{put, ending(second, history.Unknown), missed(3000, history.Get)}, false},
		"not applied, yet read":          {[]history.Op{put, ending(second, history.NotApplied), foundSecond}, true},
		"unknown renewal":                {[]history.Op{put, renewal, renewed}, false},
		"renewal after it was missed":    {[]history.Op{put, renewal, missed(2100, history.Get), renewed}, true},
		"claim of a live record":         {[]history.Op{put, with(second, func(op *history.Op) { op.IfAbsent = true })}, true},
		"wrong revision accepted":        {[]history.Op{put, with(second, func(op *history.Op) { op.IfRevision = 9 })}, true},
		"right value refused":            {[]history.Op{put, with(ending(second, history.Refused), func(op *history.Op) { op.IfValue = 1 })}, true},
		"kept TTL lost":                  {[]history.Op{put, with(second, func(op *history.Op) { op.Keep = true })}, true},
	}.by(t, registerCollection, func(ops []history.Op) history.Verdict { return checkRegisters(ops, &history.Timeline{}, time.Minute) })
}

func TestRegisterCheckThatTimesOutIsInconclusive(t *testing.T) {
	ops := []history.Op{put}
	for value := range int64(200) {
		ops = append(ops, at(1100, req{Kind: history.Put, Value: value + 2}, history.Unknown, ans{}))
	}
	ops = append(ops, missed(1200, history.Get))
	if v := checkRegisters(in(registerCollection, "0", ops...), &history.Timeline{}, ms); v.Result != history.Inconclusive {
		t.Fatalf("the verdict is %+v", v)
	}
}

func TestDeadlineCheckers(t *testing.T) {
	renewal := at(1500, req{Kind: history.Touch, TTL: 1000 * ms}, history.OK, ans{Revision: 2, UpdatedAt: 1505, Deadline: 2505})
	for name, c := range map[string]struct {
		ops  []history.Op
		want []string
	}{
		"sound":                       {[]history.Op{put, found(1500), found(1999), missed(2005, history.Count), missed(2100, history.Scan)}, nil},
		"late by true time":           {[]history.Op{put, at(2003, req{Kind: history.Count}, history.OK, ans{})}, []string{"never late"}},
		"late by the cluster's clock": {[]history.Op{put, with(found(1995), func(op *history.Op) { op.Answer.AsOf = 2000 })}, []string{"never late"}},
		"early":                       {[]history.Op{put, missed(1980, history.Check)}, []string{"never early"}},
		"renewed and swept":           {[]history.Op{put, renewal, missed(2010, history.Get)}, []string{"never early"}},
		"back":                        {[]history.Op{put, missed(1989, history.Get), found(2000)}, []string{"never back"}},
		"moved":                       {[]history.Op{put, with(found(1500), func(op *history.Op) { op.Answer.Deadline++ })}, []string{"deadlines stay"}},
		"TTL cut short":               {[]history.Op{with(put, func(op *history.Op) { op.Answer.Deadline-- })}, []string{"deadlines stay"}},
	} {
		var failed []string
		for _, v := range checkDeadlines(in(deadlineCollection, "0", c.ops...), &history.Timeline{}) {
			if v.Result == history.Failed {
				failed = append(failed, v.Checker)
			}
		}
		if !slices.Equal(failed, c.want) {
			t.Errorf("%s: %v failed, want %v", name, failed, c.want)
		}
	}
}

func TestPolicyChecker(t *testing.T) {
	rule := func(since int64, lifetime time.Duration) history.Op {
		return at(since-5, req{Kind: history.SetRule, TTL: lifetime}, history.OK, ans{UpdatedAt: since})
	}
	seen := func(call, deadline int64) history.Op {
		return at(call, req{Kind: history.Get}, history.OK, ans{Revision: 1, Deadline: deadline, AsOf: call})
	}
	judged{
		"lengthened in time": {[]history.Op{put, rule(1100, 500*ms), rule(1400, 900*ms), seen(1600, 1900), missed(1950, history.Get)}, false},
		"cleared in time":    {[]history.Op{put, rule(1100, 500*ms), rule(1400, 0), seen(5000, 0)}, false},
		"shortened at once":  {[]history.Op{put, rule(1400, 100*ms), missed(1410, history.Get)}, false},
		"shortened late":     {[]history.Op{put, rule(1400, 100*ms), seen(1410, 1100)}, true},
		"brought back":       {[]history.Op{put, rule(1100, 200*ms), rule(1400, 900*ms), seen(1500, 1900)}, true},
		"swept by the old":   {[]history.Op{put, rule(1100, 500*ms), rule(1400, 900*ms), missed(1600, history.Get)}, true},
		"old deadline shown": {[]history.Op{put, rule(1100, 900*ms), rule(1200, 800*ms), seen(1300, 1900)}, true},
	}.by(t, policyCollection, func(ops []history.Op) history.Verdict { return checkPolicies(ops, &history.Timeline{}) })
}

func TestFamilyChecker(t *testing.T) {
	child := at(1100, req{Kind: history.Put, Parent: "parents/1"}, history.OK, ans{Revision: 2, Deadline: 2000})
	renewal := at(1500, req{Kind: history.Touch}, history.OK, ans{Revision: 3, Deadline: 2500})
	deletion := at(1500, req{Kind: history.Delete}, history.OK, ans{Revision: 3, Deadline: 2000})
	newParent := at(1995, req{Kind: history.Put, IfAbsent: true}, history.OK, ans{Revision: 4, Deadline: 3000})
	judged{
		"goes with its parent":      {[]history.Op{put, child, found(1500), missed(2100, history.Get)}, false},
		"outlives its parent":       {[]history.Op{put, child, found(2100)}, true},
		"outlives a delete":         {[]history.Op{put, child, deletion, found(1600)}, true},
		"goes despite a renewal":    {[]history.Op{put, child, renewal, missed(2100, history.Get)}, true},
		"misses the renewal":        {[]history.Op{put, child, renewal, found(1600)}, true},
		"inherited by a new record": {[]history.Op{put, child, newParent, found(1999)}, true},
	}.by(t, parentCollection, func(ops []history.Op) history.Verdict {
		for i := range ops {
			ops[i].Family = 1
		}
		return checkFamilies(ops, &history.Timeline{})
	})
}

func TestCodeChecker(t *testing.T) {
	win, lose := at(1100, req{Kind: history.Take}, history.OK, ans{Value: 1}), missed(1100, history.Take)
	judged{
		"one wins":      {[]history.Op{put, win, lose}, false},
		"one may have":  {[]history.Op{put, ending(win, history.Unknown), lose}, false},
		"all too late":  {[]history.Op{put, missed(2100, history.Take)}, false},
		"two win":       {[]history.Op{put, win, win}, true},
		"none wins":     {[]history.Op{put, lose, lose}, true},
		"never written": {[]history.Op{ending(put, history.NotApplied), win}, true},
	}.by(t, codeCollection, func(ops []history.Op) history.Verdict { return checkCodes(ops, &history.Timeline{}) })
}

func TestCounterChecker(t *testing.T) {
	sum := func(call, n int64) history.Op {
		return at(call, req{Kind: history.Increment}, history.OK, ans{Value: n})
	}
	judged{
		"in step":                  {[]history.Op{sum(0, 2), sum(5, 1), sum(100, 3)}, false},
		"an unknown gap":           {[]history.Op{sum(0, 1), ending(sum(50, 0), history.Unknown), sum(100, 3)}, false},
		"a gap before the unknown": {[]history.Op{sum(0, 1), sum(100, 3), ending(sum(2000, 0), history.Unknown)}, true},
		"from zero":                {[]history.Op{sum(0, 0), sum(100, 1)}, true},
		"twice":                    {[]history.Op{sum(0, 1), sum(100, 3)}, true},
		"not applied, yet":         {[]history.Op{sum(0, 1), ending(sum(50, 0), history.NotApplied), sum(100, 3)}, true},
		"lost":                     {[]history.Op{sum(0, 1), sum(5, 1)}, true},
		"backwards":                {[]history.Op{sum(0, 2), sum(100, 1)}, true},
	}.by(t, counterCollection, func(ops []history.Op) history.Verdict { return checkSums("counters", ops, counterCollection) })
}

func TestLockChecker(t *testing.T) {
	claim := func(call int64, token uint64) history.Op {
		return at(call, req{Kind: history.Put, Value: 2}, history.OK, ans{Revision: token, CreatedRevision: token, UpdatedAt: call, Deadline: call + 300})
	}
	release := at(1200, req{Kind: history.Delete, IfValue: 1}, history.OK, ans{Revision: 2, Deadline: 2000})
	renewal := at(1500, req{Kind: history.Touch, IfValue: 1}, history.OK, ans{Revision: 2, Deadline: 2500})
	judged{
		"after a lapse":          {[]history.Op{put, claim(2000, 3)}, false},
		"after a release":        {[]history.Op{put, release, claim(1300, 3)}, false},
		"before the release":     {[]history.Op{put, claim(1100, 3), ending(release, history.Unknown)}, true},
		"two holders":            {[]history.Op{put, claim(1900, 3)}, true},
		"during a renewed lease": {[]history.Op{put, renewal, claim(2100, 3)}, true},
		"token repeated":         {[]history.Op{put, claim(2100, 1)}, true},
		"token fell":             {[]history.Op{claim(100, 5), put}, true},
	}.by(t, lockCollection, func(ops []history.Op) history.Verdict { return checkLocks(ops, &history.Timeline{}) })
}

func TestFeedChecker(t *testing.T) {
	e := func(revision uint64, cause client.Cause, when int64) event {
		return event{Revision: revision, Key: "0", Cause: cause, Existed: cause != client.Put, Time: time.UnixMilli(when), ExpiresAt: time.UnixMilli(2000), CreatedRevision: 1}
	}
	written, expired := e(1, client.Put, 1000), e(2, client.Expired, 2000)
	sound := []event{written, expired}
	for name, c := range map[string]struct {
		feed, watched []event
		left          uint64
		sound         bool
	}{
		"sound":                  {feed: sound, sound: true},
		"still there":            {feed: sound[:1], left: 1, sound: true},
		"gone without an event":  {feed: sound[:1]},
		"there after its event":  {feed: sound, left: 1},
		"expired twice":          {feed: []event{written, expired, e(3, client.Expired, 2001)}},
		"expired early":          {feed: []event{written, e(2, client.Expired, 1999)}},
		"expiry called a delete": {feed: []event{written, e(2, client.Deleted, 2000)}},
		"nobody's delete":        {feed: []event{written, e(2, client.Deleted, 1500)}},
		"a revision missing":     {feed: []event{written, e(3, client.Expired, 2000)}},
		"the write missing":      {feed: []event{}},
		"lost on the way":        {feed: sound, watched: sound[1:]},
		"doubled on the way":     {feed: sound, watched: []event{written, written, expired}},
		"watcher fell short":     {feed: sound, watched: sound[:1]},
	} {
		if c.watched == nil {
			c.watched = c.feed
		}
		f := &Feed{collections: map[string]*collectionFeed{codeCollection: {
			final: transcript{events: c.feed}, watched: []*transcript{{events: c.watched}}, live: map[string]uint64{"0": c.left},
		}}}
		if v := f.checkFeed(in(codeCollection, "0", put)); (v.Result != history.Failed) != c.sound {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestRunThatDidNothingPassesNoChecker(t *testing.T) {
	for _, v := range append(Check(nil, &history.Timeline{}), (&Feed{}).Check(nil, &history.Timeline{})...) {
		if v.Result != history.Inconclusive {
			t.Errorf("with no history: %+v", v)
		}
	}
}

func TestADeadlineIsRefusedOnlyIfItHasPassedWhileTheClocksAreSetBack(t *testing.T) {
	timeline := &history.Timeline{}
	before := time.Now().Add(-time.Second)
	timeline.Begin(history.SetBack, 0)
	during := time.Now()
	for name, c := range map[string]struct {
		call  time.Time
		at    int64
		fails bool
	}{
		"passed":       {during, during.UnixMilli() - 5, false},
		"still ahead":  {during, during.UnixMilli() + 500, true},
		"a TTL":        {during, 0, true},
		"right clocks": {before, before.UnixMilli() - 5, true},
	} {
		op := history.Op{Request: history.Request{Kind: history.Put, At: c.at}, Call: c.call, Return: c.call, Outcome: history.ClockAhead}
		if v := checkAnswers([]history.Op{op}, timeline); (v.Result == history.Failed) != c.fails {
			t.Errorf("%s: %+v", name, v)
		}
	}
	for took, fails := range map[time.Duration]bool{199 * ms: true, 200 * ms: false} {
		op := history.Op{Request: history.Request{Kind: history.Put, Collection: redisFields, TTL: 200 * ms}, Call: during, Return: during.Add(took), Outcome: history.ClockAhead}
		if v := checkAnswers([]history.Op{op}, timeline); (v.Result == history.Failed) != fails {
			t.Errorf("a field's TTL, in a write of %v: %+v", took, v)
		}
	}
}
