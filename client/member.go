package client

import (
	"context"
	"errors"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// Member is one member of the cluster.
type Member struct {
	Name, ID, PeerAddress string
	// GossipAddress is what another member would give to --join.
	GossipAddress string
	// A Replica has no vote until it is promoted. A member that is neither a Voter nor a Replica is still joining.
	Voter, Replica bool
	// ErasedThrough is set by [DB.Status]: all data that was released before it is gone from the member's files.
	// It is zero if that is not known.
	ErasedThrough time.Time
	// Reachable says that it answered just now; if not, the fields below are zero.
	Reachable bool
	// Healthy says that it can serve.
	Healthy bool
	// Lag is how many log entries it is behind the most advanced member.
	AppliedIndex, Lag uint64
	// ClockOffset is its wall clock minus that of the member that answered.
	ClockOffset time.Duration
	// Version is the release that it runs, and MaxFormat the highest data format that
	// it supports. Both are zero if the member that answered runs 1.0.0.
	Version   string
	MaxFormat int
	// KeepFormat says that it runs with --keep-format, so that the cluster's format is not raised.
	KeepFormat bool
	// Disk is set by [DB.Status], unless this member or the one that answered runs 1.0.0.
	Disk *Disk
}

func newMembers(members []*lapsev1.Member) (all []Member) {
	for _, m := range members {
		all = append(all, Member{
			Name: m.Name, ID: m.Id, PeerAddress: m.PeerAddress, GossipAddress: m.GossipAddress, Voter: m.Voter, Replica: m.Replica,
			Reachable: m.Reachable, Healthy: m.Healthy, AppliedIndex: m.AppliedIndex, Lag: m.Lag, ClockOffset: m.ClockOffset.AsDuration(),
			Version: m.Version, MaxFormat: int(m.MaxFormat), KeepFormat: m.KeepFormat, Disk: newDisk(m.Disk), ErasedThrough: toTime(m.ErasedThrough),
		})
	}
	return all
}

// Membership is who belongs to the cluster, as one member sees it.
type Membership struct {
	// Leader is empty if that member knows none.
	Leader  string
	Members []Member
	// Removed lists the names of removed members. No node can join under one of them until [DB.AddMember] allows it.
	Removed []string
}

// Members lists the members by name. It waits for a new cluster's first election, and after that needs no leader.
func (db *DB) Members(ctx context.Context) (Membership, error) {
	resp, err := read(ctx, db, lapsev1.LapseServiceClient.ListMembers, &lapsev1.ListMembersRequest{})
	return Membership{Leader: resp.GetHeader().GetLeader(), Members: newMembers(resp.GetMembers()), Removed: resp.GetRemoved()}, err
}

// AddMember lets a node join under a name that was removed. A node with any other name can join without this.
// [DB.AwaitMember] waits for the node.
//
// Like every change of the members it is safe to repeat, and ends with [ErrOutcomeUnknown] if the cluster does not
// answer in time.
func (db *DB) AddMember(ctx context.Context, name string) error {
	return changeMembers(ctx, db, name, lapsev1.LapseServiceClient.AddMember, &lapsev1.AddMemberRequest{Name: name})
}

// AwaitMember waits until a member of that name serves, as a voter or a replica.
// A node may have much to copy first, so give ctx a deadline to match.
func (db *DB) AwaitMember(ctx context.Context, name string) (Member, error) {
	ctx, cancel := db.withTimeout(ctx)
	defer cancel()
	reason := "no node of that name has joined"
	for {
		now, err := db.Members(ctx)
		if i := slices.IndexFunc(now.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
			if m := now.Members[i]; m.Healthy && (m.Voter || m.Replica) {
				return m, nil
			}
			reason = "it has joined"
		}
		if err != nil && !ended(ctx) {
			return Member{}, err
		}
		if !wait.For(ctx, 100*time.Millisecond) {
			return Member{}, &kindError{name + " does not serve yet (" + reason + "); see its log", []error{ErrUnavailable, ctx.Err()}}
		}
	}
}

// RemoveMember takes a member out of the cluster, running or not. No node can join under its name until [DB.AddMember]
// allows it. It fails with [ErrConditionFailed] unless a majority of the remaining voters is reachable and caught up.
func (db *DB) RemoveMember(ctx context.Context, name string) error {
	return changeMembers(ctx, db, name, lapsev1.LapseServiceClient.RemoveMember, &lapsev1.RemoveMemberRequest{Name: name})
}

// PromoteMember gives a replica a vote. It fails with [ErrConditionFailed] unless the replica is
// reachable and caught up.
func (db *DB) PromoteMember(ctx context.Context, name string) error {
	return changeMembers(ctx, db, name, lapsev1.LapseServiceClient.PromoteMember, &lapsev1.PromoteMemberRequest{Name: name})
}

// TransferLead returns once the named member leads. It fails with [ErrConditionFailed] unless that
// member is a voter, reachable and caught up.
func (db *DB) TransferLead(ctx context.Context, name string) error {
	return changeMembers(ctx, db, name, lapsev1.LapseServiceClient.TransferLead, &lapsev1.TransferLeadRequest{Name: name})
}

// changeMembers makes a call that changes the members. Such a call has no request id, so it goes through read, which
// reports a call that was not served in time as ErrUnavailable. The change may have been made all the same, so
// changeMembers turns that error into ErrOutcomeUnknown.
func changeMembers[Req proto.Message, Resp response](ctx context.Context, db *DB, name string, m method[Req, Resp], req Req) error {
	if !utf8.ValidString(name) {
		return invalid("%.80q cannot name a member", name)
	}
	_, err := read(ctx, db, m, req)
	if e, ok := errors.AsType[*kindError](err); ok && e.kinds[0] == ErrUnavailable { //nolint:errorlint // It is replaced, not matched.
		e.message, e.kinds[0] = e.message+"; the change may have been made, and is safe to repeat", ErrOutcomeUnknown
	}
	return err
}
