package httpapi_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/limit"
)

func TestRecordLivesUntilItsDeadline(t *testing.T) {
	c := start(t)
	put := c.ok("PUT c/records/ada?ttl=30m", `{"n": 1, "at": {"$date": "2030-01-01T00:00:00.000Z"}}`).has(`"key":"ada"`, `"ttl_ms":1800000`)
	equal(t, put.header.Get("ETag"), `"1"`)
	c.ok("PATCH c/records/ada", `{"m": "<b>"}`, "Content-Type: application/merge-patch+json").has(`"m":"<b>"`)
	c.ok("POST c/increment/ada?field=n&by=2", "").has(`"n":3`)
	c.send("POST c/increment/ada", `{"field": "n", "max": 3}`).is(http.StatusConflict).has(`"reason":"condition_failed"`)
	c.advance("20m")
	c.ok("GET c/records/ada", "").has(`"value":{"n":3,"at":{"$date":"2030-01-01T00:00:00.000Z"},"m":"<b>"}`, `"ttl_ms":600000`)
	c.ok("POST c/touch/ada?renew&get", "").has(`"ttl_ms":1800000`, `"value":`)
	c.ok("POST c/touch/ada?ttl=1m&extend_only=true", "").has(`"ttl_ms":1800000`)
	c.advance("29m59.999s")
	c.ok("HEAD c/records/ada", "")
	c.advance("1ms")
	c.send("GET c/records/ada", "").is(http.StatusNotFound).has(`"reason":"not_found"`)
	c.ok("GET c/why/ada", "").has(`"cause":"expired"`, `"record":null`)

	key := c.ok("POST c/records?prefix=job-", "work").has(`"key":"job-`).member("key")
	c.ok("POST c/take/"+key, "").has(`"value":"work"`)
	c.send("DELETE c/records/"+key, "").is(http.StatusNotFound)
	c.ok("DELETE c/records/"+key+"?missing_ok", "").has(`"revision":0`)
}

func TestChildGoesWithItsParent(t *testing.T) {
	c := start(t)
	c.ok("PUT users/records/a/b?ttl=1h", "{}")
	c.ok("PUT posts/records/1?parent=users/a/b", "{}").has(`"parent":{"collection":"users","key":"a/b"}`, `"ttl_ms":3600000`)
	c.advance("1h")
	c.ok("GET posts/why/1", "").has(`"cause":"cascade"`)
}

func TestConditions(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/k", `{"state": "new"}`, "If-None-Match: *")
	for _, failing := range []string{"If-None-Match: *", `If-Match: "2"`} {
		c.send("PUT c/records/k", "x", failing).is(http.StatusPreconditionFailed).has("condition_failed")
	}
	c.send("PUT c/records/none", "x", "If-Match: *").is(http.StatusPreconditionFailed)
	c.send("DELETE c/records/k?if="+url.QueryEscape(`{"state": "old"}`), "").is(http.StatusPreconditionFailed)
	c.send("GET c/records/k", "", `If-Match: "2"`).is(http.StatusPreconditionFailed)
	for _, malformed := range []string{`If-Match: W/"1"`, `If-Match: "1", "2"`, `If-None-Match: "1"`, "If-Match: "} {
		c.send("PUT c/records/k", "x", malformed).is(http.StatusBadRequest)
	}
	c.send("DELETE c", "", `If-Match: "1"`).is(http.StatusBadRequest)

	// A field can expire without a new revision, so a client's copy is never confirmed.
	got := c.ok("GET c/records/k", "", `If-None-Match: "1"`, "If-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT").has(`"new"`)
	c.ok("PATCH c/records/k?if="+url.QueryEscape(`{"state": "new"}`), `{"state": "old"}`, "If-Match: "+got.header.Get("ETag"))
}

func TestAnyKeyWorks(t *testing.T) {
	c := start(t)
	db := must(client.Dial(t.Context(), []string{c.server.Address}))
	defer func() { check(db.Close()) }()
	for _, key := range []string{"a/b", "/", "a//b/", "100%", "%2F", ".", "..", "a/../b", "a b+c?d#e;f", "é", "\x00\xff\n", "touch/x", strings.Repeat("\xfe", limit.Key)} {
		escaped := url.PathEscape(key)
		c.ok("PUT c/records/"+escaped, key)
		equal(t, string(must(db.Collection("c").Get(t.Context(), key, nil)).Bytes()), key)
		equal(t, c.ok("GET c/records/"+strings.ReplaceAll(escaped, "%2F", "/")+"?raw", "").body, key)
		equal(t, c.ok("GET c/records/"+base64.URLEncoding.EncodeToString([]byte(key))+"?raw&key_encoding=base64", "").body, key)
	}
	c.ok("GET c/records/%00%ff%0a", "").has(`"key_base64":"AP8K"`, `"value_base64":"AP8K"`)
	c.ok("GET c/count?prefix=%00%ff", "").has(`"count":1`)
	// These are what a client sends for an empty key, or once it has resolved the key "..".
	c.send("DELETE c/records/", "").is(http.StatusBadRequest).has("the key is empty")
	c.send("DELETE c/", "").is(http.StatusNotFound).has("no_route")
}

