package dynamodb_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lapse/lapse/testkit/testaws"
)

func TestARequestOverTheLimitIsRefusedUnread(t *testing.T) {
	t.Parallel()
	f := start(t, year2030, nil)
	if status, reply := f.post("PutItem", strings.Repeat(" ", 16<<20+1), "Expect", "100-continue"); status != http.StatusRequestEntityTooLarge {
		t.Errorf("it gets %d, %s", status, reply)
	}
}

func TestALongListIsRefusedBeforeItIsBuilt(t *testing.T) {
	t.Parallel()
	_, reply := start(t, year2030, nil).post("TransactGetItems", `{"TransactItems": [`+strings.Repeat("{},", 5000)+`{}]}`)
	if !strings.Contains(reply, "more than 1000 elements") {
		t.Errorf("it gets %s", reply)
	}
}

var (
	block = regexp.MustCompile(`(?m)^([A-Z]\w+).*\n((?:[{ ].*\n)+)----`)
	// member finds a name and the start of its value.
	member = regexp.MustCompile(`"[^"]+":`)
)

// scripted returns the scripts' requests, by operation.
func scripted(t testing.TB) (requests [][2]string) {
	for _, path := range need(filepath.Glob("testdata/scripts/*"))(t) {
		for _, b := range block.FindAllStringSubmatch(string(need(os.ReadFile(path))(t)), -1) {
			for body := range strings.Lines(strings.ReplaceAll(b[2], "\n ", "")) {
				requests = append(requests, [2]string{b[1], rewrite(body, shorthands)})
			}
		}
	}
	return requests
}

// answers demands a reply, which a panic would not give, that puts no blame on the server.
func (f *fixture) answers(operation, body string) {
	f.t.Helper()
	if status, reply := f.post(operation, body); status != http.StatusOK && status != http.StatusBadRequest {
		f.t.Fatalf("%s of %s gets %d, %s", operation, body, status, reply)
	}
}

// Each value of each scripted request is replaced in turn.
func TestNoMisshapenRequestFailsTheServer(t *testing.T) {
	t.Parallel()
	f, tried := start(t, year2030, nil), 0
	for _, request := range scripted(t) {
		operation, body := request[0], request[1]
		f.answers(operation, body)
		for i, name := range member.FindAllStringIndex(body, -1) {
			end, depth := name[1], 0
			for quoted := false; end < len(body) && (quoted || depth > 0 || !strings.ContainsRune(",}", rune(body[end]))); end++ {
				if quoted = quoted != (body[end] == '"'); !quoted {
					depth += strings.Count("{[", body[end:end+1]) - strings.Count("}]", body[end:end+1])
				}
			}
			for _, value := range []string{"null", []string{"{}", `""`, "[null]", "[]", "[{}]", "-1"}[(i+tried)%6]} {
				f.answers(operation, body[:name[1]]+value+body[end:])
			}
		}
		tried++
	}
	if tried < 100 {
		t.Errorf("only %d requests were found", tried)
	}
}

func FuzzRequests(f *testing.F) {
	member := start(f, year2030, nil)
	need(member.sdk(testaws.Config{}).CreateTable(member.ctx, testaws.Table(*tab)))(f)
	for _, request := range scripted(f) {
		if request[0] != "DeleteTable" {
			f.Add(request[0], request[1])
		}
	}
	f.Fuzz(func(t *testing.T, operation, body string) {
		each := *member
		each.t, each.ctx = t, t.Context()
		each.answers(strings.Trim(fmt.Sprintf("%+q", operation), `"`), body)
	})
}
