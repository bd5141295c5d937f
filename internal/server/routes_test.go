package server

import (
	"cmp"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/door"
	"github.com/lapse/lapse/ttl"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const nobody client.Role = ""

// demand is a valid request, and the least role that may make it.
type demand struct {
	// rest follows the pattern's path or, for a POST, is the body.
	pattern, rest string
	role          client.Role
	// scoped is set if the role on the collection c will do. Otherwise it must be for all.
	scoped bool
}

func console(call string, role client.Role, body string) demand {
	return demand{"POST /console/calls/" + call, body, role, true}
}

const ofC, ruleOfC = `{"collection": "c"}`, `{"collection": "c", "rule": {"idle": "3600s"}}`

// demands covers each route.
var demands = []demand{
	{"GET /livez", "", nobody, false},
	{"GET /readyz", "", nobody, false},
	{"GET /metrics", "", client.RoleRead, false},
	{"GET /debug/pprof/", "", client.RoleAdmin, false},
	{"GET /debug/pprof/", "heap", client.RoleAdmin, false},
	{"GET /debug/pprof/", "goroutine?debug=2", client.RoleAdmin, false},
	{"GET /debug/pprof/profile", "?seconds=1", client.RoleAdmin, false},
	{"GET /debug/pprof/trace", "?seconds=0.01", client.RoleAdmin, false},
	{"GET /{$}", "", nobody, false},
	{"GET /console/{file}", "app.js", nobody, false},
	{"POST /console/calls/Status", "{}", client.RoleRead, false},
	console("ListCollections", client.RoleRead, "{}"),
	console("ParseDuration", client.RoleRead, `{"text": "7 days"}`),
	console("GetCollection", client.RoleRead, ofC),
	console("Forecast", client.RoleRead, ofC),
	console("Activity", client.RoleRead, ofC),
	console("Scan", client.RoleRead, `{"selection": `+ofC+`}`),
	console("PreviewRule", client.RoleRead, ruleOfC),
	console("Touch", client.RoleWrite, `{"collection": "c", "key": "aw=="}`),
	console("Delete", client.RoleWrite, `{"collection": "c", "key": "eA==", "missingOk": true}`),
	console("SetRule", client.RoleAdmin, ruleOfC),
	console("Pause", client.RoleAdmin, ofC),
	console("Resume", client.RoleAdmin, ofC),
	console("ListActions", client.RoleRead, ofC),
	console("PauseAction", client.RoleAdmin, `{"collection": "c", "name": "a"}`),
	console("ResumeAction", client.RoleAdmin, `{"collection": "c", "name": "a"}`),
	console("RetryAction", client.RoleAdmin, `{"collection": "c", "name": "a"}`),
	console("GetAction", client.RoleRead, `{"collection": "c", "name": "a"}`),
	console("CreateAction", client.RoleAdmin, `{"collection": "c", "name": "a", "definition": {"webhook": "http://127.0.0.1:1", "keysOnly": true}}`),
	console("SkipActionEvent", client.RoleAdmin, `{"collection": "c", "name": "absent", "revision": 1}`),
	console("RemoveAction", client.RoleAdmin, `{"collection": "c", "name": "absent"}`),
	console("Hold", client.RoleAdmin, `{"collection": "c", "key": "aGVsZA=="}`),
	console("HoldMatching", client.RoleAdmin, `{"collection": "c", "name": "m", "filter": {"json": "{\"never\": 1}"}}`),
	console("PreviewRelease", client.RoleAdmin, `{"collection": "c", "name": "m"}`),
	console("Release", client.RoleAdmin, `{"collection": "c", "key": "eA=="}`),
	console("ReleaseMatter", client.RoleAdmin, `{"collection": "c", "name": "absent"}`),
	console("PreviewErase", client.RoleAdmin, `{"collection": "c", "key": "eA=="}`),
	console("Erase", client.RoleAdmin, `{"collection": "c", "key": "eA=="}`),
	console("AwaitErasure", client.RoleAdmin, ofC),
	console("ReadAuditLog", client.RoleAdmin, ofC),
	{"POST /console/calls/ReadAuditLog", "{}", client.RoleAdmin, false},
}

// statusIfAllowed has the calls that cannot succeed twice. Their demands name something that is absent or already
// there, so a caller with the right role gets this status.
var statusIfAllowed = map[string]int{
	"POST /console/calls/CreateAction":    http.StatusConflict,
	"POST /console/calls/SkipActionEvent": http.StatusNotFound,
	"POST /console/calls/RemoveAction":    http.StatusNotFound,
	"POST /console/calls/Release":         http.StatusNotFound,
	"POST /console/calls/ReleaseMatter":   http.StatusNotFound,
}

func TestEveryRouteRefusesAMissingWrongExpiredOrWeakToken(t *testing.T) {
	config, clock := Ephemeral(t.TempDir()), ttl.NewManual(time.Now())
	config.Certs, config.Time = t.TempDir(), clock
	must(certs.Make(config.Certs, nil, time.Hour))
	s := must(Start(config))
	defer func() { must(0, s.Close()) }()
	trust := must(certs.Trusting(filepath.Join(config.Certs, certs.AuthorityFile)))
	root := string(must(os.ReadFile(filepath.Join(config.Certs, certs.RootTokenFile))))
	db := must(client.Dial(t.Context(), []string{s.Address}, client.TLS(trust), client.Token(root), client.Timeout(time.Minute)))
	defer func() { must(0, db.Close()) }()
	web := &http.Transport{TLSClientConfig: trust}
	defer web.CloseIdleConnections()

	grant := func(g client.Grant) (id, secret string) {
		token, _, err := db.CreateToken(t.Context(), g)
		id, secret, _ = strings.Cut(must(token, err), ":")
		return id, secret
	}
	bearer := func(id, secret string) string { return "Bearer " + id + ":" + secret }
	id, secret := grant(client.Grant{Role: client.RoleAdmin})
	revokedID, revoked := grant(client.Grant{Role: client.RoleAdmin})
	must(0, db.RevokeToken(t.Context(), revokedID))
	strangers := map[string]string{
		"no token": "", "no secret": "Bearer " + id, "another's secret": bearer(id, revoked), "an unknown id": bearer("nobody", secret),
		"the root's id": bearer("root", secret), "a revoked token": bearer(revokedID, revoked), "another scheme": "Basic " + id + ":" + secret,
		"an expired token": bearer(grant(client.Grant{Role: client.RoleAdmin, TTL: time.Minute})),
	}
	clock.Advance(time.Minute)
	must(db.Collection("c").Put(t.Context(), "k", "v"))
	must(db.Collection("c").Put(t.Context(), "held", "v"))
	_, _, err := db.Collection("c").CreateAction(t.Context(), client.Action{Name: "a", Webhook: "http://127.0.0.1:1", Only: []client.Cause{client.Unset}})
	must(0, err)
	ranks := map[client.Role]int{client.RoleRead: 1, client.RoleWrite: 2, client.RoleAdmin: 3}

	listed := map[string]bool{}
	for _, demand := range demands {
		listed[demand.pattern] = true
		// Unless allowed, a caller gets the refusal.
		try := func(who, header string, allowed bool, want int) {
			if allowed || demand.role == nobody {
				want = cmp.Or(statusIfAllowed[demand.pattern], http.StatusOK)
			}
			method, path, _ := strings.Cut(demand.pattern, " ")
			path, _, _ = strings.Cut(path, "{")
			body := demand.rest
			if method == http.MethodGet {
				path, body = path+demand.rest, ""
			}
			req := must(http.NewRequestWithContext(t.Context(), method, "https://"+s.HTTPAddress+path, strings.NewReader(body)))
			req.Header.Set("Content-Type", "application/json")
			if header != "" {
				req.Header.Set("Authorization", header)
			}
			resp, err := web.RoundTrip(req)
			must(0, err)
			defer func() { must(0, resp.Body.Close()) }()
			if body := must(io.ReadAll(resp.Body)); resp.StatusCode != want {
				t.Errorf("%s%s with %s: %d, want %d: %.80q", demand.pattern, demand.rest, who, resp.StatusCode, want, body)
			}
		}
		for who, header := range strangers {
			try(who, header, false, http.StatusUnauthorized)
		}
		for role, rank := range ranks {
			try(string(role), bearer(grant(client.Grant{Role: role})), rank >= ranks[demand.role], http.StatusForbidden)
			for _, on := range []string{"c", "*", "other"} {
				// A list is open to any token, and shows only its own collections. A duration is of no collection.
				anyToken := strings.HasSuffix(demand.pattern, "ListCollections") || strings.HasSuffix(demand.pattern, "ParseDuration")
				allowed := demand.scoped && rank >= ranks[demand.role] && (on != "other" || anyToken)
				try(string(role)+" on "+on, bearer(grant(client.Grant{Role: role, Collections: []string{on}})), allowed, http.StatusForbidden)
			}
		}
	}
	for pattern := range routes(door.Config{Node: s.Node, Requests: metrics.New(s.Node, nil, config.Logger).Requests}, nil) {
		if !listed[pattern] {
			t.Errorf("%s is not among the demands", pattern)
		}
	}
}

func TestWithoutSecurityOnlyHealthAnswersToADomainName(t *testing.T) {
	s := must(Start(Ephemeral(t.TempDir())))
	defer func() { must(0, s.Close()) }()
	web := &http.Transport{DisableKeepAlives: true}
	status := func(method, path, host string) int {
		req := must(http.NewRequestWithContext(t.Context(), method, "http://"+s.HTTPAddress+path, nil))
		req.Host = host
		resp, err := web.RoundTrip(req)
		must(0, err)
		must(0, resp.Body.Close())
		return resp.StatusCode
	}
	for _, demand := range demands {
		method, path, _ := strings.Cut(demand.pattern, " ")
		if path, _, _ = strings.Cut(path, "{"); method == http.MethodGet {
			path += demand.rest
		}
		open := path == "/livez" || path == "/readyz"
		if got := status(method, path, "rebound.example"); (got == http.StatusMisdirectedRequest) == open {
			t.Errorf("%s by a host name: %d", path, got)
		}
	}
	if got := status(http.MethodGet, "/debug/pprof/heap", "localhost"); got != http.StatusOK {
		t.Errorf("a profile by localhost: %d", got)
	}
}

func TestWithoutSecurityMetricsAnswerAScraperAndNoWebPage(t *testing.T) {
	s := must(Start(Ephemeral(t.TempDir())))
	defer func() { must(0, s.Close()) }()
	scraper := func(encoding string) http.Header {
		return http.Header{"User-Agent": {"Prometheus/2.42.0"}, "X-Prometheus-Scrape-Timeout-Seconds": {"10"}, "Accept-Encoding": {encoding}}
	}
	for who, test := range map[string]struct {
		host     string
		header   http.Header
		answered bool
	}{
		"curl by an address":             {s.HTTPAddress, http.Header{}, true},
		"curl by an IPv6 address":        {"[::ffff:127.0.0.1]:7480", http.Header{}, true},
		"curl by a Compose service":      {"n1:7480", http.Header{}, true},
		"Prometheus by a pod's name":     {"lapse-0.lapse-members.lapse.svc:7480", scraper("gzip"), true},
		"a page":                         {"rebound.example:7480", http.Header{"User-Agent": {"Mozilla/5.0"}, "Accept-Encoding": {"gzip, deflate"}}, false},
		"a page that poses as a scraper": {"rebound.example:7480", scraper("gzip, deflate"), false},
		"the same, asking for a range":   {"rebound.example:7480", scraper("identity"), false},
	} {
		req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.HTTPAddress+"/metrics", nil))
		req.Host, req.Header = test.host, test.header
		resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
		must(0, err)
		must(0, resp.Body.Close())
		if want := map[bool]int{true: http.StatusOK, false: http.StatusMisdirectedRequest}[test.answered]; resp.StatusCode != want {
			t.Errorf("%s gets %d, want %d", who, resp.StatusCode, want)
		}
	}
}
