package admin

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

const setName, setVersion = "lapse", 1

// Topology presents the cluster as a replica set, because drivers retry writes only against a replica set. The
// leader is its primary, which saves forwarding each write to the leader. Every member takes writes, so it does no
// harm if a driver's view is out of date.
type Topology struct {
	node    *node.Node
	process bson.ObjectID

	mu      sync.Mutex
	current *ReplicaSet
}

// ReplicaSet is what hello says about the replica set. Changed is closed when a newer ReplicaSet replaces this
// one.
type ReplicaSet struct {
	Fields  bson.Raw
	Primary bool
	Voters  int
	counter int64
	Changed chan struct{}
}

// NewTopology returns the Topology that a member sees.
func NewTopology(n *node.Node) *Topology {
	return &Topology{node: n, process: bson.NewObjectID(), current: &ReplicaSet{Changed: make(chan struct{})}}
}

// Refresh returns the present ReplicaSet. If that has changed, it wakes the hellos that are waiting.
func (t *Topology) Refresh() *ReplicaSet {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.node.Topology()
	if s := replicaSetOf(known, t.node.ElectionNumber(known.Term), t.node.Ready()); s.Primary != t.current.Primary || s.Voters != t.current.Voters || !bytes.Equal(s.Fields, t.current.Fields) {
		close(t.current.Changed)
		s.counter, s.Changed, t.current = t.current.counter+1, make(chan struct{}), s
	}
	return t.current
}

func replicaSetOf(known node.Topology, election uint64, ready bool) *ReplicaSet {
	s := &ReplicaSet{}
	var self node.TopologyMember
	var hosts, passives []string
	for _, member := range known.Members {
		if member.Self {
			self = member
		}
		if member.Voter {
			s.Voters++
		}
		switch {
		case member.MongoDB == "":
		case member.Voter:
			hosts = append(hosts, member.MongoDB)
		default:
			passives = append(passives, member.MongoDB)
		}
	}
	// This node is not among the members, so it answers as a mongod that has yet to join a replica set.
	if !self.Self {
		s.Fields = value.With("secondary", value.Bool(false)).Add("isreplicaset", value.Bool(true)).Raw()
		return s
	}
	primary := primaryOf(known.Members)
	s.Primary = primary.Self && ready
	fields := value.With("setName", value.Text(setName)).Add("setVersion", value.Int(setVersion)).Add("hosts", value.Texts(hosts...)).
		Add("me", value.Text(self.MongoDB)).Add("secondary", value.Bool(ready && !s.Primary))
	if len(passives) > 0 {
		fields.Add("passives", value.Texts(passives...))
	}
	if primary.MongoDB != "" {
		fields.Add("primary", value.Text(primary.MongoDB))
	}
	if s.Primary {
		// A driver uses electionId to tell a deposed leader from its successor, and refuses a primary with a lower
		// one than it has seen.
		fields.Add("electionId", value.ObjectID(bson.ObjectID(binary.BigEndian.AppendUint64([]byte{0x7f, 0xff, 0xff, 0xff}, election))))
	}
	s.Fields = fields.Raw()
	return s
}

// primaryOf returns the leader or, if the leader has no MongoDB door, a live member that has one. It returns the zero
// value if no leader is known, or if there is no such member.
func primaryOf(members []node.TopologyMember) node.TopologyMember {
	i := slices.IndexFunc(members, func(s node.TopologyMember) bool { return s.Leads })
	if i >= 0 && members[i].MongoDB == "" {
		i = slices.IndexFunc(members, func(s node.TopologyMember) bool { return s.MongoDB != "" && s.Alive })
	}
	if i < 0 {
		return node.TopologyMember{}
	}
	return members[i]
}

// Version returns the topologyVersion of a ReplicaSet.
func (t *Topology) Version(s *ReplicaSet) bson.RawValue {
	return value.With("processId", value.ObjectID(t.process)).Add("counter", value.Long(s.counter)).Value()
}
