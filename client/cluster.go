package client

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Status is the cluster as one member sees it.
type Status struct {
	// Member is the member that answered. Leader is empty if that member knows of no leader.
	Member, Leader string
	ClusterID      string
	Term, Revision uint64
	// Format is the cluster's data format. A release that does not support it cannot join.
	Format int
	// Time is that member's estimate of the cluster's time.
	Time time.Time
	// TestClock is set if that time moves only by [DB.AdvanceClock].
	TestClock bool
	Members   []Member
	// Records counts the live records. Backlog counts those that are due, and so absent, but not yet swept.
	Collections, Records, Backlog uint64
	// Estimated is set if those two counts are estimates, as during the rebuild of a large collection. [Collection.Count] is exact.
	Estimated bool
	// BacklogAge is how long the oldest record of the backlog has been due.
	BacklogAge time.Duration
	// Expiry says whether expiry is working. ExpirySummary describes every problem that the member has
	// found, in one line of text.
	Expiry        ExpiryState
	ExpirySummary string
	Erasure       Erasure
	Actions       []ActionInfo
	// Warnings are what an operator should look into.
	Warnings []string
}

// ExpiryState is the most serious problem that a member has found with the removal of due records. In every state,
// due records are absent to reads.
type ExpiryState string

const (
	// ExpiryKeepingUp means that none of the other states applies.
	ExpiryKeepingUp ExpiryState = "keeping_up"
	// ExpiryInvalidValues means that a rule cannot understand some records, which will not expire by it.
	ExpiryInvalidValues ExpiryState = "invalid_values"
	// ExpiryRateLimited means that a sweep rate has held due records back for five seconds or more.
	ExpiryRateLimited ExpiryState = "rate_limited"
	// ExpiryPaused means that the sweep of some collection is paused.
	ExpiryPaused ExpiryState = "paused"
	// ExpiryBehind means that due records have waited five seconds or more, although no pause or sweep rate holds
	// them back.
	ExpiryBehind ExpiryState = "behind"
	// ExpiryClockTrouble means that a member's clock is too far from the others', or the cluster's is ahead of all.
	ExpiryClockTrouble ExpiryState = "clock_trouble"
	// ExpiryNoLeader means that the member knows no leader, and reaches no member that can serve.
	ExpiryNoLeader ExpiryState = "no_leader"
	// ExpiryUnknown means that the member could not confirm in time that it is up to date.
	ExpiryUnknown ExpiryState = "unknown"
)

func newExpiryState(state lapsev1.ExpiryState) ExpiryState {
	name, known := strings.CutPrefix(state.String(), "EXPIRY_STATE_")
	if !known || state == lapsev1.ExpiryState_EXPIRY_STATE_UNSPECIFIED {
		return ExpiryUnknown
	}
	return ExpiryState(strings.ToLower(name))
}

// Status describes the cluster. It needs no leader.
func (db *DB) Status(ctx context.Context) (Status, error) {
	resp, err := read(ctx, db, lapsev1.LapseServiceClient.Status, &lapsev1.StatusRequest{})
	if err != nil {
		return Status{}, err
	}
	return Status{
		Member: resp.Header.GetMember(), Leader: resp.Header.GetLeader(), ClusterID: resp.ClusterId,
		Term: resp.Term, Revision: resp.Revision, Time: toTime(resp.Header.GetNow()), Collections: resp.Collections,
		Records: resp.Records, Backlog: resp.Backlog, Estimated: resp.Estimated, BacklogAge: resp.BacklogAge.AsDuration(), Warnings: resp.Warnings,
		Members: newMembers(resp.Members), Expiry: newExpiryState(resp.ExpiryState), ExpirySummary: resp.ExpirySummary,
		Erasure: newErasure(resp.Erasure), Actions: newActionInfos(resp.Header, resp.Actions), TestClock: resp.TestClock,
		Format: max(int(resp.Format), 1), // A member that runs 1.0.0 does not report the format.
	}, nil
}

// Verification is what every member found in its own state at one log index.
type Verification struct {
	Index  uint64
	Audits []Audit
}

// Audit is what one member found in its state during [DB.Verify]. It is unrelated to the audit log.
type Audit struct {
	Member string
	// Error says why it could not be examined; if it is set, the fields below are zero.
	Error string
	// Hash is the SHA-256 of its whole state, in hex.
	Hash string
	// Records counts the backlog too. Deadlines counts the entries of the expiry index.
	Records, Deadlines uint64
	// Problems are disagreements between its records, expiry index and counters.
	Problems []string
}

// Complete reports whether every member was examined.
func (v Verification) Complete() bool {
	return len(v.Audits) > 0 && !slices.ContainsFunc(v.Audits, func(a Audit) bool { return a.Error != "" })
}

// Differs reports whether two members have different states, or one has a problem.
func (v Verification) Differs() bool {
	hashes := map[string]bool{}
	for _, a := range v.Audits {
		if len(a.Problems) > 0 {
			return true
		}
		if a.Error == "" {
			hashes[a.Hash] = true
		}
	}
	return len(hashes) > 1
}

// Verify has every member hash and check its state. It reads all the data, so
// give ctx a deadline to match. A difference is a result, not an error.
func (db *DB) Verify(ctx context.Context) (Verification, error) {
	resp, err := read(ctx, db, lapsev1.LapseServiceClient.Verify, &lapsev1.VerifyRequest{})
	v := Verification{Index: resp.GetIndex()}
	for _, a := range resp.GetAudits() {
		v.Audits = append(v.Audits, Audit{
			Member: a.Member, Error: a.Error, Hash: a.Hash, Records: a.Records, Deadlines: a.Deadlines, Problems: a.Problems,
		})
	}
	return v, err
}

// ResetClock lowers the cluster's clock to the leader's wall clock, after the
// machines' clocks have been set back, and returns by how much. What is due is
// swept first. A TTL keeps the time that it has left, and an absolute deadline stays as it is.
func (db *DB) ResetClock(ctx context.Context) (time.Duration, error) {
	resp, err := read(ctx, db, lapsev1.LapseServiceClient.ResetClock, &lapsev1.ResetClockRequest{})
	return resp.GetLoweredBy().AsDuration(), err
}

// AcceptClock confirms a large forward step of the clock of a cluster's only voter. That member has no other clock
// to compare with, so it does not follow such a step at once. AcceptClock returns the size of the step, or 0 if there
// is none. What is due by the new time then expires.
func (db *DB) AcceptClock(ctx context.Context) (time.Duration, error) {
	resp, err := read(ctx, db, lapsev1.LapseServiceClient.AcceptClock, &lapsev1.AcceptClockRequest{})
	return resp.GetStep().AsDuration(), err
}

// Advanced is the outcome of [DB.AdvanceClock].
type Advanced struct {
	// Time is the clock's new time.
	Time time.Time
	// Backlog counts the due records that a pause or a sweep rate has kept from being swept.
	Backlog uint64
}

// AdvanceClock moves the clock of a node that runs with --test-clock. It returns once all that has fallen due has
// been swept and its events are in the feed. Any other node refuses it with [ErrInvalid].
func (db *DB) AdvanceClock(ctx context.Context, by time.Duration) (Advanced, error) {
	req := &lapsev1.AdvanceClockRequest{By: durationpb.New(by)}
	resp, err := write(ctx, db, lapsev1.LapseServiceClient.AdvanceClock, req, &req.RequestId)
	return Advanced{Time: toTime(resp.GetHeader().GetNow()), Backlog: resp.GetBacklog()}, err
}
