package mongodb

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/change"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
	"github.com/lapse/lapse/ttl"
)

// changeStream is a cursor over the feed of a collection, or over the feeds of a database or of the cluster.
type changeStream struct {
	change.Scope
	change.Describer
	node     *node.Node
	pipeline mql.Reshape
	// renewed is when the stream's request for images was last made or renewed, as far as this stream knows.
	renewed ttl.Time
	at      change.Position
	// from is the option startAtOperationTime. Events before that time are skipped. from is set to 0 at the first
	// event at or after that time.
	from  change.Time
	ended bool
}

func (c *call) watch(p *mql.Parser, stages mql.Stages, size int64) (*value.Doc, error) {
	spec, isObject := stages[0].Argument.DocumentOK()
	if !isObject {
		return nil, code.FailedToParse.Errorf("$changeStream takes an object")
	}
	if c.txn != nil {
		return nil, code.OperationNotSupportedInTransaction.Errorf("a change stream cannot be opened in a transaction")
	}
	a, n := newArguments("$changeStream", spec), c.Node
	s := &changeStream{node: n, Describer: change.Describer{
		Before: a.choice("fullDocumentBeforeChange", "off", "whenAvailable", "required"),
		After:  a.choice("fullDocument", "default", "updateLookup", "whenAvailable", "required"),
		Images: map[string]bool{}, Document: records.ToDocument,
		Get: func(ctx context.Context, collection string, key []byte) (*pb.Record, error) {
			record, _, err := n.Get(ctx, node.Linearizable, collection, key)
			return records.NilIfNotFound(record, err)
		},
	}}
	resumeAfter, startAfter, startAt := a.object("resumeAfter"), a.object("startAfter"), a.typed("startAtOperationTime", bson.TypeTimestamp)
	wholeCluster := a.flag("allChangesForCluster")
	a.refuse("showExpandedEvents")
	c.fail(a.done())
	var err error
	if s.Scope, err = c.scope(wholeCluster); err != nil {
		return nil, err
	}
	if s.pipeline, err = p.Reshape(stages[1:]); err != nil {
		return nil, err
	}
	resumes := resumeAfter != nil || startAfter != nil
	switch {
	case resumeAfter != nil && startAfter != nil:
		err = code.BadValue.Errorf("a change stream takes resumeAfter or startAfter, not both")
	case resumes && startAt.Type != 0:
		err = code.Code(40674).Errorf("a change stream takes a resume token or startAtOperationTime, not both")
	case startAfter != nil:
		s.at, err = change.ParseToken(startAfter)
	case resumeAfter != nil:
		if s.at, err = change.ParseToken(resumeAfter); err == nil && s.at.EndsStream() {
			err = code.InvalidResumeToken.Errorf("resumeAfter cannot go on from an invalidate event; use startAfter")
		}
	}
	if err != nil {
		return nil, err
	}
	start, err := s.requestImages(c.ctx)
	if err == nil && startAt.Type != 0 {
		s.from = change.ParseTime(startAt)
		err = c.read(s.Need(), func(r *query.Reader) (err error) {
			start, err = r.SearchFeed(c.ctx, s.Query(), s.from.IsReachedBy)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	if !resumes {
		s.at = change.After(start)
	}
	namespace := cmp.Or(s.Collection, c.db+".$cmd.aggregate")
	return c.answer(&cursor{fill: s.fill, namespace: namespace, need: s.Need(), memory: c.openAccount(), endless: true}, size)
}

// scope finishes reading the arguments, and returns what a change stream is to read.
func (c *call) scope(wholeCluster bool) (s change.Scope, err error) {
	switch n, _ := value.Whole(c.subject); {
	case wholeCluster && (n != 1 || c.db != "admin"):
		return s, code.InvalidOptions.Errorf("a change stream with allChangesForCluster is opened on the admin database, with aggregate: 1")
	case wholeCluster:
		return s, c.done()
	case n != 1:
		s.Collection, err = c.collection()
		return s, err
	case change.IsInternal(c.db):
		return s, code.InvalidNamespace.Errorf("a change stream cannot be opened on the internal database %s", c.db)
	}
	return change.Scope{Database: c.db}, c.done()
}

var errBatchReady = errors.New("the batch is ready")

func (s *changeStream) fill(ctx context.Context, b *wire.Batch) (more bool, err error) {
	_ = s.renewRequest(ctx) // If the renewal fails, the next batch tries again. If the member cannot serve requests, Watch fails below.
	after := s.at.ReadAfter()
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	// The client's time limit (b.Await) starts only at Watch's first callback, which signals that the watch has begun.
	// So even with the shortest limit, a page is read.
	timer := time.AfterFunc(longestAwait, stop)
	defer timer.Stop()
	begun := false
	err = s.node.Watch(waiting, node.Watch{FeedQuery: s.Query(), After: &after}, func(page query.FeedPage) error {
		if !begun {
			begun = timer.Reset(b.Await)
			return nil
		}
		return s.addPage(ctx, page, b)
	})
	if errors.Is(err, errBatchReady) || errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = nil
	}
	b.ResumeToken = s.at.Token()
	return !s.ended, err
}

// addPage adds a page's events to a batch. It returns errBatchReady when the batch should be sent.
func (s *changeStream) addPage(ctx context.Context, page query.FeedPage, b *wire.Batch) error {
	if err := s.lookForImages(ctx, page.Events); err != nil {
		return err
	}
	for _, e := range page.Events {
		if !s.from.IsReachedBy(int64(e.Time), e.Revision) {
			continue
		}
		s.from = 0
		for _, changed := range s.Events(e) {
			if !s.at.Precedes(changed.Position) {
				continue
			}
			if b.Full() {
				return errBatchReady
			}
			if err := s.emit(ctx, e, changed, b); err != nil && b.Count > 0 {
				return errBatchReady // Send the events so far. The next batch meets this error again.
			} else if err != nil {
				return err
			}
			if s.at, s.ended = changed.Position, changed.EndsStream(); s.ended {
				return errBatchReady
			}
		}
	}
	if end := change.After(page.Position); s.at.Precedes(end) {
		s.at = end
	}
	if b.Count > 0 {
		return errBatchReady
	}
	return nil
}

// lookForImages adds to s.Images each of the events' collections that now has changeStreamPreAndPostImages on. That
// option may have been set since the stream was opened.
func (s *changeStream) lookForImages(ctx context.Context, events []query.Event) error {
	if !s.WantsImages() || !slices.ContainsFunc(events, func(e query.Event) bool { return !s.Images[e.Collection] }) {
		return nil
	}
	_, err := s.node.Read(ctx, node.Linearizable, s.Need(), func(r *query.Reader) error {
		looked := map[string]bool{}
		for _, e := range events {
			if looked[e.Collection] {
				continue
			}
			t, err := tableOf(r, e.Collection)
			if err != nil {
				return err
			}
			if looked[e.Collection] = true; t.Options.hasImages() {
				s.Images[e.Collection] = true
			}
		}
		return nil
	})
	return err
}

func (s *changeStream) emit(ctx context.Context, e query.Event, changed change.Event, b *wire.Batch) error {
	doc, err := s.Describe(ctx, e, changed)
	if doc != nil && err == nil {
		doc, err = s.pipeline(doc)
	}
	if doc == nil || err != nil {
		return err
	}
	if !document.Field(doc, "_id").Equal(changed.Token()) {
		return code.ChangeStreamFatalError.Errorf("the pipeline has changed an event's _id, which is its resume token")
	}
	b.Add(doc)
	return nil
}
