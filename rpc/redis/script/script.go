// Package script compiles and runs the Lua scripts of EVAL in a sandbox. It owns what Redis adds to Lua: the first
// line of flags, KEYS and ARGV, the redis, cjson, cmsgpack, struct and bit libraries, and the conversions between
// replies and Lua values. Package lua, below it, owns the language and the counting of work and memory.
//
// These invariants hold:
//   - A script can reach nothing outside its own run, except through its Host.
//   - Runs share only what cannot change, so no run can see anything of another.
//   - A run ends within MaxSteps, lua.MaxMemory and lua.MaxDepth. Nothing in a script can catch or delay that
//     stop.
//   - No panic escapes Compile or Run.
//
// Start reading at Script.Run.
//
// It is internal to the server and not for import: it may change in any release.
package script

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// These are the limits of a script. Package lua has the limits on its memory and its stack.
const (
	// MaxSource is the size of the longest script, in bytes. For deeply nested source the parser needs a few
	// hundred times the source's length in memory.
	MaxSource = 64 << 10
	// MaxSteps limits the work of a run. A step takes about 10 nanoseconds.
	MaxSteps = lua.MaxSteps
	// MaxReplyDepth limits the nesting of the tables that a script returns.
	MaxReplyDepth = 128
	// MaxCalls limits the number of Redis commands that a run calls. Each call is charged MaxSteps/MaxCalls steps.
	MaxCalls = 20_000
)

// Host is the server, as a running script sees it. An error from any method stops the script.
type Host interface {
	// Call runs one command, and may keep args. An error reply is raised by redis.call and returned by redis.pcall.
	Call(args []string) (resp.Value, error)
	// Reserve is called with the number of bytes that the script has allocated since the last call. It is not
	// called for less than 32 KiB.
	Reserve(bytes int) error
	// Pace is called after about every 200 microseconds of work. It may block.
	Pace() error
}

// LimitError says that the sandbox stopped a script. Its text is a complete Redis error message, including the
// prefix ERR.
type LimitError string

func (e LimitError) Error() string { return string(e) }

// Script is a compiled script. It is immutable, and safe for concurrent use.
type Script struct {
	program  *lua.Program
	sha1     string
	readOnly bool
}

var environment = lua.NewEnvironment(map[string]any{
	"redis":    lua.Frozen(redisLibrary()),
	"cjson":    lua.Frozen(map[string]any{"encode": jsonEncode, "decode": jsonDecode, "null": lua.Null{}}),
	"cmsgpack": lua.Frozen(map[string]any{"pack": msgpackPack, "unpack": msgpackUnpack}),
	"struct":   lua.Frozen(map[string]any{"pack": structPack, "unpack": structUnpack, "size": structSize}),
	"bit":      lua.Frozen(bitLibrary()),
})

// Compile compiles a script, which may start with a line such as "#!lua flags=no-writes". The text of an error is
// a complete Redis error message, including the prefix ERR.
func Compile(source string) (*Script, error) {
	if len(source) > MaxSource {
		return nil, fmt.Errorf("ERR the script has %d bytes; the limit is %d", len(source), MaxSource)
	}
	body, readOnly, err := cutShebang(source)
	if err != nil {
		return nil, errors.New(oneLine(err.Error()))
	}
	program, err := lua.Compile(body)
	if err != nil {
		return nil, errors.New("ERR Error compiling script (new function): " + oneLine(err.Error()))
	}
	return &Script{program: program, sha1: sha1Hex(source), readOnly: readOnly}, nil
}

// SHA1 returns the digest of the source in lower-case hexadecimal.
func (s *Script) SHA1() string { return s.sha1 }

// ReadOnly reports whether the script has the flag no-writes. The Host, and not this package, must refuse such a
// script's writes.
func (s *Script) ReadOnly() bool { return s.readOnly }

// Size returns about how much memory the script holds.
func (s *Script) Size() int { return 512 + s.program.Size() }

// Run runs the script. A Lua error, or a failed redis.call that the script does not catch, is returned as an error
// reply. A Go error means that the script was stopped: it is a LimitError, or the Host's error unchanged.
func (s *Script) Run(host Host, keys, args []string) (resp.Value, error) {
	var reply resp.Value
	err := lua.Run(host, func(state *lua.State) {
		globals := state.NewTable(0)
		state.Set(globals, "KEYS", stringTable(state, keys))
		state.Set(globals, "ARGV", stringTable(state, args))
		if result, failure := state.Execute(s.program, globals, environment); failure != nil {
			reply = s.failureReply(state, failure)
		} else {
			reply = toReply(state, result, 0)
		}
	})
	var (
		limit  lua.LimitError
		defect lua.PanicError
	)
	switch {
	case err == nil:
		return reply, nil
	case errors.As(err, &limit):
		err = LimitError("ERR the script was stopped at " + string(limit))
	case errors.As(err, &defect):
		err = LimitError("ERR the script was stopped by an internal error: " + oneLine(defect.Error()))
	}
	return resp.Null, err
}

func stringTable(s *lua.State, texts []string) *lua.Table {
	t := s.NewTable(len(texts))
	for i, text := range texts {
		s.SetItem(t, i+1, text)
	}
	return t
}

// failureReply returns the reply for an error that the script did not catch.
func (s *Script) failureReply(state *lua.State, failure *lua.Error) resp.Value {
	text := "ERR unknown error"
	switch v := failure.Value.(type) {
	case *lua.Table:
		if message, ok := state.ToString(state.Get(v, "err")); ok {
			text = message
		}
	case nil:
		text = "ERR nil"
	case bool:
		text = fmt.Sprint("ERR ", v)
	default:
		if message, ok := state.ToString(v); ok {
			state.AllocateString(len(message))
			text = "ERR " + message
		}
	}
	return resp.Errorf("%s script: %s, on @%s:%d.", replyLine(state, text), s.sha1, lua.ChunkName, failure.Line)
}

func sha1Hex(text string) string {
	sum := sha1.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

// oneLine replaces the line breaks in text with spaces, because a status or an error reply ends at a line break.
func oneLine(text string) string { return lineBreaks.Replace(text) }
