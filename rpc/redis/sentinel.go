package redis

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/pubsub"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// Every member takes reads and writes, and so says that it is a master. Every member also answers as a Redis Sentinel,
// and then names the leader as the master, which saves forwarding its clients' writes. A client that is configured with
// the members as its Sentinels moves to a new leader by itself.

// sentinelChannels is the prefix of the names of the channels on which a Sentinel announces changes.
const sentinelChannels = "+"

// masterNames are the master names under which SENTINEL lists the cluster. The second is the name in Redis's examples.
var masterNames = []string{"lapse", "mymaster"}

// masterOf returns the member that clients are sent to: the leader or, if that has no Redis door, this member.
func masterOf(topology node.Topology) (master node.TopologyMember, known bool) {
	leader := slices.IndexFunc(topology.Members, func(m node.TopologyMember) bool { return m.Leads })
	self := slices.IndexFunc(topology.Members, func(m node.TopologyMember) bool { return m.Self })
	switch {
	case leader < 0 || self < 0:
		return master, false
	case topology.Members[leader].Redis == "":
		return topology.Members[self], true
	}
	return topology.Members[leader], true
}

// hostAndPort splits an address that a member has advertised.
func hostAndPort(address string) []string {
	host, port, _ := net.SplitHostPort(address) // The member validated the address before advertising it.
	return []string{host, port}
}

// announceMaster tells this member's subscribers that clients are now sent to another address. from is empty the first time.
func (s *server) announceMaster(from, to string) {
	for _, name := range masterNames {
		words := slices.Concat([]string{name}, hostAndPort(cmp.Or(from, to)), hostAndPort(to))
		s.hub.Publish(pubsub.Message{Channel: command.SwitchMaster, Payload: strings.Join(words, " ")})
	}
}

// sentinelView is the cluster as SENTINEL describes it.
type sentinelView struct {
	node.Topology
	master    node.TopologyMember
	hasMaster bool
}

func (c *connection) sentinel(args []string) resp.Value {
	v := sentinelView{Topology: c.Node.Topology()}
	v.master, v.hasMaster = masterOf(v.Topology)
	// named runs a subcommand whose argument is the name of a master.
	named := func(run func() resp.Value) subcommand {
		return subcommand{3, func() resp.Value {
			if !slices.Contains(masterNames, args[2]) {
				return resp.Errorf("ERR No such master with that name; this cluster is %s", strings.Join(masterNames, ", or "))
			}
			return run()
		}}
	}
	replicas := named(func() resp.Value {
		return v.describeAll("slave", func(m node.TopologyMember) bool { return m != v.master })
	})
	return runSubcommand(args, map[string]subcommand{
		"get-master-addr-by-name": named(func() resp.Value {
			if !v.hasMaster {
				return resp.NullArray
			}
			return resp.Array(resp.Bulks(hostAndPort(v.master.Redis)...)...)
		}),
		"masters": {2, func() resp.Value {
			masters := resp.Array()
			for _, name := range masterNames {
				if v.hasMaster {
					masters.Items = append(masters.Items, v.describeMaster(name))
				}
			}
			return masters
		}},
		"master": named(func() resp.Value {
			if !v.hasMaster {
				return resp.Errorf("MASTERDOWN there is no leader; ask again, or ask another member")
			}
			return v.describeMaster(args[2])
		}),
		"replicas": replicas, "slaves": replicas,
		"sentinels": named(func() resp.Value {
			return v.describeAll("sentinel", func(m node.TopologyMember) bool { return !m.Self })
		}),
		"myid": {2, func() resp.Value { return resp.Bulk(c.Node.Name()) }},
	})
}

func describeMember(name, flags string, m node.TopologyMember, more ...string) resp.Value {
	address := hostAndPort(m.Redis)
	fields := []string{"name", name, "ip", address[0], "port", address[1], "runid", m.Name, "flags", flags}
	return resp.Map(resp.Bulks(append(fields, more...)...)...)
}

func (v sentinelView) describeMaster(name string) resp.Value {
	others := strconv.Itoa(len(v.describeAll("", func(m node.TopologyMember) bool { return !m.Self }).Items))
	return describeMember(name, "master", v.master, "role-reported", "master", "config-epoch", strconv.FormatUint(v.Term, 10),
		"num-slaves", others, "num-other-sentinels", others, "quorum", strconv.Itoa(followersInMajority(v.Topology)+1))
}

// describeAll lists the members that have a Redis door, and for which wanted returns true. role is the flag to show for
// each, such as "slave" or "sentinel".
func (v sentinelView) describeAll(role string, wanted func(node.TopologyMember) bool) resp.Value {
	all := resp.Array()
	for _, m := range v.Members {
		flags, link := role, "ok"
		if !m.Alive {
			flags, link = role+",s_down,disconnected", "err"
		}
		if m.Redis != "" && wanted(m) {
			all.Items = append(all.Items, describeMember(m.Redis, flags, m, "master-link-status", link))
		}
	}
	return all
}

func (c *connection) role([]string) resp.Value {
	_, revision := c.Node.ClockAndRevision()
	return resp.Array(resp.Bulk("master"), resp.Int(int64(revision)), resp.Array())
}

// followersInMajority returns how many members besides the leader are certain to have an acknowledged write on disk.
func followersInMajority(topology node.Topology) int {
	voters := 0
	for _, m := range topology.Members {
		if m.Voter {
			voters++
		}
	}
	return voters / 2
}

// wait implements WAIT and WAITAOF. A write is acknowledged only once a majority has synced it, so there is nothing to
// wait for.
func (c *connection) wait(args []string) resp.Value {
	for _, arg := range args[1:] {
		if _, ok := command.ParseInteger(arg); !ok {
			return command.ErrNotInteger
		}
	}
	followers := resp.Int(followersInMajority(c.Node.Topology()))
	if strings.EqualFold(args[0], "waitaof") {
		return resp.Array(resp.Int(1), followers)
	}
	return followers
}
