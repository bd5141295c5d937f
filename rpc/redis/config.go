package redis

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/glob"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// notifyParameter is the only parameter that CONFIG SET can change. It is stored as a record of configCollection,
// so that it applies on every member, and survives a restart.
const configCollection, notifyParameter = keyspace.CollectionPrefix + "config", "notify-keyspace-events"

// fixedParameters has the parameters that clients ask for, with the values that best describe Lapse.
var fixedParameters = map[string]string{
	"appendfsync": "always", "appendonly": "yes", "cluster-enabled": "no", "databases": strconv.Itoa(keyspace.Databases),
	"maxmemory": "0", "maxmemory-policy": "noeviction", "proto-max-bulk-len": strconv.Itoa(maxCommandBytes), "save": "", "timeout": "0",
}

func (c *connection) config(args []string) resp.Value {
	return runSubcommand(args, map[string]subcommand{
		"get": {-3, func() resp.Value { return c.getParameters(args[2:]) }},
		"set": {-4, func() resp.Value { return c.setParameter(args[2:]) }},
	})
}

// notifyFlags reads the parameter notify-keyspace-events.
func (s *server) notifyFlags(ctx context.Context, consistency node.Consistency) (notifyFlags, error) {
	record, err := s.getDoorRecord(ctx, consistency, configCollection, notifyParameter)
	flags, _ := parseNotifyFlags(string(record.GetBody())) // Unknown letters are ignored, since another door may have written the record.
	return flags, err
}

func (c *connection) getParameters(patterns []string) resp.Value {
	parameters := maps.Clone(fixedParameters)
	parameters[notifyParameter] = ""
	wanted := map[string]bool{}
	for _, text := range patterns {
		pattern, err := glob.Compile(strings.ToLower(text))
		if err != nil {
			return command.ErrorReply(err)
		}
		for name := range parameters {
			wanted[name] = wanted[name] || pattern.Match(name)
		}
	}
	if wanted[notifyParameter] {
		flags, err := c.notifyFlags(c.ctx, node.Linearizable)
		if err != nil {
			return c.errorReply(err)
		}
		parameters[notifyParameter] = flags.String()
	}
	reply := resp.Map()
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if wanted[name] {
			reply.Items = append(reply.Items, resp.Bulks(name, parameters[name])...)
		}
	}
	return reply
}

func (c *connection) setParameter(pairs []string) resp.Value {
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.EqualFold(pair[0], notifyParameter) {
			return resp.Errorf("ERR Unknown option or number of arguments for CONFIG SET - '%.128s'. Lapse can set only %s", pair[0], notifyParameter)
		}
	}
	flags, valid := parseNotifyFlags(pairs[1])
	switch {
	case len(pairs) > 2:
		return command.ErrSyntax
	case !valid:
		return resp.Errorf("ERR CONFIG SET failed (possibly related to argument '%s') - Invalid event class character. Use 'Ag$lshzxeKEtmdn'.", notifyParameter)
	}
	err := c.Permit(c.ctx, access.Write(configCollection))
	if err == nil {
		err = c.writeDoorRecord(c.ctx, putOf(configCollection, notifyParameter, flags.String(), noDeadline))
	}
	if err != nil {
		return c.errorReply(err)
	}
	return resp.OK
}
