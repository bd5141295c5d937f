package redis

import (
	"slices"
	"strings"

	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// allCommands returns every command, from both package command's table and sessionCommands, in order of
// name.
func allCommands() []*command.Spec {
	all := slices.Collect(command.All())
	for name, session := range sessionCommands {
		if command.Lookup(name) == nil {
			all = append(all, &command.Spec{Name: name, Arity: session.arity})
		}
	}
	slices.SortFunc(all, func(a, b *command.Spec) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// maxDescribed is the most commands that one COMMAND INFO may name.
const maxDescribed = 1000

// commandCommand implements the command COMMAND.
func (c *connection) commandCommand(args []string) resp.Value {
	all := allCommands()
	list := func(describe func(*command.Spec) resp.Value) resp.Value {
		reply := resp.Array()
		for _, spec := range all {
			reply.Items = append(reply.Items, describe(spec))
		}
		return reply
	}
	if len(args) == 1 || len(args) == 2 && strings.EqualFold(args[1], "info") {
		return list(describeCommand)
	}
	return runSubcommand(args, map[string]subcommand{
		"count": {2, func() resp.Value { return resp.Int(len(all)) }},
		"list":  {2, func() resp.Value { return list(func(spec *command.Spec) resp.Value { return resp.Bulk(spec.Name) }) }},
		"info": {-3, func() resp.Value {
			if len(args[2:]) > maxDescribed {
				return resp.Errorf("ERR COMMAND INFO takes up to %d names", maxDescribed)
			}
			reply := resp.Array(make([]resp.Value, len(args[2:]))...)
			for i, name := range args[2:] {
				if at := slices.IndexFunc(all, func(spec *command.Spec) bool { return strings.EqualFold(spec.Name, name) }); at >= 0 {
					reply.Items[i] = describeCommand(all[at])
				}
			}
			return reply
		}},
	})
}

func describeCommand(spec *command.Spec) resp.Value {
	flags := resp.Set()
	switch {
	case spec.Has(command.RunsScript):
		flags.Items = append(flags.Items, resp.Status("noscript"), resp.Status("movablekeys"))
	case spec.Has(command.Writes):
		flags.Items = append(flags.Items, resp.Status("write"))
	case spec.Has(command.Reads):
		flags.Items = append(flags.Items, resp.Status("readonly"))
	}
	if spec.Has(command.Blocks) {
		flags.Items = append(flags.Items, resp.Status("blocking"))
	}
	// The last four elements, which are empty, are the ACL categories, the tips, the key specifications,
	// and the subcommands.
	return resp.Array(resp.Bulk(spec.Name), resp.Int(spec.Arity), flags, resp.Int(spec.Keys.First), resp.Int(spec.Keys.Last), resp.Int(spec.Keys.Stride),
		resp.Set(), resp.Set(), resp.Array(), resp.Array())
}
