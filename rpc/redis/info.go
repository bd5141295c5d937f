package redis

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// redisVersion is the release of Redis whose commands the door follows. Clients choose their commands by it.
const redisVersion = "7.4.0"

// info implements INFO. The reply has the fields that clients read, except those that Lapse has no value for.
func (c *connection) info(args []string) resp.Value {
	_, port, _ := net.SplitHostPort(c.socket.LocalAddr().String())
	sections := []struct {
		name   string
		fields func() []string
	}{
		{"Server", func() []string {
			return []string{
				"redis_version:" + redisVersion, "redis_mode:standalone", "server_name:lapse", "lapse_member:" + c.Node.Name(), "tcp_port:" + port,
				"lapse_cluster_id:" + c.Node.ClusterID(),
				fmt.Sprint("process_id:", os.Getpid()), fmt.Sprint("uptime_in_seconds:", int(time.Since(c.started).Seconds())),
				fmt.Sprint("uptime_in_days:", int(time.Since(c.started).Hours()/24)),
			}
		}},
		{"Clients", func() []string { return []string{fmt.Sprint("connected_clients:", c.connections.Load())} }},
		{"Memory", func() []string { return []string{"maxmemory:0", "maxmemory_policy:noeviction"} }},
		{"Persistence", func() []string { return []string{"loading:0", "aof_enabled:1"} }},
		{"Stats", func() []string {
			return []string{fmt.Sprint("total_connections_received:", c.lastID.Load()), "evicted_keys:0"}
		}},
		{"Replication", func() []string { return []string{"role:master", "connected_slaves:0"} }},
		{"Cluster", func() []string { return []string{"cluster_enabled:0"} }},
		{"Keyspace", c.countKeys},
	}
	var texts []string
	for _, section := range sections {
		if len(args) == 1 || slices.ContainsFunc(args[1:], func(wanted string) bool {
			return slices.Contains([]string{strings.ToLower(section.name), "default", "all", "everything"}, strings.ToLower(wanted))
		}) {
			texts = append(texts, strings.Join(append([]string{"# " + section.name}, section.fields()...), "\r\n")+"\r\n")
		}
	}
	return resp.Verbatim(strings.Join(texts, "\r\n"))
}

// countKeys returns a line for each database that has keys, and that the token may read. It reads this member's own copy,
// because clients send INFO to learn whether a server is up.
func (c *connection) countKeys() (lines []string) {
	_, err := c.Node.Read(c.ctx, node.Stale, access.Need{}, func(r *query.Reader) error {
		keys := keyspace.New(r)
		lines = nil
		for db := range keyspace.Database(keyspace.Databases) {
			if c.Permit(c.ctx, access.Read(db.Collection())) != nil {
				continue
			}
			if count := keys.Count(c.ctx, db); count > 0 {
				lines = append(lines, fmt.Sprintf("db%d:keys=%d", db, count))
			}
		}
		return keys.Err()
	})
	if err != nil {
		return nil
	}
	return lines
}
