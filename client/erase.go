package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Receipt says what an erase has done.
type Receipt struct {
	Collection string
	// Erased counts the records that were removed, and Held those that a legal hold or a minimum retention keeps.
	// Both count descendants.
	Erased, Held uint64
	// RedactedEvents and RedactedReplies count the earlier events, and the stored replies, that lost their keys
	// and bodies. After a change of leader they may be too low.
	RedactedEvents, RedactedReplies uint64
	// Revision is the cluster's revision once the records were removed.
	Revision uint64
	// Members names the members whose files no longer hold the data. CompletedAt is the cluster's time when that
	// was true of all of them, and is zero if the erase has failed.
	Members     []string
	CompletedAt time.Time
}

// Erase removes a record and its descendants, takes their keys and bodies out of the feeds and the stored replies,
// and waits until no member's files hold them. The record may have expired or been deleted already. It needs the
// role admin, and takes [Reason], which the audit log keeps.
//
// Every member rewrites files for it, so give ctx a deadline to match. If it fails, the result says how far it has
// got, and calling it again does the rest.
func (c *Collection) Erase(ctx context.Context, key string, options ...Option) (Receipt, error) {
	return c.erase(ctx, &lapsev1.EraseRequest{Selection: &lapsev1.EraseRequest_Key{Key: []byte(key)}}, options)
}

// EraseWhere is [Collection.Erase] for the documents that match a filter, given as for [Where]. It finds a document
// that has already been removed only if the feed keeps its body.
func (c *Collection) EraseWhere(ctx context.Context, filter any, options ...Option) (Receipt, error) {
	doc, err := encodeDocument("the filter", filter)
	if err != nil {
		return Receipt{}, err
	}
	return c.erase(ctx, &lapsev1.EraseRequest{Selection: &lapsev1.EraseRequest_Filter{Filter: doc}}, options)
}

func (c *Collection) erase(ctx context.Context, req *lapsev1.EraseRequest, options []Option) (Receipt, error) {
	r := Receipt{Collection: c.name}
	s, err := applyOptions("Erase", c.name, options, aboutReason)
	if err != nil {
		return r, err
	}
	ctx, cancel := c.db.withTimeout(ctx)
	defer cancel()
	for req.Collection, req.Reason = c.name, s.reason; ; req.Continues = true {
		step, err := write(ctx, c.db, lapsev1.LapseServiceClient.Erase, req, &req.RequestId)
		if err != nil {
			return r, err
		}
		r.Erased, r.Held, r.Revision = r.Erased+step.Erased, r.Held+step.Held, step.Revision
		r.RedactedEvents, r.RedactedReplies = r.RedactedEvents+step.RedactedEvents, r.RedactedReplies+step.RedactedReplies
		if req.Cursor = step.Cursor; step.Done {
			err := c.awaitErasure(ctx, step.Index, &r)
			return r, err
		}
	}
}

// awaitErasure waits until every member has erased the log up to index, and completes the receipt.
func (c *Collection) awaitErasure(ctx context.Context, index uint64, r *Receipt) error {
	var waiting []string
	for {
		resp, err := read(ctx, c.db, lapsev1.LapseServiceClient.AwaitErasure, &lapsev1.AwaitErasureRequest{Collection: c.name, Index: index})
		switch {
		case err != nil && len(waiting) > 0 && ended(ctx):
			return &kindError{"the records are removed, but not yet erased from every member (" + strings.Join(waiting, "; ") + ")", []error{ErrUnavailable, ctx.Err()}}
		case err != nil:
			return fmt.Errorf("the records are removed, but not known to be erased from every member: %w", err)
		}
		if r.Members, waiting = resp.Members, nil; len(resp.Waiting) == 0 {
			r.CompletedAt = toTime(resp.Header.GetNow())
			return nil
		}
		for _, member := range resp.Waiting {
			waiting = append(waiting, member.Name+": "+member.Description)
		}
	}
}

// Erasure says how far released data is gone from the members' files. Data is released once its record has been
// removed or overwritten, and no event or stored reply has it.
type Erasure struct {
	// Through is the time before which all released data is gone from every member. It is zero if that is not known.
	Through time.Time
	// Within is the --erase-within of the member that answered. It is zero if that member runs 1.0.0.
	Within time.Duration
	// RetainedBy lists what keeps data for longer: of each kind, the ten oldest.
	RetainedBy []Retainer
}

// Retainer is something that delays erasure: it keeps released data on a disk, or keeps data from being released.
type Retainer struct {
	// Kind is member, backup, export, transfer, transaction, verify, feed, consumer, action, index, pause, hold,
	// retention or replies. The kind retention is a collection's minimum retention. Later releases may add
	// kinds.
	Kind string
	// Name is the member or the collection. For a consumer, an action, an index or the matter of a hold, it is
	// collection/name. It is empty for replies.
	Name string
	// Since is zero if it is not known.
	Since time.Time
	// Description is one line for people.
	Description string
}

func newErasure(e *lapsev1.Erasure) Erasure {
	erasure := Erasure{Through: toTime(e.GetErasedThrough()), Within: e.GetWithin().AsDuration()}
	for _, r := range e.GetRetainedBy() {
		erasure.RetainedBy = append(erasure.RetainedBy, Retainer{Kind: r.Kind, Name: r.Name, Since: toTime(r.Since), Description: r.Description})
	}
	return erasure
}

// BodyErasure says whether the body of a removed record is gone from the disks. It is empty if that is not known.
type BodyErasure string

const (
	// BodyKeptByFeed means that the feed keeps a body of the record.
	BodyKeptByFeed BodyErasure = "kept_by_feed"
	// BodyPending means that some member may still have the body.
	BodyPending BodyErasure = "pending"
	// BodyErased means that no member's files have the body.
	BodyErased BodyErasure = "erased"
)

var bodyErasures = map[lapsev1.BodyErasure]BodyErasure{
	lapsev1.BodyErasure_BODY_ERASURE_KEPT_BY_FEED: BodyKeptByFeed,
	lapsev1.BodyErasure_BODY_ERASURE_PENDING:      BodyPending,
	lapsev1.BodyErasure_BODY_ERASURE_DONE:         BodyErased,
}
