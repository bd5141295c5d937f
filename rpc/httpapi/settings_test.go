package httpapi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestCollectionSettings(t *testing.T) {
	c := start(t)
	c.ok("PATCH c", `{"default_ttl": "30m", "max_ttl": "7d", "notice": "5m", "jitter": "1s", "max_bytes": "1KiB", "sweep_rate": 10, "feed": "values"}`)
	c.ok("GET c", "").has(`"default_ttl_ms":1800000`, `"notice_ms":300000`, `"jitter_ms":1000`, `"max_bytes":1024`, `"sweep_rate":10`, `"feed":"values"`)
	c.send("PUT c/records/k", string(make([]byte, 2000))).is(http.StatusInsufficientStorage).has("collection_full")
	c.ok("PATCH c?default_ttl=none&sweep_rate=none", `{"notice": null, "jitter": "none", "max_bytes": null}`)
	c.ok("GET /v1/collections", "").has(`"default_ttl_ms":null`, `"notice_ms":null`, `"jitter_ms":null`, `"max_bytes":0`, `"sweep_rate":0`, `"max_ttl_ms":604800000`)
	c.ok("DELETE c", "")
	c.send("GET c", "").is(http.StatusNotFound)
}

func TestRulesExpireRecordsAndFields(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/k", `{"ip": "::1", "agent": "curl", "kind": "order"}`)
	c.ok("POST c/policy/preview?lifetime=30m", "").has(`"within_hour":{"count":1,"samples":[{"key":"k"}]}`)
	c.send("PUT c/policy/rules/private", `{"unset": [], "lifetime": "30d"}`).is(http.StatusBadRequest).has("unset is an empty list")
	c.send("PUT c/policy/rules/private?unset=&lifetime=30d", "").is(http.StatusBadRequest)
	c.ok("PUT c/policy/rules/private", `{"unset": ["ip", "agent"], "lifetime": "30d"}`).has(`"unset":[`, `"lifetime_ms":2592000000`)
	c.ok("PUT c/policy/rules/old", `{"idle": "365d", "when": {"kind": "order"}}`).has(`"when":{"kind":"order"}`)
	c.ok("PUT c/policy/rules/dated?field=until&after=1h&format=rfc3339&on_invalid=keep", "").has(`"format":"rfc3339","on_invalid":"keep"`)
	c.ok("GET c/records/k", "").has(`"field_deadlines":[`)
	c.advance("30d")
	c.ok("GET c/records/k", "").has(`"value":{"kind":"order"}`)

	c.ok("POST c/policy/pause", "")
	c.ok("POST /v1/clock/advance", `{"by": "365d"}`).has(`"backlog":1`)
	c.ok("GET c/policy", "").has(`"paused":true`, `"backlog":1`, `"name":"old"`)
	equal(t, c.ok("GET c/records?scope=include_expired", "").keys(), "k")
	c.ok("DELETE c/policy/rules/old", "").has(`"name":"private"`)
	c.ok("POST c/policy/rescue", "").has(`"rescued":1`)
	c.ok("POST c/policy/resume", "")
	c.ok("DELETE c/policy", "").has(`"rules":[]`)
	c.ok("GET c/records/k", "")
}

func TestHolds(t *testing.T) {
	c := start(t)
	c.fill(3)
	c.ok("PUT c/holds/k0000?name=case-1&reason=asked", "").has(`"held":true`, `"reason":"asked"`)
	c.ok("POST c/holds", `{"where": {"n": 1}, "name": "case-2"}`)
	c.send("DELETE c/records/k0000", "").is(http.StatusConflict)
	c.advance("1h")
	equal(t, c.ok("GET c/records?scope=held", "").keys(), "k0000 k0001")
	c.ok("GET c", "").has(`"where":{"n":1}`, `"name":"case-1"`)
	c.ok("DELETE c/holds/k0000?name=case-1", "")
	c.ok("DELETE c/holds?name=case-2", "")
	c.advance("0s")
	c.ok("GET c/count", "").has(`"count":0`)
}

func TestAnEmptyParameterDoesNotWidenAChange(t *testing.T) {
	c := start(t)
	c.fill(2)
	c.ok("POST c/holds", `{"where": {"n": 1}}`)
	for _, request := range []string{
		"DELETE c/holds?name=", "DELETE c/holds/k0001?name=", "PUT c/holds/k0000?name=",
		"POST c/delete-matching?prefix=&where={}", "POST c/delete-matching?from=a&to=", "POST c/touch-matching?prefix=&to=z&ttl=1ms",
	} {
		c.send(request, "").is(http.StatusBadRequest).has("is empty")
	}
	for _, body := range []string{`{"prefix": "", "where": {}}`, `{"prefix_base64": "", "where": {}}`} {
		c.send("POST c/delete-matching", body).is(http.StatusBadRequest).has("prefix is empty")
	}
	for _, request := range []string{"POST c/delete-matching?prefix=k&where=", "DELETE c/records/k0000?if=", "POST c/policy/rescue?where=", "PUT c/policy/rules/r?lifetime=1ms&when="} {
		c.send(request, "").is(http.StatusBadRequest)
	}
	c.advance("1s")
	equal(t, c.ok("GET c/records", "").keys(), "k0000 k0001")
	equal(t, c.ok("GET c/records?scope=held", "").keys(), "k0001")
}

func TestUniqueIndex(t *testing.T) {
	c := start(t)
	c.ok("POST c/indexes?fields=email,site&unique", "").has(`"name":"email,site"`)
	c.advance("0s")
	c.ok("GET c/indexes", "").has(`"state":"ready"`)
	c.ok("PUT c/records/a", `{"email": "a@example.com"}`)
	c.send("PUT c/records/b", `{"email": "a@example.com"}`).is(http.StatusConflict).has(`"reason":"duplicate"`)
	c.ok("DELETE c/indexes/email,site", "")
}

func TestWebhookGetsTheEventThatTheStreamHas(t *testing.T) {
	c, posted := start(t), make(chan string, 1)
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { posted <- string(must(io.ReadAll(r.Body))) }))
	defer target.Close()
	create := func() reply {
		return c.ok("POST c/actions/hook", `{"webhook": "`+target.URL+`", "only": ["expired"]}`, "Idempotency-Key: hook")
	}
	equal(t, create().has(`"secret":"whsec_`).body, create().body)
	c.ok("POST c/actions/hook/pause", "")
	c.ok("PUT c/records/k?ttl=1h", `{"a": 1}`)
	c.advance("1h")
	next := c.events("c/events?from=0&only=expired")
	next()
	event := next()
	c.ok("GET c/actions/hook", "").has(`"state":"paused"`, `"causes":["expired"]`)
	c.ok("POST c/actions/hook/resume", "")
	equal(t, <-posted, event.data)
	c.ok("GET /v1/actions", "").has(`"name":"hook"`)
	c.ok("DELETE c/actions/hook", "")
}
