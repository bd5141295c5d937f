package web

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/query/redaction"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// maxPreviewed is the number of records at which the preview of an erase stops counting.
const maxPreviewed = 100_000

// eraseRequest selects records as lapsev1.EraseRequest does, and has the same JSON, so that the page can send one
// selection to both the preview and the erase.
type eraseRequest struct {
	Collection string
	Key        []byte
	Filter     *struct{ JSON string }
}

func (req eraseRequest) selection() (s redaction.Selection, _ error) {
	s = redaction.Selection{Collection: req.Collection, Key: req.Key}
	if req.Filter == nil {
		return s, validate.Key(req.Collection, req.Key)
	}
	if req.Key != nil {
		return s, errcode.New(errcode.Invalid, "give a key or a filter, and not both")
	}
	where, err := document.FromJSON([]byte(req.Filter.JSON))
	if err != nil {
		return s, errcode.New(errcode.Invalid, "the filter: %v", err)
	}
	s.Filter, err = validate.ParseFilter(where)
	return s, cmp.Or(validate.Collection(req.Collection), err)
}

type erasePreview struct {
	// Erased has the records that would be removed, by collection. The collections that the caller may not read are
	// counted together under the empty name, without keys.
	Erased map[string]sample `json:"erased"`
	// Held counts the records that a hold or a minimum retention would keep, including descendants. Kept has the first
	// few of those that the key or the filter selects.
	Held uint64       `json:"held"`
	Kept []keptRecord `json:"kept"`
	// Truncated is set if the preview has stopped before the end, so that the counts may be too low.
	Truncated bool `json:"truncated"`
	// MatchesAll is set if the collection has documents, and the filter leaves out none of them.
	MatchesAll bool `json:"matchesAll"`
	// Digest is equal in two previews if they have counted the same records in Erased.
	Digest []byte `json:"digest"`
}

type keptRecord struct {
	Key  []byte `json:"key"`
	Held bool   `json:"held"`
	// Holds has the names of the record's holds. RetainedUntil is when its minimum retention ends, or 0 if it is not
	// within one.
	Holds         []string `json:"holds"`
	RetainedUntil ttl.Time `json:"retainedUntil"`
}

// previewErase says what an erase would remove and what it would leave. It changes nothing, and needs the same role as
// the erase.
func (v consoleReads) previewErase(ctx context.Context, req eraseRequest) (erasePreview, error) {
	s, err := req.selection()
	if err != nil {
		return erasePreview{}, err
	}
	preview := erasePreview{Erased: map[string]sample{}, Kept: []keptRecord{}}
	err = v.node.ReadFixedView(ctx, access.Admin(s.Collection), func(ctx context.Context, view *state.View) (err error) {
		if err = v.countErased(ctx, view, s, &preview); err == nil && preview.Held > 0 {
			preview.Kept, err = firstKept(ctx, view, s)
		}
		if selectsAny := len(preview.Erased) > 0 || preview.Held > 0; err == nil && s.Filter != nil && selectsAny {
			preview.MatchesAll, err = matchesAll(ctx, view, s)
		}
		return err
	})
	return preview, err
}

// countErased plans the steps of an erase as the erase itself does, and adds them up in preview. The preview removes
// nothing between the steps, so a record can be in several steps, and is counted once. For the same reason, the
// preview cannot get past a record that has more descendants than one step takes, and is then truncated.
func (v consoleReads) countErased(ctx context.Context, view *state.View, s redaction.Selection, preview *erasePreview) error {
	resolver := view.NewResolver()
	created := map[uint64]bool{}
	for done := false; !done && !preview.Truncated; {
		plan, err := redaction.Find(ctx, view, s)
		if err != nil {
			return err
		}
		records := plan.Records
		for plan.Then != nil {
			plan = plan.Then
			records = slices.Concat(records, plan.Records)
		}
		for _, planned := range records {
			collection, key := planned.Name.Collection, planned.Name.Key
			record, err := resolver.LoadRecord(view.Settings(collection).Id, key)
			if err != nil {
				return err
			}
			if created[record.CreatedRevision] {
				continue
			}
			if created[record.CreatedRevision] = true; v.node.Permit(ctx, access.Read(collection)) != nil {
				collection, key = "", nil
			}
			preview.Erased[collection] = preview.Erased[collection].with(key)
		}
		preview.Truncated = !plan.Done && (len(created) >= maxPreviewed || bytes.Equal(plan.Cursor, s.Cursor))
		preview.Held, s.Cursor, done = preview.Held+plan.Held, plan.Cursor, plan.Done
	}
	preview.Digest = digestOf(slices.Collect(maps.Keys(created)))
	return nil
}

// firstKept returns up to sampleSize of the selected records that are under a hold or within a minimum retention.
func firstKept(ctx context.Context, view *state.View, s redaction.Selection) ([]keptRecord, error) {
	selection := query.Selection{Collection: s.Collection, Filter: s.Filter}
	if s.Filter == nil {
		selection = selectKey(s.Collection, s.Key)
	}
	kept := []keptRecord{}
	for record, err := range scan(ctx, view, selection) {
		if err != nil || len(kept) == sampleSize {
			return kept, err
		}
		if record.Held || record.RetainedUntil != 0 {
			kept = append(kept, keptRecord{record.Key, record.Held, holdNames(record.Holds), ttl.Time(record.RetainedUntil)})
		}
	}
	return kept, nil
}

// matchesAll reports whether the filter matches every stored document of the collection. It reads the documents,
// because the text of a filter does not tell: {"mistyped": null} matches them all, as {} does.
func matchesAll(ctx context.Context, view *state.View, s redaction.Selection) (bool, error) {
	unmatched := func(key []byte, record *pb.StoredRecord) (bool, error) {
		matched, _, err := state.MatchRecord(s.Filter, s.Collection, key, record)
		return record.Document && !matched, err
	}
	for _, err := range scan(ctx, view, query.Selection{Collection: s.Collection, Scope: query.IncludingExpired, Match: unmatched}) {
		return false, err
	}
	return true, nil
}
