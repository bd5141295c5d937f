package httpapi_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

func TestEventsAreSelectedAndResumed(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/a?ttl=1m", "x")
	c.ok("PUT c/records/b?ttl=2m", "x")
	c.advance("1h")
	equal(t, c.history("c/events?from=0"), "1 put a; 2 put b; 3 expired a; 4 expired b")
	equal(t, c.history("c/events?from=0&only=expired,deleted"), "3 expired a; 4 expired b")
	equal(t, c.history("c/events?from=1&prefix=a"), "3 expired a")
	equal(t, c.history("c/events?from=0", "Last-Event-ID: 3"), "4 expired b")
	equal(t, c.history("c/events?only=put"), "")
	c.send("GET c/events", "", "Last-Event-ID: soon").is(http.StatusBadRequest)
	c.ok("PATCH c?feed=off", "")
	c.ok("PATCH c?feed=keys", "")
	c.send("GET c/events?from=0", "", "Last-Event-ID: 1").is(http.StatusGone).has(`"reason":"trimmed"`)
}

func TestHeartbeatAdvancesTheIDAndAFailureIsTheLastEvent(t *testing.T) {
	c := start(t)
	next := c.events("c/events?only=expired")
	equal(t, next(), block{id: "0"})
	c.ok("PUT c/records/a?ttl=1m", "x")
	for b := next(); b != (block{id: "1"}); b = next() {
		equal(t, b, block{id: "0"})
	}
	c.advance("1m")
	untilData := func() (b block) {
		for b = next(); b.data == "" && b.id != ""; {
			b = next()
		}
		return b
	}
	equal(t, untilData().id, "2")
	c.server.Node.Drain(t.Context())
	last := untilData()
	equal(t, last.event+" "+reply{body: last.data}.member("reason"), "error unavailable")
	equal(t, next(), block{})
}

// The member reads no further ahead than the client's connection takes. Had it queued the events, the trimming of
// the feed would not end the stream.
func TestSlowReaderFallsBehindInPlaceOfBeingQueuedFor(t *testing.T) {
	c := start(t)
	c.ok("PATCH c?feed=values", "")
	next := c.events("c/events")
	const writes = 24
	for i := range writes {
		c.ok(fmt.Sprint("PUT c/records/", i), strings.Repeat("\x01", 256<<10)) // JSON takes six times as much.
	}
	c.ok("PATCH c?feed=off", "")
	c.ok("PATCH c?feed=values", "")
	received, b := 0, next()
	for ; b.id != ""; b = next() {
		if b.data != "" {
			received++
			equal(t, b.id, strconv.Itoa(received))
		}
		if received == writes {
			t.Fatal("every event was queued")
		}
	}
	equal(t, b.event+" "+reply{body: b.data}.member("reason"), "error trimmed")
}

func TestConsumerKeepsItsPosition(t *testing.T) {
	c := start(t)
	c.fill(3)
	const first, second = "holder=first-process", "holder=second-process"
	c.ok("POST c/consumers/mail/claim?"+first, "").has(`"position":0`)
	c.send("POST c/consumers/mail/claim?"+second, "").is(http.StatusConflict)
	c.ok("POST c/consumers/mail/acknowledge?revision=1&"+first, "").has(`"position":1`)
	c.ok("POST /v1/batch", `{"operations": [{"op": "acknowledge", "collection": "c", "consumer": "mail", "holder": "first-process", "revision": 2}]}`)
	c.ok("GET c/consumers", "").has(`"position":2`, `"lag":1`, `"active":true`)
	c.advance("5s")
	c.ok("POST c/consumers/mail/claim?"+second, "").has(`"position":2`)
	c.send("POST c/consumers/mail/acknowledge?revision=3&"+first, "").is(http.StatusConflict)
	c.ok("POST c/consumers/mail/acknowledge?revision=3&release&"+second, "")
	c.ok("POST c/consumers/mail/seek?revision=1", "")
	c.ok("GET /v1/consumers", "").has(`"position":1`, `"active":false`)
	c.ok("DELETE c/consumers/mail", "")
}
