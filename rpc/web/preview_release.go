package web

import (
	"bytes"
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// releaseRequest names the holds to end, as lapse release does. With a Key, it names the hold called Name on that
// key. Without a Key, it names every hold called Name or, if Name is empty, the holds by filter that have no name.
type releaseRequest struct {
	Collection, Name string
	Key              []byte
}

// ends reports whether the release ends a hold that is on the record under key, in the request's collection.
func (req releaseRequest) ends(key []byte, hold *pb.LegalHold) bool {
	if req.Key != nil {
		return hold.Name == req.Name && !hold.ByFilter && bytes.Equal(key, req.Key)
	}
	return hold.Name == req.Name && (req.Name != "" || hold.ByFilter)
}

// releasePreview groups the records whose own holds a release would end, by what then happens to them. It does not
// count their descendants.
type releasePreview struct {
	// Due has the records that are past their deadline or have lost their parent, and so would be absent at once.
	Due sample `json:"due"`
	// LosingFields has the records that would stay live, but would at once lose the fields whose deadline has
	// passed during the hold.
	LosingFields sample `json:"losingFields"`
	// Freed has the records that would stay live with all their fields, and would no longer be held.
	Freed sample `json:"freed"`
	// StillHeld has the records that have another hold, or an ancestor that has one.
	StillHeld sample `json:"stillHeld"`
	// Digest is equal in two previews if they have the same records in Due, and the same in LosingFields.
	Digest []byte `json:"digest"`
}

// previewRelease says what would happen to the held records if a release were made. It changes nothing, and needs
// the same role as the release.
func (v consoleReads) previewRelease(ctx context.Context, req releaseRequest) (preview releasePreview, _ error) {
	selection, err := query.Selection{Collection: req.Collection}, validate.Collection(req.Collection)
	if req.Key != nil {
		selection, err = selectKey(req.Collection, req.Key), validate.Key(req.Collection, req.Key)
	}
	if selection.Scope = query.Held; err != nil {
		return preview, err
	}
	err = v.node.ReadFixedView(ctx, access.Admin(req.Collection), func(ctx context.Context, view *state.View) error {
		c := view.Settings(req.Collection)
		if c == nil {
			return state.CollectionNotFound(req.Collection)
		}
		previewer := releasePreviewer{releaseRequest: req, collectionID: c.Id, resolver: view.NewResolver(), now: view.Clock()}
		for record, err := range scan(ctx, view, selection) {
			if err == nil {
				err = previewer.add(record, &preview)
			}
			if err != nil {
				return err
			}
		}
		preview.Digest = slices.Concat(digestOf(previewer.due), digestOf(previewer.losingFields))
		return nil
	})
	return preview, err
}

type releasePreviewer struct {
	releaseRequest
	collectionID uint64
	resolver     state.Resolver
	now          ttl.Time
	// due and losingFields have the revisions that created the records of those groups.
	due, losingFields []uint64
}

// add counts a held record in its group of the preview, if the release ends one of its own holds.
func (p *releasePreviewer) add(record *pb.Record, preview *releasePreview) error {
	holds := record.Holds
	if len(holds) == 0 {
		holds = []*pb.LegalHold{{}} // A record that was held at format 1 has no list of holds. That counts as one hold without a name.
	}
	ends := func(hold *pb.LegalHold) bool { return p.ends(record.Key, hold) }
	if record.HoldInherited || !slices.ContainsFunc(holds, ends) {
		return nil
	}
	stored, err := p.resolver.LoadRecord(p.collectionID, record.Key)
	if err != nil {
		return err
	}
	inherits, err := p.ancestorStaysHeld(stored.Parent)
	if err != nil {
		return err
	}
	finding, err := p.resolver.ApplyPolicy(p.collectionID, stored)
	if err != nil {
		return err
	}
	released := finding
	released.Held = false
	deadline, err := p.resolver.DeadlineIgnoringHolds(p.collectionID, stored)
	switch {
	case inherits || p.anyRemains(p.collectionID, record.Key, holds):
		preview.StillHeld = preview.StillHeld.with(record.Key)
	case ttl.Due(deadline, p.now):
		preview.Due, p.due = preview.Due.with(record.Key), append(p.due, record.CreatedRevision)
	case len(released.DueFields(p.now)) > len(finding.DueFields(p.now)):
		preview.LosingFields, p.losingFields = preview.LosingFields.with(record.Key), append(p.losingFields, record.CreatedRevision)
	default:
		preview.Freed = preview.Freed.with(record.Key)
	}
	return err
}

// anyRemains reports whether any of a record's own holds outlasts the release.
func (p *releasePreviewer) anyRemains(collection uint64, key []byte, holds []*pb.LegalHold) bool {
	return slices.ContainsFunc(holds, func(hold *pb.LegalHold) bool { return collection != p.collectionID || !p.ends(key, hold) })
}

// ancestorStaysHeld reports whether a record's parent, which may be nil, would still be held after the release, by
// a hold of its own or of an ancestor.
func (p *releasePreviewer) ancestorStaysHeld(name *pb.Parent) (bool, error) {
	for name != nil && p.resolver.InheritsHolds {
		ancestor, err := p.resolver.LoadParent(name)
		if !ancestor.GetHeld() {
			return false, err
		}
		if p.anyRemains(name.CollectionId, name.Key, p.resolver.Holds(name.CollectionId, ancestor, policy.Protection{FilterHolds: ancestor.FilterHolds})) {
			return true, nil
		}
		name = ancestor.Parent
	}
	return false, nil
}
