package workload

import (
	"io"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

func TestATTLCountsFromSomeTimeDuringItsWrite(t *testing.T) {
	written := at(1000, req{Kind: history.Put, TTL: time.Second}, history.OK, ans{})
	written.Return = time.UnixMilli(1200)
	seen := func(call int64) history.Op { return at(call, req{Kind: history.Get}, history.OK, ans{}) }
	for name, c := range (judged{
		"applied at once": {[]history.Op{written, missed(2000, history.Get)}, false},
		"applied last":    {[]history.Op{written, seen(2190)}, false},
		"early":           {[]history.Op{written, missed(1900, history.Get)}, true},
		"late":            {[]history.Op{written, seen(2300)}, true},
		"back":            {[]history.Op{written, missed(2050, history.Get), seen(2100)}, true},
	}) {
		if v := checkWritten("TTL", in(redisKeys, "k", c.ops...), redisKeys, &history.Timeline{}); (v.Result == history.Failed) != c.wrong {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestRedisLockHasOneHolder(t *testing.T) {
	claim := func(call, value int64) history.Op {
		return at(call, req{Kind: history.Put, Value: value, TTL: lockTTL}, history.OK, ans{})
	}
	first := claim(1000, 1)
	release := func(call int64, outcome history.Outcome) history.Op {
		return at(call, req{Kind: history.Delete, IfValue: 1}, outcome, ans{})
	}
	for name, c := range (judged{
		"released":            {[]history.Op{first, release(1050, history.OK), claim(1100, 2)}, false},
		"perhaps released":    {[]history.Op{first, release(1050, history.Unknown), claim(1100, 2)}, false},
		"lapsed":              {[]history.Op{first, claim(1300, 2), release(1400, history.Refused)}, false},
		"held":                {[]history.Op{first, claim(1100, 2)}, true},
		"granted together":    {[]history.Op{first, claim(1001, 2)}, true},
		"released afterwards": {[]history.Op{first, claim(1100, 2), release(1200, history.OK)}, true},
		"release not applied": {[]history.Op{first, release(1050, history.NotApplied), claim(1100, 2)}, true},
		"lost":                {[]history.Op{first, release(1050, history.Refused)}, true},
	}) {
		if v := checkExclusion(in(redisLocks, lockKey, c.ops...), &history.Timeline{}); (v.Result == history.Failed) != c.wrong {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestNotificationsAreARunOfTheFeed(t *testing.T) {
	r := &Redis{}
	for i, key := range []string{"lock", "a", "lock", "b", "c"} {
		r.events = append(r.events, event{Collection: redisDatabase, Key: key, Cause: client.Expired, Time: time.UnixMilli(int64(1000 * (i + 1)))})
	}
	for name, keys := range map[string][]string{
		"sound": {"lock", "b", "c"}, "gap": {"lock", "c"}, "repeated": {"lock", "b", "b"}, "late start": {"b", "c"}, "invented": {"z"},
	} {
		r.subscriptions = []subscription{{began: time.UnixMilli(2500), keys: keys}}
		if v := r.checkNotifications(&history.Timeline{})[0]; (v.Result != history.Failed) != (name == "sound") {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestOnlyAWriteWithoutAReplyIsUnknown(t *testing.T) {
	for _, c := range []struct {
		err  error
		kind history.Kind
		want history.Outcome
	}{
		{io.EOF, history.Put, history.Unknown},
		{io.EOF, history.Get, history.NotApplied},
		{errNotSent, history.Increment, history.NotApplied},
		{errorReply("MASTERDOWN no leader"), history.Put, history.NotApplied},
		{errorReply("BUSY overloaded"), history.Put, history.NotApplied},
		{errorReply("ERR syntax error"), history.Put, history.Unexpected},
	} {
		if got := redisOutcome(c.err, c.kind); got != c.want {
			t.Errorf("%v to a %s is %q, want %q", c.err, c.kind, got, c.want)
		}
	}
}

// errorReply is a redis.Error.
type errorReply string

func (e errorReply) Error() string { return string(e) }
func (errorReply) RedisError()     {}
