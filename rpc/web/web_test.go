package web_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
)

func TestAnotherSiteCanMakeNoCall(t *testing.T) {
	s, db := serve(t, server.Ephemeral(t.TempDir()))
	must(db.Collection("c").Put(t.Context(), "k", "v"))
	const k = `{"collection": "c", "key": "aw=="}`
	for name, c := range map[string]struct {
		headers headers
		want    int
	}{
		"another site":            {headers{"Sec-Fetch-Site": "cross-site"}, http.StatusForbidden},
		"another port":            {headers{"Sec-Fetch-Site": "same-site"}, http.StatusForbidden},
		"an older browser":        {headers{"Origin": "http://other.test"}, http.StatusForbidden},
		"a sandboxed frame":       {headers{"Origin": "null"}, http.StatusForbidden},
		"a form with no origin":   {headers{"Content-Type": "text/plain"}, http.StatusBadRequest},
		"a rebound name":          {headers{"Host": "other.test:7480", "Sec-Fetch-Site": "same-origin"}, http.StatusMisdirectedRequest},
		"a name like an address":  {headers{"Host": "127.0.0.1.other.test"}, http.StatusMisdirectedRequest},
		"a name like localhost's": {headers{"Host": "localhost.other.test:7480"}, http.StatusMisdirectedRequest},
	} {
		if status, answer := post(t, s, "Delete", k, c.headers); status != c.want {
			t.Errorf("%s: %d, want %d: %s", name, status, c.want, answer)
		}
	}
	for _, host := range []string{"localhost:7481", "LOCALHOST", "[::1]:7480", "[::1]", "10.0.0.1:7480"} {
		if status, answer := post(t, s, "Touch", k, headers{"Host": host, "Sec-Fetch-Site": "same-origin"}); status != http.StatusOK {
			t.Errorf("by %s: %d: %s", host, status, answer)
		}
	}
}

// adminCalls has a valid request about the collection c for each call that needs the role admin, in an order in which
// they can be made.
var adminCalls = []struct{ name, body string }{
	{"Hold", `{"collection": "c", "key": "aw==", "name": "m"}`},
	{"HoldMatching", `{"collection": "c", "filter": {"json": "{\"a\": 1}"}, "name": "m"}`},
	{"PreviewRelease", `{"collection": "c", "name": "m"}`},
	{"Release", `{"collection": "c", "key": "aw==", "name": "m"}`},
	{"ReleaseMatter", `{"collection": "c", "name": "m"}`},
	{"PreviewErase", `{"collection": "c", "key": "aw=="}`},
	{"Erase", `{"collection": "c", "key": "aw=="}`},
	{"AwaitErasure", `{"collection": "c", "index": 1}`},
	{"CreateAction", `{"collection": "c", "name": "a", "definition": {"webhook": "http://127.0.0.1:1", "causes": ["CAUSE_EXPIRING"]}}`},
	{"SkipActionEvent", `{"collection": "c", "name": "a", "revision": 1}`},
	{"RemoveAction", `{"collection": "c", "name": "a"}`},
	{"ReadAuditLog", `{"collection": "c"}`},
}

func TestAdminCallsNeedAnAdminOfTheCollectionAndTheSameOrigin(t *testing.T) {
	s, db, _ := serveSecured(t)
	must(db.Collection("c").Put(t.Context(), "k", "v"))
	admin := bearer(t, db, client.RoleAdmin, "c")
	for name, c := range map[string]struct {
		headers headers
		want    int
	}{
		"no token":                    {nil, http.StatusUnauthorized},
		"a reader":                    {bearer(t, db, client.RoleRead, "c"), http.StatusForbidden},
		"a writer":                    {bearer(t, db, client.RoleWrite, "c"), http.StatusForbidden},
		"another collection's admin":  {bearer(t, db, client.RoleAdmin, "d"), http.StatusForbidden},
		"its admin from another site": {headers{"Authorization": admin["Authorization"], "Sec-Fetch-Site": "cross-site"}, http.StatusForbidden},
	} {
		for _, call := range adminCalls {
			if status, answer := post(t, s, call.name, call.body, c.headers); status != c.want {
				t.Errorf("%s by %s: %d, want %d: %s", call.name, name, status, c.want, answer)
			}
		}
	}
	for _, call := range adminCalls {
		want := http.StatusOK
		if call.name == "SkipActionEvent" {
			want = http.StatusNotFound // No event is set aside.
		}
		if status, answer := post(t, s, call.name, call.body, admin); status != want {
			t.Errorf("%s by its admin: %d: %s", call.name, status, answer)
		}
	}
}

