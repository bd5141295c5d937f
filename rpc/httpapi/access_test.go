package httpapi_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc/httpapi"
	"github.com/lapse/lapse/testkit/testcluster"
)

const (
	nobody = iota
	anyToken
	reader
	writer
	admin
)

// demands has, for each operation of the OpenAPI document, the least role that may call it, and the query and the
// body of a valid request.
var demands = map[string]struct {
	role        int
	query, body string
}{
	"Get": {role: reader}, "Put": {role: writer}, "Patch": {writer, "", "{}"}, "Delete": {role: writer}, "Add": {role: writer},
	"Touch": {role: writer}, "Increment": {writer, "field=n", ""}, "Take": {role: writer},
	"Batch": {writer, "", `{"operations": [{"op": "take", "collection": "c", "key": "k"}]}`},
	"Scan":  {role: reader}, "ScanByPost": {role: reader}, "Count": {role: reader}, "CountByPost": {role: reader},
	"TouchMatching": {writer, "prefix=none&persist", ""}, "DeleteMatching": {writer, "prefix=none", ""},
	"Watch": {reader, "no_follow", ""}, "Why": {role: reader},
	"ListAllConsumers": {role: anyToken}, "ListConsumers": {role: reader}, "ClaimConsumer": {writer, "holder=12345678", ""},
	"AcknowledgeConsumer": {writer, "holder=12345678&revision=0", ""}, "SeekConsumer": {admin, "revision=0", ""}, "RemoveConsumer": {role: admin},
	"ListCollections": {role: anyToken}, "GetCollection": {role: reader}, "SetCollection": {role: admin}, "DropCollection": {role: admin},
	"ListIndexes": {role: reader}, "CreateIndex": {admin, "fields=a", ""}, "DropIndex": {role: admin},
	"GetPolicy": {role: reader}, "ClearRules": {role: admin}, "SetRule": {admin, "idle=1h", ""}, "ClearRule": {role: admin},
	"PreviewRule": {reader, "idle=1h", ""}, "Pause": {role: admin}, "Resume": {role: admin}, "Rescue": {role: admin},
	"Hold": {role: admin}, "Release": {role: admin}, "HoldMatching": {admin, "", `{"where": {"a": 1}}`}, "ReleaseMatter": {role: admin},
	"Erase": {role: admin}, "EraseMatching": {admin, "", `{"where": {"a": 1}}`}, "ReadWholeAuditLog": {role: admin}, "ReadAuditLog": {role: admin},
	"ListAllActions": {role: anyToken}, "ListActions": {role: reader}, "GetAction": {role: reader}, "CreateAction": {admin, "archive=file:///none", ""},
	"PauseAction": {role: admin}, "ResumeAction": {role: admin}, "RetryAction": {role: admin}, "SkipActionEvent": {admin, "revision=1", ""}, "RemoveAction": {role: admin},
	"Status": {role: reader}, "Ping": {role: anyToken}, "AdvanceClock": {admin, "by=0s", ""}, "GetOpenAPI": {role: nobody},
}

// eachOperation visits the operations of the document that a member serves, each with a valid request.
func eachOperation(c caller, visit func(operation *openapi3.Operation, pattern, request string)) {
	served := must(openapi3.NewLoader().LoadFromData([]byte(c.ok("GET /v1/openapi.json", "").body)))
	if err := served.Validate(c.t.Context()); err != nil {
		c.t.Fatal(err)
	}
	placeholders := strings.NewReplacer("{collection}", "c", "{key}", "k", "{name}", "x")
	for _, path := range served.Paths.InMatchingOrder() {
		for verb, operation := range served.Paths.Value(path).Operations() {
			visit(operation, verb+" "+path, verb+" "+placeholders.Replace(path)+"?"+demands[operation.OperationID].query)
		}
	}
}

func TestOpenAPIDocumentIsValidAndMatchesTheRoutes(t *testing.T) {
	c := start(t)
	var described []string
	eachOperation(c, func(operation *openapi3.Operation, pattern, request string) {
		described = append(described, pattern)
		// The refusal of an unknown parameter comes from the route, and lists those that it takes.
		names := []string{}
		for _, p := range operation.Parameters {
			if p.Value.Description == "" {
				t.Errorf("%s does not describe %s", pattern, p.Value.Name)
			}
			if p.Value.In == openapi3.ParameterInQuery {
				names = append(names, p.Value.Name)
			}
		}
		if len(names) == 0 {
			names = []string{"none"}
		}
		c.send(request+"&unknown=1", "").is(http.StatusBadRequest).has("takes " + strings.Join(names, ", ") + `"`)
	})
	equal(t, strings.Join(slices.Sorted(slices.Values(described)), "\n"), strings.Join(slices.Sorted(slices.Values(httpapi.Patterns())), "\n"))
	equal(t, len(demands), len(described))
}

