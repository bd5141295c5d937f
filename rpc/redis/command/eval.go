package command

import (
	"strings"

	"github.com/lapse/lapse/rpc/redis/resp"
)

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
		reply, err := c.Script.Run(scriptHost{c}, c.Args[3:3+count], c.Args[3+count:])
		c.keys.Fail(err)
		return reply
	}
}

// scriptHost runs the commands of one script.
type scriptHost struct{ *invocation }

func (h scriptHost) Call(args []string) (resp.Value, error) {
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
	}
	reply := h.runCall(Call{Spec: spec, Database: h.Database, Args: args})
	return reply, h.Pace()
}

func (h scriptHost) Reserve(bytes int) error {
	h.keys.Reserve(bytes)
	return h.keys.Err()
}

func (h scriptHost) Pace() error {
	h.keys.Pace()
	return h.keys.Err()
}
