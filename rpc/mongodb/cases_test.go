package mongodb_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.yaml.in/yaml/v3"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// A case is commands, each with a part of its reply; testdata/README.md gives the format.
type testCase struct {
	Name  string
	Steps []step
}

type step struct {
	Command, Expect yaml.Node
	At              int
	Wait            bool
	Follow          *bool
	KeyOrder        bool `yaml:"keyOrder"`
}

func loadCases(t testing.TB) (cases []testCase) {
	for line := range strings.Lines(string(need(os.ReadFile("testdata/recorded.jsonl"))(t))) {
		cases = append(cases, testCase{})
		need(0, yaml.Unmarshal([]byte(line), &cases[len(cases)-1]))(t)
	}
	for line := range strings.Lines(string(need(os.ReadFile("testdata/documented.txt"))(t))) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "# "); ok {
			cases = append(cases, testCase{Name: name})
		} else if command, expect, ok := strings.Cut(line, " => "); ok {
			s := step{KeyOrder: true}
			need(0, yaml.Unmarshal(fmt.Appendf(nil, "{command: %s, expect: %s}", command, expect), &s))(t)
			cases[len(cases)-1].Steps = append(cases[len(cases)-1].Steps, s)
		} else if line != "\n" {
			t.Fatalf("neither a name nor a step: %s", line)
		}
	}
	return cases
}

// latestWait is the last deadline that a step waits for. MongoDB is given 12 s for its sweep, and the door none.
const latestWait = 5 * time.Second

func TestCases(t *testing.T) {
	t.Parallel()
	f := start(t)
	for i, c := range loadCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			r := &replay{socket: f.socket(), db: fmt.Sprint("case", i), now: f.now()}
			r.t = t
			for n, s := range c.Steps {
				reach := func(d time.Duration) { f.clock.Advance(max(r.now.Add(d).Sub(f.now()), 0)) }
				reach(time.Duration(s.At) * time.Millisecond)
				problem := r.check(s)
				if problem != "" && s.Wait {
					reach(latestWait)
					problem = r.check(s)
				}
				if problem != "" {
					t.Fatalf("step %d: %s", n+1, problem)
				}
			}
		})
	}
}

type replay struct {
	socket
	db     string
	now    time.Time
	cursor bson.RawValue
	step   step
	verb   string
	sorted bool
}

func (r *replay) check(s step) string {
	command := r.resolve(&s.Command)
	r.step, r.verb = s, s.Command.Content[0].Value
	r.sorted = r.verb == "getMore" || strings.Contains(string(document.ToJSON(command.Value)), `sort":`) || s.KeyOrder
	reply := r.send(command.Value)
	for _, unasked := range []string{"writeErrors", "writeConcernError", "upserted", "code"} {
		if document.Field(reply, unasked).Type != 0 && child(&s.Expect, unasked) == nil {
			return fmt.Sprintf("got %s", document.ToJSON(reply))
		}
	}
	if problem := r.differ(&s.Expect, value.Object(reply), "reply", false, true); problem != "" {
		return fmt.Sprintf("%s\nin %s", problem, document.ToExactJSON(reply))
	}
	return ""
}

// send drains a cursor into its first batch, unless the step leaves it open.
func (r *replay) send(command bson.Raw) bson.Raw {
	reply := r.run(r.db, command)
	cursor, _ := document.Field(reply, "cursor").DocumentOK()
	if id := document.Field(cursor, "id"); value.Truthy(id) {
		r.cursor = id
	}
	if !value.Truthy(document.Field(cursor, "id")) || r.step.Follow != nil && !*r.step.Follow {
		return reply
	}
	name, batch := value.First(value.Object(cursor))
	_, collection, _ := strings.Cut(document.Field(cursor, "ns").StringValue(), ".")
	rest := r.send(value.With("getMore", r.cursor).Add("collection", value.Text(collection)).Raw()).Lookup("cursor", "nextBatch")
	whole := value.With(name, value.Array(append(value.Elements(batch), value.Elements(rest)...)...))
	return value.With("cursor", whole.Add("id", value.Long(0)).Add("ns", document.Field(cursor, "ns")).Value()).Add("ok", document.Field(reply, "ok")).Raw()
}

