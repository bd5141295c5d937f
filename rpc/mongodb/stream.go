package mongodb

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/ttl"
)

// position is a place in a feed, and is valid on every member. A drop gives two events at one revision: the drop
// itself, and the invalidate that ends the stream.
type position struct {
	revision uint64
	phase    phase
}

// phase orders the positions of one revision.
type phase uint8

const (
	atDrop phase = iota
	pastEvent
	pastInvalidate
)

func (p position) token() bson.RawValue {
	return value.With("_data", value.Text(fmt.Sprintf("%016X%02X", p.revision, p.phase))).Value()
}

func parseToken(token bson.Raw) (position, error) {
	if text, _ := document.Field(token, "_data").StringValueOK(); len(text) == 18 {
		revision, badRevision := strconv.ParseUint(text[:16], 16, 64)
		stage, badPhase := strconv.ParseUint(text[16:], 16, 8)
		if badRevision == nil && badPhase == nil && phase(stage) <= pastInvalidate {
			return position{revision, phase(stage)}, nil
		}
	}
	return position{}, code.InvalidResumeToken.Errorf("the resume token is not one of Lapse's; those of MongoDB do not carry over")
}

// changeStream is a cursor over a collection's feed.
type changeStream struct {
	node       *node.Node
	collection string
	pipeline   mql.Reshape
	// before and after are the options fullDocumentBeforeChange and fullDocument.
	before, after string
	// images is set once the collection has been seen to have pre- and post-images.
	images bool
	// renewed is when the stream's request for images was last made or renewed, as far as it knows.
	renewed ttl.Time
	at      position
	ended   bool
}

func (c *call) watch(stages mql.Stages, size int64) (*value.Doc, error) {
	spec, isObject := stages[0].Argument.DocumentOK()
	if !isObject {
		return nil, code.FailedToParse.Errorf("$changeStream takes an object")
	}
	a := newArguments("$changeStream", spec)
	s := &changeStream{
		node:   c.Node,
		before: a.choice("fullDocumentBeforeChange", "off", "whenAvailable", "required"),
		after:  a.choice("fullDocument", "default", "updateLookup", "whenAvailable", "required"),
	}
	resumeAfter, startAfter := a.object("resumeAfter"), a.object("startAfter")
	a.refuse("startAtOperationTime", "allChangesForCluster", "showExpandedEvents")
	c.collation()
	c.fail(a.done())
	var err error
	if s.collection, err = c.collection(); err != nil {
		return nil, err
	}
	if s.pipeline, err = c.parser().Reshape(stages[1:]); err != nil {
		return nil, err
	}
	switch {
	case resumeAfter != nil && startAfter != nil:
		err = code.BadValue.Errorf("a change stream takes resumeAfter or startAfter, not both")
	case startAfter != nil:
		s.at, err = parseToken(startAfter)
	case resumeAfter != nil:
		if s.at, err = parseToken(resumeAfter); err == nil && s.at.phase == pastInvalidate {
			err = code.InvalidResumeToken.Errorf("resumeAfter cannot go on from an invalidate event; use startAfter")
		}
	}
	if err != nil {
		return nil, err
	}
	present, err := s.requestImages(c.ctx)
	if err != nil {
		return nil, err
	}
	if resumeAfter == nil && startAfter == nil {
		s.at = position{present, pastEvent}
	}
	return c.answer(&cursor{fill: s.fill, namespace: s.collection, need: access.Read(s.collection), memory: c.openAccount(), endless: true}, size)
}

var errBatchReady = errors.New("the batch is ready")

func (s *changeStream) fill(ctx context.Context, b *batch) (more bool, err error) {
	_ = s.renewRequest(ctx) // The next batch tries again, and the watch reports a member that cannot serve.
	after := s.at.revision
	if s.at.phase == atDrop {
		after-- // Its second event is still to come.
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	// The client's time limit starts only once the watch has begun, so that even the shortest limit reads a page.
	timer := time.AfterFunc(longestAwait, stop)
	defer timer.Stop()
	begun := false
	err = s.node.Watch(waiting, node.Watch{FeedQuery: query.FeedQuery{Collection: s.collection, ChangeStream: true}, After: &after}, func(page query.FeedPage) error {
		if !begun {
			begun = timer.Reset(b.await)
			return nil
		}
		return s.addPage(ctx, page, b)
	})
	if errors.Is(err, errBatchReady) || errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = nil
	}
	b.resumeToken = s.at.token()
	return !s.ended, err
}

// addPage adds a page's events to a batch. It returns errBatchReady when the batch should be sent.
func (s *changeStream) addPage(ctx context.Context, page query.FeedPage, b *batch) error {
	if len(page.Events) > 0 {
		if err := s.lookForImages(ctx); err != nil {
			return err
		}
	}
	for _, e := range page.Events {
		phases := []phase{pastEvent}
		if e.Cause == pb.Cause_CAUSE_DROPPED {
			phases = []phase{atDrop, pastInvalidate}
		}
		for _, next := range phases {
			at := position{e.Revision, next}
			if at.revision == s.at.revision && at.phase <= s.at.phase {
				continue
			}
			if b.full() {
				return errBatchReady
			}
			if err := s.emit(ctx, e, at, b); err != nil && b.count > 0 {
				return errBatchReady // The next batch has the error.
			} else if err != nil {
				return err
			}
			if s.at, s.ended = at, next == pastInvalidate; s.ended {
				return errBatchReady
			}
		}
	}
	if page.Position > s.at.revision {
		s.at = position{page.Position, pastEvent}
	}
	if b.count > 0 {
		return errBatchReady
	}
	return nil
}

// lookForImages finds whether images that the stream asks for have been turned on since it was opened.
func (s *changeStream) lookForImages(ctx context.Context) error {
	if s.images || s.before == "off" && s.after != "whenAvailable" && s.after != "required" {
		return nil
	}
	_, err := s.node.Read(ctx, node.Linearizable, access.Read(s.collection), func(r *query.Reader) error {
		t, err := tableOf(r, s.collection)
		s.images = t.Options.hasImages()
		return err
	})
	return err
}

func (s *changeStream) emit(ctx context.Context, e query.Event, at position, b *batch) error {
	doc, err := s.describe(ctx, e, at)
	if doc != nil && err == nil {
		doc, err = s.pipeline(doc)
	}
	if doc == nil || err != nil {
		return err
	}
	if !document.Field(doc, "_id").Equal(at.token()) {
		return code.ChangeStreamFatalError.Errorf("the pipeline has changed an event's _id, which is its resume token")
	}
	b.add(doc)
	return nil
}
