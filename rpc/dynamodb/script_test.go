package dynamodb_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node"
)

// shorthands lets a script leave out the quotes around names, and write s(a), n(1) and b(AA==) for typed values.
var shorthands = [][2]string{
	{`\bs\(([^)]*)\)`, `{"S":"$1"}`}, {`\bn\(([^)]*)\)`, `{"N":"$1"}`}, {`\bb\(([^)]*)\)`, `{"B":"$1"}`},
	{`([{,]\s*)([:#]?\w+): `, `$1"$2":`},
	{`"Names"`, `"ExpressionAttributeNames"`}, {`"Values"`, `"ExpressionAttributeValues"`},
}

// longhands does the reverse to a reply, and takes the table's random id out of it.
var longhands = [][2]string{
	{`\{"S":"([^"]*)"\}`, `s($1)`}, {`\{"N":"([^"]*)"\}`, `n($1)`}, {`\{"B":"([^"]*)"\}`, `b($1)`},
	{`"TableId":"[^"]*",|"eventID":"[0-9a-f]{32}",|com\.amazon[\w.]*#|arn:aws:dynamodb:us-east-1:000000000000:`, ``}, {`(shardId)-\d{20}-\w{8}`, `$1`},
	{`"(\w+)":`, `$1: `}, {`(\w|["})\]]),(["{\w])`, `$1, $2`}, {`, (\{eventName)`, ",\n  $1"},
}

func rewrite(text string, rules [][2]string) string {
	for _, rule := range rules {
		text = regexp.MustCompile(rule[0]).ReplaceAllString(text, rule[1])
	}
	return text
}

// script remembers the last of some fields of the replies, for a later request to name as $ShardId.
type script struct {
	*fixture
	remembered map[string]string
}

var memorable = regexp.MustCompile(`"(?:Latest|Next)?(StreamArn|ShardId|ShardIterator)":("[^"]*")`)

var tableID = regexp.MustCompile(`[0-9a-f-]{36}`)

// A command in capitals is an operation, with a request on each line of its input and
// perhaps id= and attempt= for an SDK's retries. With quiet, a success prints ok.
func (s *script) request(d *datadriven.TestData) (replies string) {
	var headers []string
	for _, arg := range d.CmdArgs {
		switch arg.Key {
		case "id":
			headers = append(headers, "Amz-Sdk-Invocation-Id", arg.Vals[0])
		case "attempt":
			headers = append(headers, "Amz-Sdk-Request", "attempt="+arg.Vals[0]+"; max=3")
		}
	}
	for body := range strings.SplitSeq(strings.ReplaceAll(d.Input, "\n ", ""), "\n") {
		for name, value := range s.remembered {
			body = strings.ReplaceAll(body, "$"+name, value)
		}
		status, reply := s.post(d.Cmd, rewrite(body, shorthands), headers...)
		for _, field := range memorable.FindAllStringSubmatch(reply, -1) {
			s.remembered[field[1]] = field[2]
		}
		if status == 200 && d.HasArg("quiet") {
			reply = "ok"
		}
		replies += rewrite(reply, longhands) + "\n"
	}
	return replies
}

// The other commands move the clock, or go through gRPC: command COLLECTION [KEY].
func (s *script) run(t *testing.T, d *datadriven.TestData) string {
	if d.Cmd[0] < 'a' {
		return s.request(d)
	}
	c, out := s.db.Collection(d.CmdArgs[0].Key), ""
	switch d.Cmd {
	case "advance":
		s.clock.Advance(need(time.ParseDuration(d.CmdArgs[0].Key))(t))
	case "pause":
		s.must(c.Pause(s.ctx))
	case "sweep":
		s.must(c.Resume(s.ctx))
		s.until("it is swept", func() bool { return need(c.Info(s.ctx))(t).Backlog == 0 })
	case "put":
		need(c.Put(s.ctx, d.CmdArgs[1].Key, json.RawMessage(d.Input)))(t)
	case "hold":
		need(c.Hold(s.ctx, d.CmdArgs[1].Key))(t)
	case "hold-all":
		s.must(c.HoldWhere(s.ctx, "{}", client.Matter("acme")))
	case "min-retention":
		s.must(c.Configure(s.ctx, client.MinRetention(need(time.ParseDuration(d.CmdArgs[1].Key))(t))))
	case "unset":
		if _, err := c.SetRule(s.ctx, client.Rule{Name: "unset", Unset: d.CmdArgs[1].Key, Lifetime: time.Minute}); err != nil {
			out = err.Error()
		}
	case "drop-index":
		s.must(c.DropIndex(s.ctx, d.CmdArgs[1].Key))
	case "feed":
		s.must(c.Configure(s.ctx, client.Feed(client.FeedMode(d.CmdArgs[1].Key))))
	case "definition":
		need(s.Node.Read(s.ctx, node.Linearizable, access.Need{}, func(r *query.Reader) error {
			out = tableID.ReplaceAllString(string(r.Settings(d.CmdArgs[0].Key).Schema.Definition), "…")
			return nil
		}))(t)
	case "scan":
		var options []client.Option
		if d.Input != "" {
			options = append(options, client.Where(d.Input))
		}
		for record, err := range c.Scan(s.ctx, options...) {
			s.must(err)
			out += strings.TrimSpace(fmt.Sprintf("%s %s", record.Key, record.Problem)) + "\n"
		}
		out += fmt.Sprintln(need(c.Info(s.ctx))(t).Invalid, "invalid")
	default:
		s.must(errors.New("there is no command " + d.Cmd))
	}
	return out
}

func TestScripts(t *testing.T) {
	t.Parallel()
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, (&script{start(t, year2030, nil), map[string]string{}}).run)
	})
}
