// Package command has Redis's commands on keys. Each is a function of a keyspace.Keyspace and its arguments, and gives
// the reply and the errors that Redis 7.4 gives. The commands about a connection or the server are in package redis.
//
// Start with the table in table.go, and with Unit.Run. The commands for each type of value are in a file of their own.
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

// Flags are properties of a command that do not depend on its arguments.
type Flags uint8

// These are the flags.
const (
	// Reads marks a command that needs the role read on its database, and Writes one that needs the role write.
	Reads Flags = 1 << iota
	Writes
	// Linearizable marks a command whose result depends on the time, or on keys that it does not name. The conditions of
	// a write cannot prove such a result right, so the command always runs on a linearizable read, and never on this
	// member's possibly stale copy.
	Linearizable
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
	// Arity is the number of arguments, the name included. A negative Arity of -n means at least n arguments.
	Arity int
	Flags Flags
	Keys  KeyPositions

	run func(*invocation) resp.Value
}

// KeyPositions says which arguments are keys: from First to Last, with Stride between two of them. A negative Last counts from the end. All
// are 0 for a command without keys at fixed positions.
type KeyPositions struct{ First, Last, Stride int }

// Lookup returns the command with the given name, which must be in lower case, or nil if there is none.
func Lookup(name string) *Spec { return byName[name] }

// All yields every command.
func All() iter.Seq[*Spec] { return maps.Values(byName) }

// Has reports whether the command has any of the given flags.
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
	// Script is the compiled script, for a command with the flag RunsScript. The caller must set it, or else set
	// NoScript, which is then the reply.
	Script   *script.Script
	NoScript resp.Value
}

// MayWrite reports whether the call may change a key.
func (c Call) MayWrite() bool { return c.Has(Writes) && (c.Script == nil || !c.Script.ReadOnly()) }

// Linearizable reports whether the call needs a linearizable read: its command has the flag Linearizable, or it is a SET
// with an absolute deadline.
func (c Call) Linearizable() bool {
	if c.Name == "set" {
		for _, option := range c.Args[3:] {
			if strings.EqualFold(option, "exat") || strings.EqualFold(option, "pxat") {
				return true
			}
		}
	}
	return c.Has(Linearizable)
}

// NamedKeys returns the keys that the call names. A script may use others too.
func (c Call) NamedKeys() (keys []string) {
	if c.Has(RunsScript) {
		count, _ := strconv.Atoi(c.Args[2]) // An invalid count is ignored here, and refused when the command runs.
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

// Timeout returns how long a call of a blocking command may wait, or 0 for no limit. The call must already have run
// with a null reply, which proves that its timeout argument is valid.
func (c Call) Timeout() time.Duration { return (&invocation{Call: c}).timeout() }

// AwaitedKeys returns the keys from which a call of a blocking command takes an element.
func (c Call) AwaitedKeys() []string {
	if c.Keys == twoKeys {
		return c.Args[1:2]
	}
	return c.NamedKeys()
}

// StillBlocks reports whether a blocked call should keep waiting after a retry has given this reply. It should if the
// reply is a WRONGTYPE error that can only be about one of its AwaitedKeys.
func (c Call) StillBlocks(reply resp.Value) bool {
	return c.Keys != twoKeys && reply.Text == errWrongType.Text
}