func child(n *yaml.Node, name string) *yaml.Node {
	for pair := range slices.Chunk(n.Content, 2) {
		if pair[0].Value == name {
			return pair[1]
		}
	}
	return nil
}

// tag is the only key of an object that has one.
func tag(n *yaml.Node) string {
	if n.Kind == yaml.MappingNode && len(n.Content) == 2 {
		return n.Content[0].Value
	}
	return ""
}

func (r *replay) resolve(n *yaml.Node) bson.RawValue {
	return document.Field(need(document.FromJSON([]byte(`{"v":`+r.spell(n)+`}`)))(r.t), "v")
}

func (r *replay) spell(n *yaml.Node) string {
	switch tag(n) {
	case "$now":
		return fmt.Sprintf(`{"$date":%d}`, r.now.UnixMilli()+need(strconv.ParseInt(n.Content[1].Value, 10, 64))(r.t))
	case "$cursor":
		id, _ := value.Whole(r.cursor)
		return fmt.Sprintf(`{"$numberLong":"%d"}`, id)
	case "$ns":
		return strconv.Quote(r.db + "." + n.Content[1].Value)
	}
	var text strings.Builder
	for i, part := range n.Content {
		if i%2 == 1 && n.Kind == yaml.MappingNode {
			text.WriteString(":")
		} else if i > 0 {
			text.WriteString(",")
		}
		text.WriteString(r.spell(part))
	}
	switch {
	case n.Kind == yaml.MappingNode:
		return "{" + text.String() + "}"
	case n.Kind == yaml.SequenceNode:
		return "[" + text.String() + "]"
	case n.Tag == "!!str":
		return string(need(json.Marshal(n.Value))(r.t))
	}
	return n.Value
}

// differ describes the first difference, if any. With whole, an object may have no further fields.
func (r *replay) differ(want *yaml.Node, got bson.RawValue, path string, whole, ordered bool) string {
	same := false
	switch {
	case tag(want) == "$absent":
		same = got.Type == 0
	case got.Type == 0:
	case tag(want) == "$any" && want.Content[1].Value == "openCursor":
		same = got.Type == bson.TypeInt64 && got.Int64() != 0
	case tag(want) == "$any":
		same = slices.Contains(filter.TypesNamed(want.Content[1].Value), got.Type)
	case want.Tag == "!!int" || want.Tag == "!!float":
		same = got.Type != bson.TypeDecimal128 && value.Equal(r.resolve(want), got)
	case want.Kind == yaml.SequenceNode:
		if elements := value.Elements(got); got.Type == bson.TypeArray && len(elements) == len(want.Content) {
			return r.differInElements(want, elements, path, whole, ordered)
		}
	case want.Kind == yaml.ScalarNode || strings.HasPrefix(tag(want), "$") && r.resolve(want).Type != bson.TypeEmbeddedDocument:
		same = r.resolve(want).Equal(got)
	case got.Type == bson.TypeEmbeddedDocument:
		return r.differInFields(want, got.Value, path, whole)
	}
	if same {
		return ""
	}
	return fmt.Sprintf("%s: want %s", path, r.spell(want))
}

func (r *replay) differInElements(want *yaml.Node, got []bson.RawValue, path string, whole, ordered bool) string {
	for i, element := range want.Content {
		differs := func(v bson.RawValue) string { return r.differ(element, v, fmt.Sprintf("%s[%d]", path, i), whole, true) }
		at := slices.IndexFunc(got, func(v bson.RawValue) bool { return differs(v) == "" })
		if at < 0 || ordered && at > 0 {
			return differs(got[0])
		}
		got = slices.Delete(got, at, at+1)
	}
	return ""
}

