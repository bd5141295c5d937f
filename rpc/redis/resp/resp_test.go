package resp

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var errTooLarge = errors.New("too large")

// readAll reads commands of up to 200 bytes until the first error.
func readAll(input io.Reader) (commands []Command, err error) {
	for r := bufio.NewReaderSize(input, 32); ; {
		command, err := Read(r, func(bytes int) error {
			if bytes > 200 {
				return errTooLarge
			}
			return nil
		})
		if err != nil {
			return commands, err
		}
		commands = append(commands, command)
	}
}

func encode(version Version, v Value) string {
	var text strings.Builder
	w := bufio.NewWriter(&text)
	version.Write(w, v)
	_ = w.Flush()
	return text.String()
}

var inputs = map[string]string{
	"*2\r\n$3\r\nGET\r\n$0\r\n\r\n":                                         `["GET" ""] EOF`,
	"*1\r\n$4\r\na\r\nb\r\n*0\r\n*-1\r\nping\n":                             `["a\r\nb"] [] [] ["ping"] EOF`,
	"*2\r\n$1\r\na\r\n$300\r\n" + strings.Repeat("x", 300) + "\r\nping\r\n": `too large ["ping"] EOF`,
	"a b c d e f g\r\n":                                                     `too large EOF`,
	"k \"a\\x41\\n\\\"\\xZ\" 'it\\'s\\n'\r\n":                               `["k" "aA\n\"xZ" "it's\\n"] EOF`,
	" x\"y z\"\t\"\" \r\n":                                                  `["xy z" ""] EOF`,
	"get \"a\"b\r\n":                                                        "Protocol error: unbalanced quotes in request",
	"*x\r\n":                                                                "Protocol error: invalid multibulk length",
	"*99999999\r\n":                                                         "Protocol error: invalid multibulk length",
	"*1\n":                                                                  "Protocol error: invalid multibulk length",
	"*" + strings.Repeat("1", 100):                                          "Protocol error: invalid multibulk length",
	"*1\r\n:1\r\n":                                                          "Protocol error: expected '$', got ':'",
	"*1\r\n$-1\r\n":                                                         "Protocol error: invalid bulk length",
	"*1\r\n$999999999999\r\n":                                               "Protocol error: invalid bulk length",
	"*1\r\n$1\r\nabc\r\n":                                                   "Protocol error: a bulk string is longer than its length",
	"*2\r\n$1\r\na\r\n$5\r\nab":                                             "EOF",
	"host: localhost\r\n":                                                   "Protocol error: this port speaks the protocol of Redis, not HTTP",
	strings.Repeat("a", maxInline+1):                                        "Protocol error: too big inline request",
}

func TestRead(t *testing.T) {
	for input, want := range inputs {
		commands, err := readAll(strings.NewReader(input))
		var got []string
		for _, command := range commands {
			if command.Refusal != nil {
				got = append(got, command.Refusal.Error())
			} else {
				got = append(got, fmt.Sprintf("%q", command.Args))
			}
		}
		if got := strings.Join(append(got, err.Error()), " "); got != want {
			t.Errorf("%.60q: got %s, want %s", input, got, want)
		}
	}
}

func TestWrite(t *testing.T) {
	for _, c := range []struct {
		value        Value
		resp2, resp3 string
	}{
		{Null, "$-1 ", "_ "},
		{NullArray, "*-1 ", "_ "},
		{Errorf("ERR a\r\n+OK"), "-ERR a  +OK ", "-ERR a  +OK "},
		{Double(1e21), "$5 1e+21 ", ",1e+21 "},
		{Double(1700000000000.5), "$15 1700000000000.5 ", ",1700000000000.5 "},
		{Double(math.Inf(-1)), "$4 -inf ", ",-inf "},
		{Verbatim("a"), "$1 a ", "=5 txt:a "},
		{Map(Bulk("a"), Int(-1)), "*2 $1 a :-1 ", "%1 $1 a :-1 "},
		{Set(OK), "*1 +OK ", "~1 +OK "},
		{Push(), "*0 ", ">0 "},
		{Pairs(Int(1), Int(2), Int(3), Int(4)), "*4 :1 :2 :3 :4 ", "*2 *2 :1 :2 *2 :3 :4 "},
	} {
		for version, want := range map[Version]string{2: c.resp2, 3: c.resp3} {
			if got := strings.ReplaceAll(encode(version, c.value), "\r\n", " "); got != want {
				t.Errorf("RESP%d: got %q, want %q", version, got, want)
			}
		}
	}
}

// FuzzRead checks that commands do not depend on how their bytes arrive, and that each is read back as it is written.
func FuzzRead(f *testing.F) {
	for input := range inputs {
		f.Add(input[:min(len(input), 400)])
	}
	f.Fuzz(func(t *testing.T, input string) {
		commands, _ := readAll(strings.NewReader(input))
		if trickled, _ := readAll(iotest.OneByteReader(strings.NewReader(input))); !reflect.DeepEqual(commands, trickled) {
			t.Fatalf("got %v at once, and %v byte by byte", commands, trickled)
		}
		for _, command := range commands {
			again, err := readAll(strings.NewReader(encode(2, Array(Bulks(command.Args...)...))))
			if !errors.Is(err, io.EOF) || len(again) != 1 || !slices.Equal(again[0].Args, command.Args) {
				t.Fatalf("%q was read back as %v, %v", command.Args, again, err)
			}
		}
	})
}
