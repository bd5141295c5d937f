package httpapi_test

import (
	"io"
	"net"
	"net/http"
	"regexp"
	"testing"
)

func TestEraseByKeyGivesAReceiptAndAnAuditEntry(t *testing.T) {
	c := start(t)
	c.ok("PUT users/records/ada", `{"name": "Ada"}`)
	c.ok("PUT carts/records/1?parent=users/ada", "kettle")
	c.ok("PUT users/records/bob", `{"name": "Bob"}`)
	receipt := c.ok("POST users/erase/ada?reason=request+4711", "").has(`"collection":"users","erased":2,"held":0,`, `"completed_at":"2`, `"members":["`)
	c.send("GET carts/records/1", "").is(http.StatusNotFound)
	equal(t, c.ok("GET users/records", "").keys(), "bob")
	equal(t, c.history("users/events?from=0"), "1 put <nil>; 3 put bob; 5 deleted <nil>")
	c.ok("GET users/audit", "").has(
		`"actor":"anonymous","action":"erase","collection":"users"`, `"reason":"request 4711"`,
		`"counts":{"records":2,"held":0,"redacted_events":`+receipt.member("redacted_events"), `"next":0`)
	c.ok("GET carts/audit", "").has(`"entries":[]`)
}

func TestEraseByFilterTakesSeveralStepsAndLeavesWhatIsHeld(t *testing.T) {
	c := start(t)
	c.fill(2500)
	c.ok("PUT c/holds/k0100?name=case-1", "")
	c.ok("POST c/erase", `{"where": {"n": {"$gte": 1}}}`).has(`"erased":2498,"held":1,`)
	equal(t, c.ok("GET c/records", "").keys(), "k0000 k0100")
}

func TestEraseNeedsAKeyOrAFilter(t *testing.T) {
	c := start(t)
	c.fill(1)
	for _, request := range []string{"POST c/erase", "POST c/erase/", "POST c/erase?where=", "POST c/erase/k0000?where={}", "POST c/erase/k0000?timeout=soon", "POST c/erase/k0000?timeout=-1s"} {
		c.send(request, "").is(http.StatusBadRequest)
	}
	c.ok("GET c/records/k0000", "")
}

func TestRepeatedEraseLeavesALaterRecord(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/ada", "first")
	first := c.ok("POST c/erase/ada", "", "Idempotency-Key: 1").has(`"erased":1,`)
	c.ok("PUT c/records/ada", "second")
	equal(t, c.ok("POST c/erase/ada", "", "Idempotency-Key: 1").body, first.body)
	c.ok("GET c/records/ada", "").has("second")
	c.send("POST c/erase/bob", "", "Idempotency-Key: 1").is(http.StatusUnprocessableEntity)
}

func TestAuditLogIsReadFromEitherEnd(t *testing.T) {
	c := start(t)
	c.ok("PATCH a?default_ttl=1h", "")
	c.ok("PUT b/policy/rules/idle?idle=1h", "")
	c.ok("DELETE a", "")
	c.ok("GET /v1/audit", "").has(`"entries":[{"sequence":1,`, `"action":"policy-set"`, `"discarded":0`)
	c.ok("GET /v1/audit?after=2", "").has(`"entries":[{"sequence":3,`, `"action":"drop"`)
	c.ok("GET /v1/audit?reverse&after=3", "").has(`"entries":[{"sequence":2,`)
}

func TestClientThatClosesItsSideEarlyGetsNoInternalError(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/k", "{}")
	conn := must((&net.Dialer{}).DialContext(t.Context(), "tcp", c.server.HTTPAddress)).(*net.TCPConn)
	defer func() { check(conn.Close()) }()
	must(conn.Write([]byte("POST /v1/collections/c/erase/k HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")))
	check(conn.CloseWrite())
	// The server may notice before anything has reached the log, in the middle of the erase, or not before its end.
	if reply := string(must(io.ReadAll(conn))); !regexp.MustCompile(`^HTTP/1.1 (503|504|200)`).MatchString(reply) {
		t.Errorf("the reply is %s", reply)
	}
}
