package client

import (
	"context"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Hold is one legal hold.
type Hold struct {
	// Name is the name of the hold; see [Matter]. It is empty for a hold without a name.
	Name, Reason string
	// SetAt and SetBy are zero for a hold that was set at format 1. SetBy is zero too if security was off.
	SetAt time.Time
	SetBy Actor
	// ByFilter is set for a hold by filter. Where is that filter, which only [Collection.FilterHolds] returns.
	ByFilter bool
	Where    json.RawMessage
	// Imported is set if the hold came with a [Row], which gave its reason, its time and its actor.
	Imported bool
}

// Actor is who made a request: root, or a token as it was then.
type Actor struct {
	Root               bool
	TokenID, TokenName string
}

func newHolds(holds []*lapsev1.LegalHold) (out []Hold) {
	for _, h := range holds {
		hold := Hold{
			Name: h.Name, Reason: h.Reason, SetAt: toTime(h.SetAt), ByFilter: h.ByFilter, Imported: h.Imported,
			SetBy: Actor{h.SetBy.GetRoot(), h.SetBy.GetTokenId(), h.SetBy.GetTokenName()},
		}
		if h.Filter != nil {
			hold.Where = json.RawMessage(h.Filter.GetJson())
		}
		out = append(out, hold)
	}
	return out
}

// wireHolds translates the holds of a Row.
func wireHolds(holds []Hold) (out []*lapsev1.LegalHold, _ error) {
	for _, h := range holds {
		if err := checkText("a hold", h.Name, h.Reason, h.SetBy.TokenID, h.SetBy.TokenName); err != nil {
			return nil, err
		}
		hold := &lapsev1.LegalHold{Name: h.Name, Reason: h.Reason}
		if !h.SetAt.IsZero() {
			hold.SetAt = timestamppb.New(h.SetAt)
		}
		if h.SetBy != (Actor{}) {
			hold.SetBy = &lapsev1.Actor{Root: h.SetBy.Root, TokenId: h.SetBy.TokenID, TokenName: h.SetBy.TokenName}
		}
		out = append(out, hold)
	}
	return out, nil
}

// Holds returns the holds on the record's key, and the holds by filter that cover it. Of the writes, only Hold and
// Release return a Record that has them. If HoldInherited is set, they are the ancestors' holds instead, each with only
// its name and its time. If the record is Held, HoldInherited is not set and the result is empty, the record has one
// unnamed hold that was set at format 1.
func (r Record) Holds() []Hold {
	if r.holds == nil {
		return nil
	}
	return newHolds(*r.holds)
}

// Matter names a hold, so that it can overlap others and be released by itself. An empty name is invalid.
func Matter(name string) Option {
	return Option{"Matter", aboutMatter, func(s *settings) error {
		if s.matter = name; name == "" {
			return invalid("the name of a hold is empty; for a hold without a name, give none")
		}
		return checkText("a hold", name)
	}}
}

// Reason says why a hold is set or records are erased, in up to 1024 bytes.
func Reason(text string) Option {
	return Option{"Reason", aboutReason, func(s *settings) error {
		s.reason = text
		return checkText("a reason", text)
	}}
}

// Hold puts a live record and its descendants under a legal hold. Until the last of its holds is released they are
// exempt from every deadline and cascade, and a write that would change a body or remove one fails with
// [ErrConditionFailed]. If the key has a hold of the same name, that stays as it is.
//
// It takes [Matter], [Reason] and the conditions of any write.
func (c *Collection) Hold(ctx context.Context, key string, options ...Option) (Record, error) {
	s, err := applyOptions("Hold", c.name, options, withConditions(aboutMatter, aboutReason)...)
	req := &lapsev1.HoldRequest{Collection: c.name, Key: []byte(key), Condition: s.condition(), Name: s.matter, Reason: s.reason}
	return writeRecord(ctx, c.db, lapsev1.LapseServiceClient.Hold, req, &req.RequestId, err)
}

// Release ends one hold on a key: that of the [Matter] given, or else the one without a name. It fails with
// [ErrConditionFailed] if the record has only other holds. If the hold was its last, and its deadline has passed
// meanwhile or its parent has gone, it is absent at once. It also takes the conditions of any write.
func (c *Collection) Release(ctx context.Context, key string, options ...Option) (Record, error) {
	s, err := applyOptions("Release", c.name, options, withConditions(aboutMatter)...)
	req := &lapsev1.ReleaseRequest{Collection: c.name, Key: []byte(key), Condition: s.condition(), Name: s.matter}
	return writeRecord(ctx, c.db, lapsev1.LapseServiceClient.Release, req, &req.RequestId, err)
}

// HoldWhere holds the live records that match a filter, given as for [Where], and those that are written later. A
// record on which the filter cannot be evaluated, such as one with an opaque body, is held too. It creates the
// collection if need be, and takes [Matter] and [Reason].
func (c *Collection) HoldWhere(ctx context.Context, filter any, options ...Option) error {
	s, err := applyOptions("HoldWhere", c.name, append([]Option{Where(filter)}, options...), aboutWhere, aboutMatter, aboutReason)
	if err != nil {
		return err
	}
	req := &lapsev1.HoldMatchingRequest{Collection: c.name, Filter: s.filter, Name: s.matter, Reason: s.reason}
	_, err = write(ctx, c.db, lapsev1.LapseServiceClient.HoldMatching, req, &req.RequestId)
	return err
}

// ReleaseMatter ends every hold of the [Matter] given in the collection, on keys and by filters. Without that option
// it ends only the holds by filter that have no name. It fails with [ErrNotFound] if there is no such hold.
func (c *Collection) ReleaseMatter(ctx context.Context, options ...Option) error {
	s, err := applyOptions("ReleaseMatter", c.name, options, aboutMatter)
	if err != nil {
		return err
	}
	req := &lapsev1.ReleaseMatterRequest{Collection: c.name, Name: s.matter}
	_, err = write(ctx, c.db, lapsev1.LapseServiceClient.ReleaseMatter, req, &req.RequestId)
	return err
}

// FilterHolds returns the collection's holds by filter, oldest first. A scan with [OnlyHeld] lists the held records,
// each with its [Record.Holds].
func (c *Collection) FilterHolds(ctx context.Context) ([]Hold, error) {
	if err := checkName(c.name); err != nil {
		return nil, err
	}
	resp, err := read(ctx, c.db, lapsev1.LapseServiceClient.GetCollection, &lapsev1.GetCollectionRequest{Collection: c.name})
	return newHolds(resp.GetCollection().GetFilterHolds()), err
}
