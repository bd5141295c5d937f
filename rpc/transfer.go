package rpc

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/rpc/mongodb/validator"
	"github.com/lapse/lapse/ttl"
)

var conflicts = map[lapsev1.Conflict]pb.Import_Conflict{
	lapsev1.Conflict_CONFLICT_UNSPECIFIED: pb.Import_CONFLICT_SKIP, lapsev1.Conflict_CONFLICT_SKIP: pb.Import_CONFLICT_SKIP,
	lapsev1.Conflict_CONFLICT_REPLACE: pb.Import_CONFLICT_REPLACE, lapsev1.Conflict_CONFLICT_FAIL: pb.Import_CONFLICT_FAIL,
}

func toRow(collection string, row *lapsev1.Row) (*pb.Operation, error) {
	s := putOperation(&lapsev1.PutRequest{Collection: collection, Key: row.GetKey(), Value: row.GetValue(), Expiry: row.GetExpiry(), Parent: row.GetParent()})
	at := func(t *timestamppb.Timestamp) *int64 {
		if t == nil {
			return nil
		}
		if t.CheckValid() != nil {
			s.recordError(errors.New("its creation and its last write each need a time between the years 1 and 9999"))
		}
		return new(int64(ttl.At(t.AsTime())))
	}
	s.op.Origin = &pb.Origin{
		CreatedAt: at(row.GetCreatedAt()), UpdatedAt: at(row.GetUpdatedAt()), Detach: row.GetDetach(),
		Held: row.GetHeld(), HoldInherited: row.GetHeld() && row.GetHoldInherited(), Holds: toHolds(row.GetHolds()),
	}
	if s.err != nil {
		return nil, s.err
	}
	// The names are sorted so that a retry makes the same command.
	for _, name := range slices.Sorted(maps.Keys(row.GetOwnFieldDeadlines())) {
		deadline, put := row.OwnFieldDeadlines[name], s.op.GetPut()
		if deadline.CheckValid() != nil {
			return nil, invalid("%s: the deadline of the field %.80q needs a time between the years 1 and 9999", errcode.Name(collection, row.Key), name)
		}
		put.FieldDeadlines = append(put.FieldDeadlines, &pb.OwnFieldDeadline{Name: name, Deadline: int64(ttl.At(deadline.AsTime()))})
	}
	return s.op, kinds.ValidateRow(s.op)
}

func (s service) Import(ctx context.Context, req *lapsev1.ImportRequest) (*lapsev1.ImportResponse, error) {
	onConflict, known := conflicts[req.OnConflict]
	if !known {
		return nil, s.fail(invalid("there is no way %d to treat a conflict", req.OnConflict))
	}
	if err := cmp.Or(validate.Collection(req.Collection), validate.BatchSize(len(req.Rows))); err != nil {
		return nil, s.fail(err)
	}
	rows, results := &pb.Import{OnConflict: onConflict}, make([]*lapsev1.RowResult, len(req.Rows))
	// sent[i] is the position in req.Rows of rows.Rows[i].
	var sent []int
	for i, row := range req.Rows {
		if op, err := toRow(req.Collection, row); err != nil {
			results[i] = &lapsev1.RowResult{Outcome: lapsev1.Outcome_OUTCOME_REFUSED, Problem: errcode.Encode(err).Message}
		} else {
			rows.Rows, sent = append(rows.Rows, op), append(sent, i)
		}
	}
	problems, err := s.validateRows(ctx, req, rows)
	if err != nil {
		return nil, s.fail(err)
	}
	for i, problem := range problems {
		results[sent[i]] = &lapsev1.RowResult{Outcome: lapsev1.Outcome_OUTCOME_REFUSED, Problem: problem}
	}
	rows.Rows, sent = withoutRefused(rows.Rows, problems), withoutRefused(sent, problems)
	if err := s.fitHoldsToFormat(ctx, req, rows); err != nil {
		return nil, s.fail(err)
	}
	header, imported, err := s.importRows(ctx, req, rows)
	if err != nil {
		return nil, err
	}
	// The stored enum of outcomes has the same numbers as the public one.
	for i, outcome := range imported.GetOutcomes() {
		results[sent[i]] = &lapsev1.RowResult{Outcome: lapsev1.Outcome(outcome), Problem: imported.Problems[uint32(i)]}
		if apply.IsConflict(rows, outcome) {
			results[sent[i]].Outcome = lapsev1.Outcome_OUTCOME_CONFLICT
			return &lapsev1.ImportResponse{Header: header, Results: results[:sent[i]+1]}, nil
		}
	}
	// If the command has stopped early, the results end before the first row that it did not reach.
	if done := len(imported.GetOutcomes()); done < len(sent) {
		results = results[:sent[done]]
	}
	return &lapsev1.ImportResponse{Header: header, Results: results}, nil
}

