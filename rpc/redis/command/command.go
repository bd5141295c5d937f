// Package command has Redis's commands on keys. Each is a function of a keyspace.Keyspace and its arguments, and gives the
// reply and the errors that Redis 7.4 gives. The commands about a connection or the server are in package redis.
//
// Start with the table in table.go, and with Unit.Run. The commands of each type of value have a file.
//
// It is internal to the server and not for import: it may change in any release.
package command

import (
	"iter"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script"
)

// Flags are what is true of a command whatever its arguments.
type Flags uint8

// These are the flags.
const (
	// Reads marks a command that needs the role read on its database, and Writes one that needs the role write.
	Reads Flags = 1 << iota
	Writes
	// NeedsLeader marks a command whose result depends on the time, or on keys that it does not name. The conditions of a
	// write cannot prove such a result right, so it is never computed from a copy that may be stale.
	NeedsLeader
	// Blocks marks a command that waits while its reply would be null, unless it is in a transaction or a script.
	Blocks
	// RunsScript marks a command whose first argument is a script, or with ByHash the script's SHA-1.
	RunsScript
	ByHash
)

// Spec describes a command.
type Spec struct {
	// Name is in lower case.
	Name string
	// Arity is the number of arguments, the name included. If it is negative, its size is the least number.
	Arity int
	Flags Flags
	Keys  KeyPositions

	run func(*invocation) resp.Value
}

// KeyPositions says which arguments are keys: from First to Last, with Stride between two of them. A negative Last counts from the end. All
// are 0 for a command without keys at fixed positions.
type KeyPositions struct{ First, Last, Stride int }

// Lookup returns the command with a name in lower case, or nil.
func Lookup(name string) *Spec { return byName[name] }

// All yields every command.
func All() iter.Seq[*Spec] { return maps.Values(byName) }

// Has reports whether the command has any of some flags.
func (s *Spec) Has(flags Flags) bool { return s.Flags&flags != 0 }

// FitsArity reports whether a number of arguments is right for an arity, as in Spec.
func FitsArity(arity, arguments int) bool {
	return arguments == arity || arity < 0 && arguments >= -arity
}

// Call is one use of a command. Its arguments fit the command's arity.
type Call struct {
	*Spec
	Database keyspace.Database
	// Args begins with the command's name.
	Args []string
	// Script must be set if the command RunsScript. If it is nil, the reply is NoScript.
	Script   *script.Script
	NoScript resp.Value
}

// MayWrite reports whether the call may change a key.
func (c Call) MayWrite() bool { return c.Has(Writes) && (c.Script == nil || !c.Script.ReadOnly()) }

// NeedsLeader reports whether the call is one that the flag of that name describes.
func (c Call) NeedsLeader() bool {
	if c.Name == "set" {
		for _, option := range c.Args[3:] {
			if strings.EqualFold(option, "exat") || strings.EqualFold(option, "pxat") {
				return true
			}
		}
	}
	return c.Has(NeedsLeader)
}

// NamedKeys returns the keys that the call names. A script may use others too.
func (c Call) NamedKeys() (keys []string) {
	if c.Has(RunsScript) {
		count, _ := strconv.Atoi(c.Args[2]) // The command refuses a count that is wrong.
		return c.Args[3:][:max(0, min(count, len(c.Args)-3))]
	}
	last := c.Keys.Last
	if last < 0 {
		last += len(c.Args)
	}
	for i := c.Keys.First; i > 0 && i <= last; i += c.Keys.Stride {
		keys = append(keys, c.Args[i])
	}
	return keys
}

// Timeout returns how long a call of a command that Blocks may wait, or 0 for no limit. Its reply must have been null.
func (c Call) Timeout() time.Duration { return (&invocation{Call: c}).timeout() }

// AwaitedKeys returns the keys from which a call of a command that Blocks takes an element.
func (c Call) AwaitedKeys() []string {
	if c.Keys == twoKeys {
		return c.Args[1:2]
	}
	return c.NamedKeys()
}

// StillBlocks reports whether a call that has been waiting goes on doing so after an attempt with an error reply. It does if
// the error can only be about one of its AwaitedKeys.
func (c Call) StillBlocks(reply resp.Value) bool {
	return c.Keys != twoKeys && reply.Text == errWrongType.Text
}
