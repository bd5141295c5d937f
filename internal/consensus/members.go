package consensus

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// Member is an entry of Raft's configuration. Raft stores the name in place of an address, which could change.
type Member struct {
	ID, Name string
	Voter    bool
}

// Members is a list of members.
type Members []Member

// Has reports whether the list has a member with the given id.
func (ms Members) Has(id string) bool { return ms.WithID(id).ID != "" }

// WithID returns the member with the given id, or the zero Member if there is none.
func (ms Members) WithID(id string) Member { return ms.find(func(m Member) bool { return m.ID == id }) }

// Named returns the member with the given name, or the zero Member if there is none.
func (ms Members) Named(name string) Member {
	return ms.find(func(m Member) bool { return m.Name == name })
}

func (ms Members) find(matches func(Member) bool) Member {
	if i := slices.IndexFunc(ms, matches); i >= 0 {
		return ms[i]
	}
	return Member{}
}

// Without returns a copy of the list that lacks the member with the given id.
func (ms Members) Without(id string) Members {
	return slices.DeleteFunc(slices.Clone(ms), func(m Member) bool { return m.ID == id })
}

// Majority returns the least number of these members that is more than half of them.
func (ms Members) Majority() int { return len(ms)/2 + 1 }

// Members returns a copy of the latest configuration, committed or not. If r is nil, it returns no members.
func (r *Raft) Members() Members {
	if r == nil {
		return nil
	}
	servers := r.lib.GetConfiguration().Configuration().Servers
	members := make(Members, len(servers))
	for i, s := range servers {
		members[i] = Member{ID: string(s.ID), Name: string(s.Address), Voter: s.Suffrage == raft.Voter}
	}
	return members
}

// Voters returns those of Members that have a vote.
func (r *Raft) Voters() Members {
	return slices.DeleteFunc(r.Members(), func(m Member) bool { return !m.Voter })
}

// IsLoneVoter reports whether this member is the only voter.
func (r *Raft) IsLoneVoter() bool {
	voters := r.Voters()
	return len(voters) == 1 && voters[0].ID == r.self.ID
}

// enqueueTimeout bounds the wait for Raft's main loop to take up a change of the configuration.
const enqueueTimeout = time.Second

// AddNonvoter adds a member without a vote. Like AddVoter and Remove, it may be called only if this member leads,
// and waits until the change has committed or the Leadership has ended.
func (l *Leadership) AddNonvoter(m Member) error {
	return l.reconfigure(l.Raft.lib.AddNonvoter(raft.ServerID(m.ID), raft.ServerAddress(m.Name), 0, enqueueTimeout))
}

// AddVoter gives a member a vote.
func (l *Leadership) AddVoter(m Member) error {
	return l.reconfigure(l.Raft.lib.AddVoter(raft.ServerID(m.ID), raft.ServerAddress(m.Name), 0, enqueueTimeout))
}

// Remove takes a member out of the configuration.
func (l *Leadership) Remove(m Member) error {
	return l.reconfigure(l.Raft.lib.RemoveServer(raft.ServerID(m.ID), 0, enqueueTimeout))
}

func (l *Leadership) reconfigure(change raft.Future) error {
	err := l.Raft.await(l.ctx, change)
	l.confirmer.recount() // A read may be waiting for a voter that has just been removed.
	return err
}

// Transfer asks Raft to hand the lead to another voter, and waits for the outcome.
func (l *Leadership) Transfer(ctx context.Context, to Member) error {
	return l.Raft.await(ctx, l.Raft.lib.LeadershipTransferToServer(raft.ServerID(to.ID), raft.ServerAddress(to.Name)))
}
