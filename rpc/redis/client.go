package redis

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// maxLabel is the length of the longest name that a client can give itself.
const maxLabel = 1024

func (c *connection) clientCommand(args []string) resp.Value {
	// Lapse evicts no key and no client, so NO-EVICT and NO-TOUCH are accepted and do nothing.
	ignore := subcommand{3, func() resp.Value { return resp.OK }}
	return runSubcommand(args, map[string]subcommand{
		"id":      {2, func() resp.Value { return resp.Int(c.id) }},
		"setname": {3, func() resp.Value { return c.setLabel("name", args[2]) }},
		"getname": {2, func() resp.Value {
			if c.labels["name"] == "" {
				return resp.Null
			}
			return resp.Bulk(c.labels["name"])
		}},
		"setinfo": {4, func() resp.Value {
			if label := strings.ToLower(args[2]); label == "lib-name" || label == "lib-ver" {
				return c.setLabel(label, args[3])
			}
			return resp.Errorf("ERR Unrecognized option '%.128s'", args[2])
		}},
		"info": {2, c.describe},
		// Other connections may have other tokens, so a client is shown only its own connection.
		"list": {-2, func() resp.Value {
			if len(args) > 2 {
				return command.ErrSyntax
			}
			return c.describe()
		}},
		"no-evict": ignore, "no-touch": ignore,
	})
}

func (c *connection) setLabel(label, text string) resp.Value {
	switch {
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }):
		return resp.Errorf("ERR Client names cannot contain spaces, newlines or special characters.")
	case len(text) > maxLabel:
		return resp.Errorf("ERR a client's name has up to %d bytes", maxLabel)
	case c.labels == nil:
		c.labels = map[string]string{}
	}
	c.labels[label] = text
	return resp.OK
}

// describe returns the connection's line of CLIENT LIST.
func (c *connection) describe() resp.Value {
	return resp.Verbatim(fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d idle=0 flags=N db=%d user=%s resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.socket.RemoteAddr(), c.socket.LocalAddr(), c.labels["name"], time.Since(c.openedAt)/time.Second, c.database,
		cmp.Or(c.token, defaultUser), c.version, c.labels["lib-name"], c.labels["lib-ver"]))
}