func (r *replay) differInFields(want *yaml.Node, got bson.Raw, path string, whole bool) string {
	var wanted, found []string
	for name := range document.Fields(got) {
		found = append(found, string(name))
	}
	for pair := range slices.Chunk(want.Content, 2) {
		name := pair[0].Value
		batch := name == "firstBatch" || name == "nextBatch"
		stored := slices.Contains([]string{"value", "values", "key", "keyPattern", "keyValue", "partialFilterExpression", "validator"}, name) ||
			batch && !strings.HasPrefix(r.verb, "list")
		ordered := whole || name != "values" && (r.sorted || !batch)
		if problem := r.differ(pair[1], document.Field(got, name), path+"."+name, whole || stored, ordered); problem != "" {
			return problem
		}
		wanted = append(wanted, name)
	}
	if !r.step.KeyOrder {
		slices.Sort(wanted)
		slices.Sort(found)
	}
	if whole && !slices.Equal(wanted, found) {
		return fmt.Sprintf("%s: want the fields %q", path, wanted)
	}
	return ""
}

// Each value of each command is replaced in turn by one of another kind.
func TestNoCommandMeetsABug(t *testing.T) {
	t.Parallel()
	r := &replay{socket: start(t).socket(), now: time.Now()}
	var odd yaml.Node
	need(0, yaml.Unmarshal([]byte(`[null, -1, 9223372036854775807, "", $a, a.$.b, [], [[]], {}, {"": {$each: 1}}, {$undefined: true},
		{$numberDecimal: NaN}, {$regularExpression: {pattern: a, options: ""}}, {$binary: {base64: "", subType: "02"}}]`), &odd))(t)
	strangers, turn := value.Elements(r.resolve(odd.Content[0])), 0
	for i, c := range loadCases(t) {
		r.db = fmt.Sprint("case", i)
		for _, s := range c.Steps {
			command := r.resolve(&s.Command)
			if verb := s.Command.Content[0].Value; verb != "insert" && !strings.HasPrefix(c.Name, "ttl/") {
				for mutant := range mutants(command, func() bson.RawValue { turn++; return strangers[turn%len(strangers)] }) {
					if reply := r.run(r.db, mutant.Value); codeOf(reply) == 1 || document.Validate(reply) != nil {
						t.Fatalf("%s got %s", document.ToJSON(mutant.Value), reply)
					}
				}
			}
			r.run(r.db, command.Value)
		}
	}
}

func mutants(v bson.RawValue, stranger func() bson.RawValue) func(func(bson.RawValue) bool) {
	return func(yield func(bson.RawValue) bool) {
		if v.Type != bson.TypeArray && v.Type != bson.TypeEmbeddedDocument {
			return
		}
		for target, field := range document.Fields(v.Value) {
			for _, other := range append(slices.Collect(mutants(field, stranger)), stranger(), stranger()) {
				var out value.Doc
				for name, kept := range document.Fields(v.Value) {
					if string(name) == string(target) {
						kept = other
					}
					out.Add(string(name), kept)
				}
				if !yield(bson.RawValue{Type: v.Type, Value: out.Raw()}) {
					return
				}
			}
		}
	}
}

func FuzzCommand(f *testing.F) {
	r := &replay{socket: start(f).socket(), db: "fuzz", now: time.Now()}
	for _, c := range loadCases(f) {
		last := c.Steps[len(c.Steps)-1]
		f.Add([]byte(new(value.Doc).Extend(r.resolve(&last.Command).Value).Add("$db", value.Text(r.db)).Raw()[4:]))
	}
	r.run(r.db, need(document.FromJSON([]byte(`{"insert":"c","documents":[{"_id":1,"a":[1,{"b":2}],"v":"x"}]}`)))(f))
	f.Fuzz(func(t *testing.T, fields []byte) {
		body := slices.Concat(value.Int(int64(len(fields)+4)).Value, fields)
		if len(fields) == 0 {
			return // The parser of the wire has a target of its own.
		}
		if reply := (socket{r.Conn, t}).exchange(message(0, body)); codeOf(reply) == 1 || document.Validate(reply) != nil {
			t.Fatalf("got %s", reply)
		}
	})
}
