package rpc

import (
	"cmp"
	"context"
	"encoding/hex"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/health"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

func (s service) Ping(context.Context, *lapsev1.PingRequest) (*lapsev1.PingResponse, error) {
	return &lapsev1.PingResponse{Header: s.header(s.node.Now()), Ready: s.node.Ready()}, nil
}

var expiryStates = map[health.State]lapsev1.ExpiryState{
	health.KeepingUp:     lapsev1.ExpiryState_EXPIRY_STATE_KEEPING_UP,
	health.InvalidValues: lapsev1.ExpiryState_EXPIRY_STATE_INVALID_VALUES,
	health.RateLimited:   lapsev1.ExpiryState_EXPIRY_STATE_RATE_LIMITED,
	health.Paused:        lapsev1.ExpiryState_EXPIRY_STATE_PAUSED,
	health.Behind:        lapsev1.ExpiryState_EXPIRY_STATE_BEHIND,
	health.ClockTrouble:  lapsev1.ExpiryState_EXPIRY_STATE_CLOCK_TROUBLE,
	health.NoLeader:      lapsev1.ExpiryState_EXPIRY_STATE_NO_LEADER,
	health.Unknown:       lapsev1.ExpiryState_EXPIRY_STATE_UNKNOWN,
}

func (s service) Status(ctx context.Context, _ *lapsev1.StatusRequest) (*lapsev1.StatusResponse, error) {
	status, err := s.node.Status(ctx)
	if err != nil {
		return nil, s.fail(err)
	}
	return &lapsev1.StatusResponse{
		Header: s.header(s.node.Now()), ClusterId: status.ClusterID, Term: status.Term, Revision: status.Revision,
		Collections: status.Collections, Records: status.Records, Backlog: status.Backlog, Estimated: status.Estimated,
		BacklogAge: durationpb.New(status.BacklogAge), Warnings: status.Warnings, Members: members(status),
		ExpiryState: expiryStates[status.Expiry.State], ExpirySummary: status.Expiry.Summary, Format: status.Format,
		Erasure: erasure(status.Erasure), Actions: s.fromActions(ctx, status.Actions), TestClock: s.node.HasTestClock(),
	}, nil
}

func (s service) Verify(ctx context.Context, _ *lapsev1.VerifyRequest) (*lapsev1.VerifyResponse, error) {
	index, found, err := s.node.Verify(ctx)
	if err != nil {
		return nil, s.fail(err)
	}
	response := &lapsev1.VerifyResponse{Header: s.header(s.node.Now()), Index: index}
	for _, a := range found {
		member := &lapsev1.Audit{Member: a.Member}
		if a.Err != nil {
			member.Error = errcode.Encode(a.Err).Message
		} else {
			member.Hash, member.Problems = hex.EncodeToString(a.Report.Hash), a.Report.Problems
			member.Records, member.Deadlines = a.Report.Records, a.Report.Deadlines
		}
		response.Audits = append(response.Audits, member)
	}
	return response, nil
}

func (s service) ResetClock(ctx context.Context, _ *lapsev1.ResetClockRequest) (*lapsev1.ResetClockResponse, error) {
	result, err := s.node.ResetClock(ctx)
	if err != nil {
		return nil, s.fail(err)
	}
	return &lapsev1.ResetClockResponse{Header: s.header(ttl.Time(result.Clock)), LoweredBy: duration(result.LoweredBy)}, nil
}

func (s service) AcceptClock(ctx context.Context, _ *lapsev1.AcceptClockRequest) (*lapsev1.AcceptClockResponse, error) {
	step, err := s.node.AcceptClock(ctx)
	if err != nil {
		return nil, s.fail(err)
	}
	return &lapsev1.AcceptClockResponse{Header: s.header(s.node.Now()), Step: duration(step)}, nil
}

func (s service) AdvanceClock(ctx context.Context, req *lapsev1.AdvanceClockRequest) (*lapsev1.AdvanceClockResponse, error) {
	if req.By.CheckValid() != nil {
		return nil, s.fail(invalid("give the duration by which to advance the clock"))
	}
	id, err := toRequestID(req.RequestId)
	if err = cmp.Or(err, validate.RetryID(&pb.Command{RequestId: id})); err != nil {
		return nil, s.fail(err)
	}
	backlog, err := s.node.AdvanceClock(ctx, id.GetId(), req.By.AsDuration())
	if err != nil {
		return nil, s.fail(err)
	}
	return &lapsev1.AdvanceClockResponse{Header: s.header(s.node.Now()), Backlog: backlog}, nil
}

func disk(s *node.Space) *lapsev1.Disk {
	if s == nil {
		return nil
	}
	return &lapsev1.Disk{
		SizeBytes: s.Total, FreeBytes: s.Free, ReserveBytes: s.Reserve, Short: s.Short, Encrypted: s.Encrypted,
		RecordsBytes: s.Records, IndexesBytes: s.Indexes, FeedBytes: s.Feed, RepliesBytes: s.Replies, LogBytes: s.Log,
		UnflushedBytes: s.Unflushed, ReclaimableBytes: s.Reclaimable, BallastBytes: s.Ballast,
	}
}
