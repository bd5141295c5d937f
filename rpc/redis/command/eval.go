package command

import (
	"strings"
	"time"

	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script"
)

// Package script bounds a script's own work. The work of its commands depends on the keys, and is bounded here by time:
// maxCommandTime in all. One command counts for no more than longestCounted, so that a member which stalls stops no
// script.
const maxCommandTime, longestCounted = 250 * time.Millisecond, 25 * time.Millisecond

const errCommandTime = script.LimitError("ERR the script's commands have taken too long, so it was stopped, and has changed nothing; split it")

func eval(c *invocation) resp.Value {
	switch count := c.integer(c.Args[2]); {
	case c.failed():
		return c.failure
	case count > int64(len(c.Args)-3):
		return resp.Errorf("ERR Number of keys can't be greater than number of args")
	case count < 0:
		return resp.Errorf("ERR Number of keys can't be negative")
	case c.Script == nil:
		return c.NoScript
	default:
		reply, err := c.Script.Run(&scriptHost{invocation: c}, c.Args[3:3+count], c.Args[3+count:])
		c.keys.Fail(err)
		return reply
	}
}

// scriptHost runs the commands of one script.
type scriptHost struct {
	*invocation
	commandTime time.Duration
}

func (h *scriptHost) Call(args []string) (resp.Value, error) {
	spec := Lookup(strings.ToLower(args[0]))
	switch {
	case spec == nil:
		return resp.Errorf("ERR Unknown Redis command called from script: Lapse has no '%.128s' for scripts", args[0]), nil
	case !FitsArity(spec.Arity, len(args)):
		return resp.Errorf("ERR Wrong number of args calling Redis command from script"), nil
	case spec.Has(RunsScript):
		return resp.Errorf("ERR This Redis command is not allowed from script"), nil
	case spec.Has(Writes) && !h.MayWrite():
		return resp.Errorf("ERR Write commands are not allowed from read-only scripts."), nil
	case h.commandTime > maxCommandTime:
		return resp.Null, errCommandTime
	}
	began := time.Now()
	reply := h.execution.run(Call{Spec: spec, Database: h.Database, Args: args})
	took := time.Since(began)
	if h.commandTime += min(took, longestCounted); took > slowCommand {
		h.keys.Pace()
	}
	return reply, h.keys.Err()
}

// slowCommand is the time of a command after which its script lets other requests have the processor.
const slowCommand = 100 * time.Microsecond

func (h *scriptHost) Hold(bytes int) error {
	h.keys.Hold(bytes)
	return h.keys.Err()
}

func (h *scriptHost) Pace() error {
	h.keys.Pace()
	return h.keys.Err()
}