func TestBadCallsAreExplained(t *testing.T) {
	s, db := serve(t, server.Ephemeral(t.TempDir()))
	must(db.Collection("c").Put(t.Context(), "k", "v"))
	for _, c := range []struct {
		call, body string
		status     int
		says       string
	}{
		{"Scan", `{`, http.StatusBadRequest, "malformed"},
		{"Scan", `{}`, http.StatusBadRequest, "collection"},
		{"Scan", `{"after": "` + strings.Repeat("x", 512<<10) + `"}`, http.StatusBadRequest, "512 KiB"},
		{"SetRule", `{"collection": "c"}`, http.StatusBadRequest, "rule"},
		{"Forecast", `[]`, http.StatusBadRequest, "malformed"},
		{"Forecast", `{"collection": "c", "span": -1}`, http.StatusBadRequest, "covers up to"},
		{"Forecast", `{"collection": "c", "span": 9223372036854775807}`, http.StatusBadRequest, "covers up to"},
		{"Forecast", `{"collection": "d"}`, http.StatusNotFound, "collection"},
		{"Activity", `{"collection": "d"}`, http.StatusNotFound, "collection"},
		{"Delete", `{"collection": "c", "key": "eA=="}`, http.StatusNotFound, "c/x"},
		{"PreviewErase", `{"collection": "c"}`, http.StatusBadRequest, "key"},
		{"PreviewErase", `{"collection": "c", "key": "aw==", "filter": {"json": "{}"}}`, http.StatusBadRequest, "not both"},
		{"PreviewErase", `{"collection": "c", "filter": {}}`, http.StatusBadRequest, "the filter"},
		{"PreviewErase", `{"collection": "c", "filter": {"json": "{\"a\": {\"$near\": 1}}"}}`, http.StatusBadRequest, "$near"},
		{"PreviewErase", `{"filter": {"json": "{}"}}`, http.StatusBadRequest, "collection"},
		{"PreviewErase", `{"collection": "d", "key": "aw=="}`, http.StatusNotFound, "collection"},
		{"PreviewRelease", `{"name": "m"}`, http.StatusBadRequest, "collection"},
		{"PreviewRelease", `{"collection": "c", "key": ""}`, http.StatusBadRequest, "key"},
		{"PreviewRelease", `{"collection": "d"}`, http.StatusNotFound, "collection"},
		{"DropCollection", `{"collection": "c"}`, http.StatusNotFound, "not found"},
	} {
		if status, answer := post(t, s, c.call, c.body, nil); status != c.status || !strings.Contains(answer, c.says) {
			t.Errorf("%s %.60s: %d %s", c.call, c.body, status, answer)
		}
	}
}

func TestDurationsAreReadAsOnTheCommandLine(t *testing.T) {
	s, _ := serve(t, server.Ephemeral(t.TempDir()))
	for text, want := range map[string]string{"30min": "1800s", "7 days": "604800s", "PT30M": "1800s", " 1h 30m ": "5400s", "1.5s": "1.500s", "2w": "1209600s"} {
		if status, answer := post(t, s, "ParseDuration", `{"text":"`+text+`"}`, nil); status != http.StatusOK || answer != `{"duration":"`+want+`"}` {
			t.Errorf("%q gives %d, %s", text, status, answer)
		}
	}
	for text, want := range map[string]string{"6M": "minutes or months", "soon": "is not a duration", "": "is not a duration", "-1h": "is negative"} {
		if status, answer := post(t, s, "ParseDuration", `{"text":"`+text+`"}`, nil); status != http.StatusBadRequest || !strings.Contains(answer, want) {
			t.Errorf("%q gives %d, %s", text, status, answer)
		}
	}
}