func TestEveryRouteRefusesAMissingWrongOrWeakToken(t *testing.T) {
	t.Parallel()
	keys, config := must(testcluster.MakeKeys(t.TempDir())), server.Ephemeral(t.TempDir())
	config.Certs, config.TestClock = keys.Dir, true
	c := startWith(t, config)
	c.base, c.web.TLSClientConfig = "https://"+c.server.HTTPAddress, keys.TLS
	db := must(client.Dial(t.Context(), []string{c.server.Address}, append(keys.Options(), client.Timeout(time.Minute))...))
	defer func() { check(db.Close()) }()
	holding := func(role client.Role, collections ...string) caller {
		token, _, err := db.CreateToken(t.Context(), client.Grant{Role: role, Collections: collections})
		holder := c
		holder.token = must(token, err)
		return holder
	}
	stranger := c
	stranger.token = "root:wrong"
	holders := map[int]caller{
		anyToken: holding(client.RoleAdmin, "other"), reader: holding(client.RoleRead), writer: holding(client.RoleWrite), admin: holding(client.RoleAdmin),
	}
	eachOperation(c, func(operation *openapi3.Operation, _, request string) {
		demand := demands[operation.OperationID]
		for _, who := range []caller{c, stranger} {
			if demand.role != nobody {
				equal(t, who.send(request, demand.body).is(http.StatusUnauthorized).header.Get("WWW-Authenticate"), "Bearer")
			}
		}
		for role, holder := range holders {
			if r := holder.send(request, demand.body); role < demand.role {
				r.is(http.StatusForbidden)
			} else if r.status == http.StatusForbidden || r.status == http.StatusUnauthorized || r.status >= http.StatusInternalServerError {
				r.is(http.StatusOK)
			}
		}
	})

	c.send("GET c", "").has("Authorization: Bearer")

	// Each token has its own keys, so none can get another's reply.
	holders[writer].ok("POST counts/increment/k?field=n", "", "Idempotency-Key: 1").has(`"n":1`)
	holders[admin].ok("POST counts/increment/k?field=n", "", "Idempotency-Key: 1").has(`"n":2`)
	holders[admin].ok("GET counts/records/k", "", "Host: db.example.com")

	watcher := holding(client.RoleRead)
	next := watcher.events("c/events")
	id, _, _ := strings.Cut(watcher.token, ":")
	check(db.RevokeToken(t.Context(), id))
	b := next()
	for b.id != "" {
		b = next()
	}
	equal(t, reply{body: b.data}.member("reason"), "unauthenticated")
}

func TestAnotherSiteCanMakeNoRequest(t *testing.T) {
	c := start(t)
	eachOperation(c, func(_ *openapi3.Operation, _, request string) {
		for _, header := range []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: http://other.test", "Origin: null"} {
			c.send(request, "", header).is(http.StatusForbidden).has("cross_origin")
		}
		c.send(request, "", "Host: rebound.example").is(http.StatusMisdirectedRequest)
	})
	c.ok("PUT c/records/k", "x", "Host: localhost", "Sec-Fetch-Site: same-origin").has(`"revision":1,`)
	equal(t, c.send("OPTIONS c/records/k", "", "Origin: http://other.test").header.Get("Access-Control-Allow-Origin"), "")
}

func TestRequestsAreCounted(t *testing.T) {
	c := start(t)
	c.ok("PUT c/records/k", "x")
	c.send("GET c/records/none", "")
	c.send("GET /v1/none", "")
	c.events("c/events")()
	resp, err := c.web.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, c.base+"/metrics", nil)))
	check(err)
	defer func() { check(resp.Body.Close()) }()
	reply{t: t, body: string(must(io.ReadAll(resp.Body)))}.has(
		`lapse_requests_total{door="http",method="Put",outcome="ok"} 1`, `lapse_requests_total{door="http",method="Get",outcome="not_found"} 1`,
		`lapse_requests_total{door="http",method="unknown",outcome="invalid"} 1`, `lapse_open_streams{door="http",method="Watch"} 1`)
}
