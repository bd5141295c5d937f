package mongodb

import (
	"context"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/ttl"
)

// This file makes the feed keep the images (bodies before and after a change) that change streams need. Format 1
// cannot keep some images and not others, so at that format the door sets the feed to keep all values.

func preAndPostImages() *pb.Images {
	return &pb.Images{Reader: pb.ImageReader_IMAGE_READER_MONGODB_IMAGES, Old: true, New: true}
}

// ImageReaders returns the images that a collection's options need its feed to keep. c may be nil.
func ImageReaders(c *pb.Collection) ([]*pb.Images, error) {
	t, err := newTable(c.GetName(), c)
	if err != nil || !t.Options.hasImages() {
		return nil, err
	}
	return []*pb.Images{preAndPostImages()}, nil
}

// defineImages adds to d the changes of the feed that turn changeStreamPreAndPostImages on or off. It adds nothing if
// the feed already keeps the right images, so that repeating the option needs no admin token.
func (t *table) defineImages(enabled bool, d *pb.Define) {
	images := preAndPostImages()
	requested, keepsValues := state.ActiveImageRequest(t.settings, images.Reader) != nil, t.settings.GetFeed() == pb.Feed_FEED_VALUES
	switch {
	case !enabled:
		if requested {
			d.EndImages = &images.Reader
		}
	case t.format < 2:
		if !keepsValues {
			d.Feed = pb.Feed_FEED_VALUES.Enum()
		}
	case !t.Options.hasImages() || !requested && !keepsValues || state.CheckImagesAllowed(t.settings, images) != nil:
		d.KeepImages = images // The state machine refuses this if the feed has been set to keep too little for the images.
	}
}

// requestImages makes the feed keep each document as it is after a change, which the events of inserts and updates
// need. It returns a revision after which the feed has those documents.
func (s *changeStream) requestImages(ctx context.Context) (present uint64, err error) {
	if s.Collection == "" {
		return s.watchDatabase(ctx, true)
	}
	err = s.renewRequest(ctx)
	for changed := true; changed && err == nil; {
		_, err = s.node.Evaluate(ctx, node.Evaluation{Needs: []access.Need{access.Read(s.Collection)}, Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
			t, err := tableOf(r, s.Collection)
			if err != nil {
				return nil, nil, err
			}
			command, err := s.planRequest(r, t.settings)
			present, s.Images[s.Collection], changed = r.Revision(), t.Options.hasImages(), command != nil
			return command, nil, err
		}})
		if changed && errcode.Is(err, errcode.Forbidden) && s.node.Permit(ctx, access.Read(s.Collection)) == nil {
			err = errcode.New(errcode.Forbidden, "a change stream has the feed keep documents, which an admin must allow; "+
				"open one on %s once with an admin token", s.Collection)
		}
	}
	return present, err
}

// planRequest returns the command that makes the feed keep what the stream needs, or nil if it already does. c may
// be nil.
func (s *changeStream) planRequest(r *query.Reader, c *pb.Collection) (*pb.Command, error) {
	define, isMongoDB := &pb.Define{Collection: s.Collection}, refuseDynamoDBTable(c) == nil
	switch {
	case r.Format() < 2:
		if c.GetFeed() != pb.Feed_FEED_KEYS {
			return nil, nil
		}
		define.Feed = pb.Feed_FEED_VALUES.Enum()
	case state.KeepsNewImages(c) && (!isMongoDB || state.ActiveImageRequest(c, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) != nil):
		return nil, nil
	case state.MayRenewChangeStream(c):
		return s.renewal(), refuseDynamoDBTable(c)
	default:
		define.KeepImages = state.ChangeStreamImages()
		if err := state.CheckImagesAllowed(c, define.KeepImages); err != nil {
			return nil, err
		}
	}
	return &pb.Command{Kind: &pb.Command_Define{Define: define}}, refuseDynamoDBTable(c)
}

func (s *changeStream) renewal() *pb.Command {
	return &pb.Command{Kind: &pb.Command_RenewChangeStream{RenewChangeStream: s.Collection}}
}

// isRecent reports whether an image request was renewed too recently to renew it again. It is false if renewed is well
// ahead of now, as happens after lapse clock reset has set the cluster's clock back.
func isRecent(renewed, now ttl.Time) bool {
	return max(now-renewed, renewed-now) < ttl.Time(state.ChangeStreamRenewal.Milliseconds())
}

// renewRequest renews the stream's request for images, which would otherwise expire. It does nothing at format 1, if
// the request has been renewed recently, or if the collection has since been dropped or its feed set to keep less.
func (s *changeStream) renewRequest(ctx context.Context) error {
	if s.node.Format() < 2 || isRecent(s.renewed, s.node.Now()) {
		return nil
	}
	if s.Collection == "" {
		_, err := s.watchDatabase(ctx, false)
		return err
	}
	var renewed ttl.Time
	_, err := s.node.Evaluate(ctx, node.Evaluation{Needs: []access.Need{access.Read(s.Collection)}, Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
		c := r.Settings(s.Collection)
		request := state.ActiveImageRequest(c, pb.ImageReader_IMAGE_READER_CHANGE_STREAM)
		switch renewed = r.Now(); {
		case request != nil && isRecent(ttl.Time(request.Time), r.Now()):
			renewed = ttl.Time(request.Time) // Another stream has renewed it.
		case r.Format() >= 2 && state.MayRenewChangeStream(c) && refuseDynamoDBTable(c) == nil:
			return s.renewal(), nil, nil
		}
		return nil, nil, nil
	}})
	if err == nil {
		s.renewed = renewed
	}
	return err
}

// watchDatabase makes or renews the request for images of a stream on a database or on the cluster. It returns a
// revision after which the feeds have the images. If opening is set, it refuses a feed that is set to keep too little.
func (s *changeStream) watchDatabase(ctx context.Context, opening bool) (present uint64, err error) {
	var renewed ttl.Time
	changed := false
	_, err = s.node.Evaluate(ctx, node.Evaluation{Needs: []access.Need{s.Need()}, Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
		watch, err := r.DatabaseWatch(s.Database)
		if err != nil {
			return nil, nil, err
		}
		present, renewed, changed = r.Revision(), ttl.Time(watch.GetRenewed()), watch == nil || !isRecent(ttl.Time(watch.Renewed), r.Now())
		for _, c := range r.Catalog() {
			if !opening || !s.Includes(c.Name, c) {
				continue
			}
			if err := state.CheckImagesAllowed(c, state.ChangeStreamImages()); err != nil {
				return nil, nil, err
			}
			changed = changed || state.ActiveImageRequest(c, pb.ImageReader_IMAGE_READER_CHANGE_STREAM) == nil
		}
		if !changed {
			return nil, nil, nil
		}
		renewed = r.Now()
		lasts := s.node.FeedAge() + state.ChangeStreamRenewal
		return &pb.Command{Kind: &pb.Command_WatchDatabase{WatchDatabase: &pb.WatchDatabase{Database: s.Database, Renew: watch != nil, Lasts: lasts.Milliseconds()}}}, nil, nil
	}})
	if changed && errcode.Is(err, errcode.Forbidden) {
		err = errcode.New(errcode.Forbidden, "a change stream has the feeds keep documents, which an admin must allow; open this one once with an admin token")
	}
	if err == nil && changed {
		_, err = s.node.Read(ctx, node.Linearizable, s.Need(), func(r *query.Reader) error {
			present = r.Revision()
			return nil
		})
	}
	if err == nil {
		s.renewed = renewed
	}
	return present, err
}
