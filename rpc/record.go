package rpc

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

// recordOptions says whether a record in a reply includes its value, and in which format.
type recordOptions struct {
	withValue bool
	format    lapsev1.Format
}

func (s recordOptions) validate() error {
	if _, known := lapsev1.Format_name[int32(s.format)]; !known {
		return invalid("there is no format %d", s.format)
	}
	return nil
}

func (s service) record(ctx context.Context, as recordOptions, r *pb.Record) *lapsev1.Record {
	out := &lapsev1.Record{Key: r.Key}
	if r.Revision == 0 {
		return out // The record does not exist, and the operation is one that allows a missing record.
	}
	out.Revision, out.CreatedRevision = r.Revision, r.CreatedRevision
	out.CreatedAt, out.UpdatedAt = timestamp(ttl.Time(r.CreatedAt)), timestamp(ttl.Time(r.UpdatedAt))
	out.ExpiresAt, out.OwnExpiresAt = timestamp(ttl.Time(r.Deadline)), timestamp(ttl.Time(r.OwnDeadline))
	out.Parent, out.Held, out.Problem, out.Expired = recordName(r.ParentName), r.Held, r.Problem, r.Expired
	out.HoldInherited, out.RetainedUntil = r.HoldInherited, knownTime(ttl.Time(r.RetainedUntil))
	for _, hold := range r.Holds {
		out.Holds = append(out.Holds, fromHold(hold))
	}
	for _, fields := range r.FieldDeadlines {
		out.FieldDeadlines = append(out.FieldDeadlines, &lapsev1.FieldDeadline{Fields: fields.Paths, ExpiresAt: timestamp(ttl.Time(fields.Deadline)), Rule: fields.Rule})
	}
	if len(r.OwnFieldDeadlines) > 0 {
		out.OwnFieldDeadlines = make(map[string]*timestamppb.Timestamp, len(r.OwnFieldDeadlines))
	}
	for _, field := range r.OwnFieldDeadlines {
		out.OwnFieldDeadlines[field.Name] = timestamp(ttl.Time(field.Deadline))
	}
	if r.Ancestor != nil {
		// If the caller may not read the ancestor, name the parent. The record shows its parent anyway, and expires
		// when the parent does.
		out.ExpiresBy = &lapsev1.Record_Ancestor{Ancestor: cmp.Or(s.ancestor(ctx, r.Ancestor), out.Parent)}
	} else if r.Rule != "" {
		out.ExpiresBy = &lapsev1.Record_Rule{Rule: r.Rule}
	}
	if as.withValue {
		out.Value = as.value(r.Body, r.Document)
	}
	return out
}

func (s recordOptions) value(body []byte, isDocument bool) *lapsev1.Value {
	switch {
	case !isDocument:
		return &lapsev1.Value{Kind: &lapsev1.Value_Raw{Raw: body}}
	case s.format == lapsev1.Format_FORMAT_BSON:
		return &lapsev1.Value{Kind: &lapsev1.Value_Bson{Bson: body}}
	}
	return &lapsev1.Value{Kind: &lapsev1.Value_Json{Json: string(document.ToJSON(body))}}
}

// ancestor converts an ancestor's name, or returns nil if the caller may not read its collection. A key can be a
// secret, as a session's is.
func (s service) ancestor(ctx context.Context, name *pb.Name) *lapsev1.RecordName {
	if name == nil || s.node.Permit(ctx, access.Read(name.Collection)) != nil {
		return nil
	}
	return recordName(name)
}

func recordName(name *pb.Name) *lapsev1.RecordName {
	if name == nil {
		return nil
	}
	return &lapsev1.RecordName{Collection: name.Collection, Key: name.Key}
}
