package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// memberState is the state of a member of a replica set, with MongoDB's number and name for it.
type memberState struct {
	number int64
	name   string
}

var (
	primaryState    = memberState{1, "PRIMARY"}
	secondaryState  = memberState{2, "SECONDARY"}
	recoveringState = memberState{3, "RECOVERING"}
	downState       = memberState{8, "(not reachable/healthy)"}
)

// Status asks every member for its status, and returns the reply to replSetGetStatus.
func (t *Topology) Status(ctx context.Context) (*value.Doc, error) {
	status, err := t.node.Members(ctx)
	if err != nil {
		return nil, err
	}
	return describeStatus(t.node.Topology(), status.Members).Add("date", value.Date(int64(t.node.Now()))), nil
}

func describeStatus(known node.Topology, probed []node.MemberStatus) *value.Doc {
	reply, primary := value.With("set", value.Text(setName)), primaryOf(known.Members)
	var members value.List
	for id, member := range known.Members {
		state, health := downState, 0.0
		if i := slices.IndexFunc(probed, func(s node.MemberStatus) bool { return s.Name == member.Name }); i >= 0 && probed[i].Reachable {
			switch health = 1; {
			case !probed[i].Healthy:
				state = recoveringState
			case member.Name == primary.Name:
				state = primaryState
			default:
				state = secondaryState
			}
		}
		doc := value.With("_id", value.Int(int64(id))).Add("name", hostOf(member)).Add("health", value.Double(health)).
			Add("state", value.Int(state.number)).Add("stateStr", value.Text(state.name))
		if member.Self {
			doc.Add("self", value.Bool(true))
			reply.Add("myState", value.Int(state.number))
		}
		members.Add(doc.Value())
	}
	return reply.Add("term", value.Long(int64(known.Term))).Add("members", members.Value())
}

// Config returns the reply to replSetGetConfig. A member without a MongoDB door is hidden, since hello does not list it.
func (t *Topology) Config() *value.Doc {
	var members value.List
	for id, member := range t.node.Topology().Members {
		var votes int64
		if member.Voter {
			votes = 1
		}
		members.Add(value.With("_id", value.Int(int64(id))).Add("host", hostOf(member)).Add("arbiterOnly", value.Bool(false)).
			Add("hidden", value.Bool(member.MongoDB == "")).Add("priority", value.Double(float64(votes))).Add("votes", value.Int(votes)).Value())
	}
	id := sha256.Sum256([]byte(t.node.ClusterID()))
	config := value.With("_id", value.Text(setName)).Add("version", value.Int(setVersion)).Add("members", members.Value()).
		Add("writeConcernMajorityJournalDefault", value.Bool(true)).
		Add("settings", value.With("replicaSetId", value.ObjectID(bson.ObjectID(id[:12]))).Value())
	return value.With("config", config.Value())
}

// hostOf returns the address of a member's MongoDB door, or the member's name if no such address is known.
func hostOf(member node.TopologyMember) bson.RawValue {
	return value.Text(cmp.Or(member.MongoDB, member.Name))
}