// validateRows returns the problem of each row that a MongoDB validator refuses, by its position.
//
// The refused rows are left out of the command, and a retry gets the first attempt's stored reply only if it has the
// same rows. If the request id has a stored reply, this finds which rows that attempt left out: those that are refused
// now, or none. If it is neither, because the validator has changed, the request fails with OutcomeUnknown.
func (s service) validateRows(ctx context.Context, req *lapsev1.ImportRequest, rows *pb.Import) (problems map[int]string, _ error) {
	id, err := toRequestID(req.RequestId)
	if err != nil || len(rows.Rows) == 0 {
		return nil, err
	}
	_, err = s.node.Read(ctx, node.Linearizable, access.Write(req.Collection), func(r *query.Reader) (err error) {
		if problems, err = validator.CheckImport(r, req.Collection, rows); err != nil || req.DryRun ||
			r.Settings(req.Collection).GetSchema().GetDoor() != pb.Schema_DOOR_MONGODB {
			return err
		}
		// The first attempt may have been made before the validator was set, or through a release that checks no
		// validators. Such an attempt left out no rows, and at format 1 it also had less detail in their holds.
		for _, attempt := range []struct {
			refused   map[int]string
			atFormat1 bool
		}{{problems, false}, {nil, false}, {nil, true}} {
			kept := &pb.Import{OnConflict: rows.OnConflict, Rows: withoutRefused(rows.Rows, attempt.refused)}
			if attempt.atFormat1 {
				kept = proto.CloneOf(kept)
				dropHoldDetails(kept)
			}
			found, same, err := node.HasReply(ctx, r, &pb.Command{RequestId: id, Kind: &pb.Command_Import{Import: kept}})
			if !found || same || err != nil {
				problems = attempt.refused
				return err
			}
		}
		return errcode.New(errcode.OutcomeUnknown, "this request id has been answered for other rows, perhaps before the validator of %s changed; "+
			"import the rows again under a new one", req.Collection)
	})
	return problems, err
}

// fitHoldsToFormat calls dropHoldDetails while the cluster is at format 1. It also does so for a retry whose first
// attempt came at format 1, so that the retry has the same rows and gets the stored reply. Such a retry is recognised
// by a stored reply to its request id that is for different rows.
func (s service) fitHoldsToFormat(ctx context.Context, req *lapsev1.ImportRequest, rows *pb.Import) error {
	id, err := toRequestID(req.RequestId)
	if err != nil || !slices.ContainsFunc(rows.Rows, func(row *pb.Operation) bool { return row.Origin.HoldInherited || hasOnlyPlainHold(row) }) {
		return err
	}
	_, err = s.node.Read(ctx, node.Linearizable, access.Write(req.Collection), func(r *query.Reader) error {
		found, same, err := node.HasReply(ctx, r, &pb.Command{RequestId: id, Kind: &pb.Command_Import{Import: rows}})
		if r.Format() < 2 || found && !same {
			dropHoldDetails(rows)
		}
		return err
	})
	return err
}

// dropHoldDetails rewrites the rows for format 1, which can store only that a record is held. It clears the mark that
// a hold is inherited, and drops the details of a plain hold.
func dropHoldDetails(rows *pb.Import) {
	for _, row := range rows.Rows {
		if row.Origin.HoldInherited = false; hasOnlyPlainHold(row) {
			row.Origin.Holds = nil
		}
	}
}

// hasOnlyPlainHold reports whether a row has one hold, without a name or a reason. Format 1 can store such a hold,
// though not when or by whom it was placed.
func hasOnlyPlainHold(row *pb.Operation) bool {
	holds := row.Origin.Holds
	return len(holds) == 1 && holds[0].Name == "" && holds[0].Reason == ""
}

// withoutRefused returns the rows whose positions are not in problems.
func withoutRefused[T any](rows []T, problems map[int]string) (kept []T) {
	for i, row := range rows {
		if _, refused := problems[i]; !refused {
			kept = append(kept, row)
		}
	}
	return kept
}

func (s service) importRows(ctx context.Context, req *lapsev1.ImportRequest, rows *pb.Import) (header *lapsev1.Header, imported *pb.Imported, err error) {
	command := &pb.Command{Kind: &pb.Command_Import{Import: rows}}
	switch {
	case len(rows.Rows) == 0:
		if err := s.node.Permit(ctx, access.Write(req.Collection)); err != nil {
			return nil, nil, s.fail(err)
		}
		return s.header(s.node.Now()), nil, nil
	case req.DryRun:
		header, err = s.read(ctx, cmp.Or(kinds.Validate(command), s.node.Permit(ctx, kinds.Needs(command)...)), node.Linearizable, access.Write(req.Collection), func(r *query.Reader) (err error) {
			imported, err = apply.TryImport(r.ForDryRun(), rows)
			return err
		})
		return header, imported, err
	}
	header, result, err := s.command(ctx, req.RequestId, command)
	return header, result.GetImported(), err
}

func (s service) Export(req *lapsev1.ExportRequest, stream lapsev1.LapseService_ExportServer) error {
	as := recordOptions{withValue: true, format: req.Format}
	selection, err := toSelection(req.Selection)
	if err = cmp.Or(err, as.validate()); err != nil {
		return s.fail(err)
	}
	return streamFixedView(s, stream, access.Read(selection.Collection), func(ctx context.Context, view *state.View, send func(*lapsev1.ExportResponse) error) error {
		r := query.At(view, view.Clock())
		r.Meter(ctx, admission.From(ctx))
		return r.Export(ctx, selection, func(records []*pb.Record) error {
			page := &lapsev1.ExportResponse{Header: s.header(view.Clock()), Revision: view.Revision()}
			for _, record := range records {
				page.Records = append(page.Records, s.record(ctx, as, record))
			}
			admission.From(ctx).Yield()
			return send(page)
		})
	})
}
