package httpapi_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
)

func TestRepeatGetsTheFirstReplyForTenMinutes(t *testing.T) {
	c := start(t)
	const key = "Idempotency-Key: 1"
	first := c.ok("POST c/increment/k?field=n", "", key)
	c.advance("10m")
	equal(t, c.ok("POST c/increment/k", `{"field": "n"}`, key).body, first.body)
	for _, other := range []string{"POST c/increment/k?field=n&by=2", "DELETE c/records/k", "DELETE c", "POST c/delete-matching?prefix=k", "PUT c/policy/rules/r?idle=1s"} {
		c.send(other, "", key).is(http.StatusUnprocessableEntity).has("idempotency_key_reused")
	}
	c.send("DELETE c/records/k", "", "Idempotency-Key: "+strings.Repeat("x", 256)).is(http.StatusBadRequest)
	c.advance("5m")
	c.ok("POST c/increment/k?field=n", "", key).has(`"n":2`)

	now := c.ok("POST /v1/clock/advance?by=365d", "", "Idempotency-Key: 2").member("time")
	equal(t, c.ok("POST /v1/clock/advance?by=365d", "", "Idempotency-Key: 2").member("time"), now)
	equal(t, c.ok("GET /v1/clock", "").member("time"), now)
}

func TestRepeatOfAChangeByFilterLeavesLaterRecords(t *testing.T) {
	c := start(t)
	c.fill(3)
	c.ok("POST c/delete-matching?prefix=k", "", "Idempotency-Key: 1").has(`"deleted":3`)
	c.fill(1100)
	c.ok("POST c/delete-matching?prefix=k", "", "Idempotency-Key: 1").has(`"deleted":3`)
	c.send("POST c/delete-matching?prefix=k0", "", "Idempotency-Key: 1").is(http.StatusUnprocessableEntity)

	// A record of the second page cannot be renewed, so the first attempt stops after the first page.
	c.ok("POST c/touch/k1050?expires_at=2200-01-01T02:00:00+02:00", "").has("2200-01-01T00:00:00.000Z")
	c.advance("1m")
	c.send("POST c/touch-matching?prefix=k&renew", "", "Idempotency-Key: 2").is(http.StatusBadRequest).has("stopped after touching 1000 records")
	c.ok("DELETE c/records/k1050", "")
	c.advance("1m")
	c.ok("POST c/touch-matching?prefix=k&renew", "", "Idempotency-Key: 2").has(`"touched":99`)
	c.ok("GET c/count?expiring_within=59m", "").has(`"count":1000`)
}

func TestEraseRedactsAStoredReply(t *testing.T) {
	c := start(t)
	db := must(client.Dial(t.Context(), []string{c.server.Address}))
	defer func() { check(db.Close()) }()
	c.ok("PUT c/records/k", `{"secret": "`+strings.Repeat("s", 1000)+`"}`)
	c.ok("POST c/take/k", "", "Idempotency-Key: 1")
	c.ok("POST c/take/k", "", "Idempotency-Key: 1").has(`"secret"`)
	must(db.Collection("c").Erase(t.Context(), "k"))
	c.send("POST c/take/k", "", "Idempotency-Key: 1").is(http.StatusGone).has("reply_lost")
	equal(t, must(db.Verify(t.Context())).Differs(), false)
}

func TestKeyAppliesOnceOnAnyMemberAndThroughFailover(t *testing.T) {
	t.Parallel()
	members, seed := map[string]caller{}, []string(nil)
	for _, name := range []string{"n1", "n2", "n3"} {
		config := server.Ephemeral(t.TempDir())
		config.Name, config.Cluster.Voters, config.Cluster.Join = name, []string{"n1", "n2", "n3"}, seed
		members[name] = startWith(t, config)
		seed = append(seed, members[name].server.Node.GossipAddress())
	}
	// increment repeats its request as the manual says, until it is answered.
	increment := func(c caller, n int) {
		for {
			r := c.send("POST c/increment/k?field=n", "", fmt.Sprint("Idempotency-Key: ", n))
			if r.status != http.StatusServiceUnavailable && r.status != http.StatusGatewayTimeout {
				r.is(http.StatusOK).has(fmt.Sprintf(`"value":{"n":%d}`, n))
				return
			}
		}
	}
	everywhere := func(n int) {
		var attempts sync.WaitGroup
		for _, c := range members {
			attempts.Go(func() { increment(c, n) })
		}
		attempts.Wait()
	}
	everywhere(1)
	leader := members["n1"].ok("GET /v1/status", "").member("leader")
	check(members[leader].server.Close())
	delete(members, leader)
	everywhere(2)
	everywhere(1)
	everywhere(3)
}

func TestKeyOfAnAdvanceServesNoOtherWrite(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/k", "x", "Idempotency-Key: 1")
	now := c.ok("POST /v1/clock/advance?by=1s", "", "Idempotency-Key: 2").member("time")
	c.send("POST /v1/clock/advance?by=1s", "", "Idempotency-Key: 1").is(http.StatusUnprocessableEntity)
	c.send("DELETE c/records/k", "", "Idempotency-Key: 2").is(http.StatusUnprocessableEntity)
	equal(t, c.ok("POST /v1/clock/advance?by=1s", "", "Idempotency-Key: 2").member("time"), now)
	c.send("GET clock", "").is(http.StatusNotFound)
}

func TestWebhookSecretDoesNotFollowFromTheKey(t *testing.T) {
	c := start(t)
	target := httptest.NewServer(http.NotFoundHandler())
	defer target.Close()
	create := func() reply { return c.send("POST c/actions/hook?webhook="+target.URL, "", "Idempotency-Key: 1") }
	first := create().is(http.StatusOK).member("secret")
	equal(t, create().is(http.StatusOK).member("secret"), first)
	c.ok("DELETE c/actions/hook", "")
	create().is(http.StatusGone).has("reply_lost")
	c.advance("1h")
	equal(t, create().is(http.StatusOK).member("secret") == first, false)
}
