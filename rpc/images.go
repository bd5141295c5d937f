package rpc

import (
	"context"
	"errors"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/dynamodb"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/rpc/mongodb"
)

var imageReaders = map[pb.ImageReader]lapsev1.ImageReader{
	pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM: lapsev1.ImageReader_IMAGE_READER_DYNAMODB_STREAM,
	pb.ImageReader_IMAGE_READER_MONGODB_IMAGES:  lapsev1.ImageReader_IMAGE_READER_MONGODB_IMAGES,
	pb.ImageReader_IMAGE_READER_CHANGE_STREAM:   lapsev1.ImageReader_IMAGE_READER_MONGODB_CHANGE_STREAM,
}

// describeImages fills in which images of its records (the bodies before and after a change) a collection's feed
// keeps, and which readers need them.
func describeImages(c *pb.Collection, out *lapsev1.Collection) {
	out.FeedKeysChosen = c.KeysChosen
	add := func(to *[]lapsev1.ImageReader, reader lapsev1.ImageReader, wanted bool) {
		if wanted && !slices.Contains(*to, reader) {
			*to = append(*to, reader)
		}
	}
	add(&out.OldImagesFor, lapsev1.ImageReader_IMAGE_READER_FEED_VALUES, c.Feed == pb.Feed_FEED_VALUES)
	add(&out.NewImagesFor, lapsev1.ImageReader_IMAGE_READER_FEED_VALUES, c.Feed == pb.Feed_FEED_VALUES)
	for _, a := range c.Actions {
		add(&out.OldImagesFor, lapsev1.ImageReader_IMAGE_READER_ACTION, a.Bodies)
		add(&out.NewImagesFor, lapsev1.ImageReader_IMAGE_READER_ACTION, a.Bodies && action.TakesWrites(a.Causes))
	}
	for _, r := range state.EffectiveImageRequests(c) {
		reader := imageReaders[r.Images.Reader]
		if r.Disabled {
			reader = lapsev1.ImageReader_IMAGE_READER_DISABLED_DYNAMODB_STREAM
		}
		add(&out.OldImagesFor, reader, r.Images.Old)
		add(&out.NewImagesFor, reader, r.Images.New)
	}
}

// addSchemaReaders adds to a command that sets FEED_AUTO the images that the collection's DynamoDB stream or MongoDB
// options ask for. A stream that was enabled at format 1 relies on the feed keeping all values, and only the stream's
// door knows which images it reads. Without this step, such a stream would lose its images.
func (s service) addSchemaReaders(ctx context.Context, command *pb.Command) error {
	set := command.GetSetCollection()
	_, err := s.node.Read(ctx, node.Linearizable, access.Admin(set.Name), func(r *query.Reader) error {
		ofTable, tableErr := dynamodb.ImageReaders(r.Settings(set.Name))
		ofOptions, optionsErr := mongodb.ImageReaders(r.Settings(set.Name))
		if set.SchemaReaders = slices.Concat(ofTable, ofOptions); len(set.SchemaReaders) > 0 {
			command.Guards = []*pb.Guard{r.Guard(set.Name)}
		}
		return errors.Join(tableErr, optionsErr)
	})
	return err
}