func TestOnlyTheContentTypeMakesADocument(t *testing.T) {
	c := start(t)
	const form = "Content-Type: application/x-www-form-urlencoded"
	for body, header := range map[string]string{`{"a": "b&c=+%20"}`: form, "ttl=1s&a=b": form, "<script>1</script>": "Content-Type: text/html", "": form} {
		c.ok("PUT c/records/k", body, header).has(`"ttl_ms":null`)
		c.ok("GET c/records/k", "").has(`"value":"`)
		raw := c.ok("GET c/records/k?raw", "", "Accept: text/html")
		equal(t, raw.body, body)
		equal(t, raw.header.Get("Content-Type"), "application/octet-stream")
	}
	c.ok("PUT c/records/k", `{"a": 1}`, "Content-Type: Application/JSON; charset=utf-8")
	equal(t, c.ok("GET c/records/k?raw", "").body, `{"a":1}`)
	for _, request := range []string{"PATCH c/records/k", "POST c/touch/k", "POST /v1/batch", "PATCH c"} {
		c.send(request, `{"ttl": "1s"}`, form).is(http.StatusUnsupportedMediaType).has("curl --json")
	}
	c.send("PUT c/records/k", "x", "Content-Encoding: gzip").is(http.StatusUnsupportedMediaType)
}

func TestSizeOfABodyIsBounded(t *testing.T) {
	c := start(t)
	for _, header := range []string{"Transfer-Encoding: chunked", "Accept: */*"} {
		for _, size := range []int{1, 8 << 10, 8<<10 + 1, limit.Body} {
			c.ok("PUT c/records/k", strings.Repeat("x", size), header)
			equal(t, len(c.ok("GET c/records/k?raw", "").body), size)
		}
		c.send("PUT c/records/k", strings.Repeat("x", limit.Body+1), header).is(http.StatusRequestEntityTooLarge).has("too_large")
	}
}

func TestMistakeIsRefusedAndChangesNothing(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/k", "{}")
	for _, test := range [][3]string{
		{"PUT c/records/k?tll=30m", "x", `there is no parameter \"tll\"; this request takes ttl,`},
		{"PUT c/records/k?ttl=30", "x", "with a unit"},
		{"PUT c/records/k?ttl=", "x", "with a unit"},
		{"PUT c/records/k?ttl=0s", "x", "above zero"},
		{"PUT c/records/k?ttl=1m&ttl=2m", "x", "given twice"},
		{"PUT c/records/k?ttl=1m&persist", "x", "exclude each other"},
		{"PUT c/records/k?ttl=1m;persist", "x", "malformed"},
		{"PUT c/records/k?parent=c", "x", "COLLECTION/KEY"},
		{"PUT c/records/k", `{"a": `, "JSON"},
		{"PUT c/records/k", "{\"a\": \"\xff\"}", "UTF-8"},
		{"PUT %ff/records/k", "x", "UTF-8"},
		{"PUT a%2Fb/records/k", "x", "cannot name a collection"},
		{"POST c/increment/k", "", "field is missing"},
		{"POST c/touch/k?ttl=1m", `{"ttl": "2m"}`, "given twice"},
		{"POST c/touch/k", `{"if_revision": null}`, "cannot be null"},
		{"POST c/touch/k", `{"ttl": "1m"} {}`, "more after"},
		{"POST c/take/k", `{"key": "other"}`, "no parameter"},
		{"GET c/records", `{"limit": 1}`, "a GET has no body"},
		{"GET c/events?only=gone", "", "give one of cascade,"},
		{"POST c/delete-matching", "", "give where"},
		{"POST /v1/batch", `{"operations": [{"op": "delete", "collection": "c", "key": "k"}, {"op": "putt"}]}`, `"operation":1`},
		{"POST /v1/batch", `{"operations": [{"op": "put", "collection": "c", "key": "k", "value": 5}]}`, "give an object"},
		{"POST /v1/batch", `{"operations": [` + strings.Repeat(`{"op": "take", "collection": "c", "key": "k"},`, 1001) + `{}]}`, "up to 1000"},
	} {
		c.send(test[0], test[1]).is(http.StatusBadRequest).has(`"reason":"invalid"`, test[2])
	}
	equal(t, c.send("POST c/records/k", "x").is(http.StatusMethodNotAllowed).header.Get("Allow"), "DELETE, GET, PATCH, PUT")
	c.send("POST typo/delete-matching?prefix=k", "").is(http.StatusNotFound)
	c.ok("GET /v1/status", "").has(`"revision":1,`, `"test_clock":true`)
}

