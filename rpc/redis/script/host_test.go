package script

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/lapse/lapse/rpc/redis/resp"
)

// fakeHost has a few commands on strings, and a clock that stands still. The key "list" has another type.
type fakeHost struct {
	strings                   map[string]string
	held, paces, calls        int
	callErr, holdErr, paceErr error
}

func newFakeHost() *fakeHost { return &fakeHost{strings: map[string]string{}} }

func (h *fakeHost) Call(args []string) (resp.Value, error) {
	h.calls++
	if h.callErr != nil {
		return resp.Null, h.callErr
	}
	switch name := args[0]; {
	case name == "TIME":
		return resp.Array(resp.Bulks("1800000000", "250000")...), nil
	case len(args) < 2:
	case name == "ECHO":
		return resp.Bulk(args[1]), nil
	case args[1] == "list":
		return resp.Errorf("WRONGTYPE Operation against a key holding the wrong kind of value"), nil
	case name == "GET":
		if text, ok := h.strings[args[1]]; ok {
			return resp.Bulk(text), nil
		}
		return resp.Null, nil
	case name == "DEL":
		_, found := h.strings[args[1]]
		delete(h.strings, args[1])
		return resp.Bool(found), nil
	case name == "SET" && len(args) > 2:
		h.strings[args[1]] = args[2]
		return resp.OK, nil
	}
	return resp.Errorf("ERR unknown command"), nil
}

func (h *fakeHost) Reserve(bytes int) error {
	h.held += bytes
	return h.holdErr
}

func (h *fakeHost) Pace() error {
	h.paces++
	return h.paceErr
}

// eval compiles and runs a script. Like the door, it answers an error of compilation with an error reply.
func eval(host Host, source string, keys, args []string) (resp.Value, error) {
	s, err := Compile(source)
	if err != nil {
		return resp.Errorf("%v", err), nil
	}
	return s.Run(host, keys, args)
}

var errorPosition = regexp.MustCompile(` script: [0-9a-f]{40}, on @user_script:(\d+)\.$`)

// render writes a reply on one line, as RESP2 would have it. It shortens the position at the end of an error.
func render(v resp.Value) string {
	switch v.Kind {
	case resp.KindNull, resp.KindNullArray:
		return "null"
	case resp.KindStatus:
		return "+" + v.Text
	case resp.KindError:
		return "-" + errorPosition.ReplaceAllString(v.Text, " (line $1)")
	case resp.KindInteger:
		return fmt.Sprint(v.Int)
	case resp.KindBulk, resp.KindDouble, resp.KindVerbatim:
		return fmt.Sprintf("%+q", v.Text)
	default:
		items := make([]string, len(v.Items))
		for i, item := range v.Items {
			items[i] = render(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
}
