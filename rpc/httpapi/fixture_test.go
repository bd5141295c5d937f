package httpapi_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc/httpapi"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

// document is the OpenAPI document, changed so that a reply may have no member which it does not describe.
var document = sync.OnceValue(func() *openapi3.T {
	loaded := must(openapi3.NewLoader().LoadFromData(must(json.Marshal(httpapi.Document()))))
	for _, schema := range loaded.Components.Schemas {
		schema.Value.AdditionalProperties.Has = new(false)
	}
	return loaded
})

// caller makes requests to one member, and holds every reply against the OpenAPI document.
type caller struct {
	t      *testing.T
	server *server.Server
	base   string
	web    *http.Transport
	token  string
}

// start starts a node with a test clock.
func start(t *testing.T) caller {
	t.Parallel()
	config := server.Ephemeral(t.TempDir())
	config.TestClock = true
	return startWith(t, config)
}

func startWith(t *testing.T, config server.Config) caller {
	s := must(server.Start(config))
	c := caller{t: t, server: s, base: "http://" + s.HTTPAddress, web: &http.Transport{}}
	t.Cleanup(func() {
		c.web.CloseIdleConnections()
		check(s.Close())
	})
	return c
}

type reply struct {
	t       *testing.T
	request string
	status  int
	header  http.Header
	body    string
}

// open sends a request, given as "VERB PATH". A path that does not start with /v1 is below /v1/collections/. A body that
// starts with { is JSON, unless the headers, which are "Name: value", say otherwise.
func (c caller) open(request, body string, headers ...string) *http.Response {
	verb, path, _ := strings.Cut(request, " ")
	if !strings.HasPrefix(path, "/v1") {
		path = "/v1/collections/" + path
	}
	req := must(http.NewRequestWithContext(c.t.Context(), verb, c.base+path, strings.NewReader(body)))
	if strings.HasPrefix(body, "{") {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	if req.Host = req.Header.Get("Host"); req.Header.Get("Transfer-Encoding") != "" {
		req.ContentLength = -1
	}
	return must(c.web.RoundTrip(req))
}

func (c caller) send(request, body string, headers ...string) reply {
	c.t.Helper()
	resp := c.open(request, body, headers...)
	defer func() { check(resp.Body.Close()) }()
	r := reply{c.t, request, resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))}
	if r.header.Get("Cache-Control") != "no-store" || r.header.Get("X-Content-Type-Options") != "nosniff" {
		c.t.Errorf("%s has the headers %v", request, r.header)
	}
	schema := document().Components.Schemas["Error"]
	if r.status == http.StatusOK {
		operation := operationOf(resp.Request)
		if resp.Request.URL.Query().Has("raw") || operation == nil || operation.OperationID == "Watch" {
			return r
		}
		schema = operation.Responses.Status(r.status).Value.Content.Get(r.header.Get("Content-Type")).Schema
	}
	c.conforms(request, schema, r.body)
	return r
}

func (c caller) conforms(what string, schema *openapi3.SchemaRef, text string) {
	c.t.Helper()
	var value any
	err := json.Unmarshal([]byte(text), &value)
	if err == nil {
		err = schema.Value.VisitJSON(value)
	}
	if err != nil {
		c.t.Errorf("%s: %.200s is not as the document says: %.400v", what, text, err)
	}
}

// pathPatterns has a regular expression for each path of the document.
var pathPatterns = sync.OnceValue(func() map[string]*regexp.Regexp {
	patterns, placeholders := map[string]*regexp.Regexp{}, strings.NewReplacer("{collection}", "[^/]+", "{name}", "[^/]+", "{key}", ".*")
	for path := range document().Paths.Map() {
		patterns[path] = regexp.MustCompile("^" + placeholders.Replace(path) + "$")
	}
	return patterns
})

func operationOf(req *http.Request) *openapi3.Operation {
	for path, pattern := range pathPatterns() {
		if pattern.MatchString(req.URL.EscapedPath()) {
			return document().Paths.Value(path).GetOperation(req.Method)
		}
	}
	return nil
}

// ok sends a request that has to succeed.
func (c caller) ok(request, body string, headers ...string) reply {
	c.t.Helper()
	return c.send(request, body, headers...).is(http.StatusOK)
}

func (c caller) advance(by string) { c.ok("POST /v1/clock/advance?by="+by, "") }

func (r reply) is(status int) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Errorf("%.100s: status %d, want %d: %.300s", r.request, r.status, status, r.body)
	}
	return r
}

// has requires the body to contain each of some texts.
func (r reply) has(texts ...string) reply {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.body, text) {
			r.t.Errorf("%.100s: %.600s lacks %s", r.request, r.body, text)
		}
	}
	return r
}

// member returns a member of the reply as text.
func (r reply) member(name string) string {
	var members map[string]any
	check(json.Unmarshal([]byte(r.body), &members))
	return fmt.Sprint(members[name])
}

// keys returns the keys of the reply's records, with spaces between them.
func (r reply) keys() string {
	var page struct{ Records []struct{ Key string } }
	check(json.Unmarshal([]byte(r.body), &page))
	var keys []string
	for _, record := range page.Records {
		keys = append(keys, record.Key)
	}
	return strings.Join(keys, " ")
}

// block is the lines of a stream of events up to an empty one.
type block struct{ id, event, data string }

// events opens a stream, and returns a function that reads its next block. That is empty at the end.
func (c caller) events(path string, headers ...string) func() block {
	resp := c.open("GET "+path, "", headers...)
	c.t.Cleanup(func() { check(resp.Body.Close()) })
	equal(c.t, resp.Header.Get("Content-Type"), "text/event-stream")
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, 32<<20)
	return func() (b block) {
		for lines.Scan() && lines.Text() != "" {
			switch name, value, _ := strings.Cut(lines.Text(), ": "); name {
			case "id":
				b.id = value
			case "event":
				b.event = value
			case "data":
				b.data = value
			}
		}
		if b.event == "error" {
			c.conforms(path, document().Components.Schemas["Error"], b.data)
		} else if b.data != "" {
			c.conforms(path, document().Components.Schemas["Event"], b.data)
		}
		return b
	}
}

// history returns the events that a query selects from the feed so far, each as "ID CAUSE KEY".
func (c caller) history(path string, headers ...string) string {
	var all []string
	next := c.events(path+"&no_follow", headers...)
	for b := next(); b != (block{}); b = next() {
		if e := (reply{body: b.data}); b.data != "" {
			all = append(all, b.id+" "+e.member("cause")+" "+e.member("key"))
		}
	}
	return strings.Join(all, "; ")
}