func TestBatchAppliesAllOrNothing(t *testing.T) {
	c := start(t)
	const batch = `{"operations": [
		{"op": "put", "collection": "carts", "key_base64": "/w==", "value": {"items": 1}, "ttl": "1h", "if_absent": %v},
		{"op": "add", "collection": "lines", "value_base64": "AAE=", "parent": {"collection": "carts", "key_base64": "/w=="}},
		{"op": "increment", "collection": "stock", "key": "kettle", "field": "sold", "by": 2},
		{"op": "patch", "collection": "stock", "key": "kettle", "patch": {"seen": true}},
		{"op": "check", "collection": "stock", "key": "kettle", "if": {"sold": 2}}]}`
	c.conforms("the request", document().Paths.Value("/v1/batch").Post.RequestBody.Value.Content.Get("application/json").Schema, fmt.Sprintf(batch, true))
	c.ok("POST /v1/batch", fmt.Sprintf(batch, true)).has(`"value":{"sold":2,"seen":true}`)
	c.send("POST /v1/batch", fmt.Sprintf(batch, true)).is(http.StatusPreconditionFailed).has(`"operation":0`)
	c.send("POST /v1/batch", fmt.Sprintf(batch, false)).is(http.StatusPreconditionFailed).has(`"operation":4`)
	c.ok("GET lines/count", "").has(`"count":1`)
}

// fill writes the documents k0000, k0001 and so on, each with its number as n, and a TTL of one hour.
func (c caller) fill(count int) {
	for first := 0; first < count; first += limit.BatchOperations {
		var operations []string
		for i := first; i < min(count, first+limit.BatchOperations); i++ {
			operations = append(operations, fmt.Sprintf(`{"op": "put", "collection": "c", "key": "k%04d", "value": {"n": %[1]d}, "ttl": "1h"}`, i))
		}
		resp := c.open("POST /v1/batch", `{"operations": [`+strings.Join(operations, ",")+`]}`)
		equal(c.t, resp.StatusCode, http.StatusOK)
		check(resp.Body.Close())
	}
}

func TestScansAndCounts(t *testing.T) {
	c := start(t)
	c.fill(5)
	c.ok("POST c/touch/k0003?ttl=1m", "")
	c.ok("POST c/touch/k0001?ttl=2m", "")
	first := c.ok("GET c/records?limit=3", "")
	equal(t, first.keys(), "k0000 k0001 k0002")
	equal(t, c.ok("GET c/records?after="+first.member("cursor"), "").has(`"cursor":""`).keys(), "k0003 k0004")
	equal(t, c.ok("GET c/records?expiring_within=5m&keys_only", "").keys(), "k0003 k0001")
	equal(t, c.ok("POST c/scan", `{"where": {"n": {"$gte": 2}}, "to": "k0004", "sort": "n", "reverse": true}`).keys(), "k0003 k0002")
	c.ok("GET c/count?expiring_within=90s", "").has(`"count":1`)
	c.ok("POST c/count", `{"where": {"n": {"$lt": 2}}}`).has(`"count":2`)
}

func TestTouchAndDeleteByFilterCoverSeveralPages(t *testing.T) {
	c := start(t)
	c.fill(1100)
	c.ok("PUT c/holds/k0050", "")
	c.ok("POST c/touch-matching?prefix=k1&ttl=1m", "").has(`"touched":100`)
	c.ok("GET c/count?expiring_within=1m", "").has(`"count":100`)
	c.ok("POST c/delete-matching?dry_run", `{"where": {"n": {"$gte": 10}}}`).has(`"deleted":1089,"held":1,"dry_run":true`)
	c.ok("POST c/delete-matching", `{"where": {"n": {"$gte": 10}}}`).has(`"deleted":1089,"held":1,"dry_run":false`)
	c.ok("GET c/count", "").has(`"count":11`)
}

func TestBodyThatIsMeantAsJSONIsNeverStoredAsBytes(t *testing.T) {
	c := start(t)
	for _, malformed := range []string{"application/json, application/json", "application/json; charset=utf-8; charset=utf8"} {
		c.send("PUT c/records/k", `{"a":1}`, "Content-Type: "+malformed).is(http.StatusUnsupportedMediaType)
	}
	const marked = "\ufeff" + `{"a":1}`
	c.ok("PUT c/records/k", marked, "Content-Type: application/json")
	c.ok("GET c/records/k", "").has(`"value":{"a":1}`)
	c.ok("PUT c/records/k", marked, "Content-Type: text/plain")
	equal(t, c.ok("GET c/records/k?raw", "").body, marked)
}
