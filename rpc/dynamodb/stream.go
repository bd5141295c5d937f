package dynamodb

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// maxStreams is how many streams a table remembers, including disabled ones.
const maxStreams = 8

const keysOnly, newImage, oldImage, bothImages = "KEYS_ONLY", "NEW_IMAGE", "OLD_IMAGE", "NEW_AND_OLD_IMAGES"

// stream is a range of the table's feed. It has one shard, whose sequence numbers are revisions.
type stream struct {
	CreatedAt ttl.Time
	View      string
	Closed    bool
	// The stream has the events after the revision After and, once it is closed, up to Until. The command that
	// opens or closes the stream cannot know at which revision it will apply, so it stores nil, and fillStreamBounds
	// fills in the revision when the definition is decoded.
	After, Until *uint64
}

type streamSpecification struct {
	StreamEnabled  *bool
	StreamViewType string
}

func (t *table) latestStream() *stream {
	if len(t.Streams) == 0 {
		return nil
	}
	return &t.Streams[len(t.Streams)-1]
}

// fillStreamBounds sets the latest stream's After and, if the stream is closed, its Until, where they are still nil.
// revision is the revision at which the definition took effect.
func (t *table) fillStreamBounds(revision uint64) {
	if s := t.latestStream(); s != nil {
		if s.After = cmp.Or(s.After, &revision); s.Closed {
			s.Until = cmp.Or(s.Until, &revision)
		}
	}
}

// images returns the images (bodies before and after a change) that the stream's records show.
func (s *stream) images() *pb.Images {
	return &pb.Images{
		Reader: pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM,
		Old:    s.View == oldImage || s.View == bothImages, New: s.View == newImage || s.View == bothImages,
	}
}

// ImageReaders returns the images that a table's enabled stream needs the feed to keep. It returns none for any
// other collection, or for nil.
func ImageReaders(c *pb.Collection) ([]*pb.Images, error) {
	if !isTable(c) {
		return nil, nil
	}
	t, err := decodeTable(c)
	if err != nil || t.latestStream() == nil || t.latestStream().Closed {
		return nil, err
	}
	return []*pb.Images{t.latestStream().images()}, nil
}

// changeStream enables or disables a stream. Format 1 cannot keep some images and not others, so at that format it
// sets the feed to keep all values.
func (t *table) changeStream(r *query.Reader, wanted streamSpecification, define *pb.Define) error {
	latest, now := t.latestStream(), r.Now()
	switch open := latest != nil && !latest.Closed; {
	case wanted.StreamEnabled == nil:
		return missing("StreamSpecification.StreamEnabled")
	case *wanted.StreamEnabled && open:
		return dynamo.Invalid("Table already has an enabled stream: TableName: %s", t.name)
	case open:
		if latest.Closed = true; r.Format() >= 2 {
			define.EndImages = new(pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM)
		}
		return nil
	case !*wanted.StreamEnabled:
		return dynamo.Invalid("Table already has no enabled stream: TableName: %s", t.name)
	case latest != nil:
		now = max(now, latest.CreatedAt+1) // The time is the stream's label, which must be unique.
	}
	t.Streams = append(t.Streams[max(len(t.Streams)+1-maxStreams, 0):], stream{CreatedAt: now, View: wanted.StreamViewType})
	if r.Format() >= 2 {
		define.KeepImages = t.latestStream().images()
	} else {
		define.Feed = new(pb.Feed_FEED_VALUES)
	}
	return needOneOf("StreamViewType", wanted.StreamViewType, keysOnly, newImage, oldImage, bothImages)
}

func (s *stream) label() string { return s.CreatedAt.Std().UTC().Format("2006-01-02T15:04:05.000") }

func (t *table) streamARN(s *stream) string { return t.arn() + "/stream/" + s.label() }

// shardID includes the table's id, because a table can be dropped and created again within one millisecond.
func (t *table) shardID(s *stream) string {
	return fmt.Sprintf("shardId-%020d-%.8s", s.CreatedAt, t.ID)
}

func sequenceNumber(revision uint64) string { return fmt.Sprintf("%021d", revision) }

// oldest returns the revision after which a read from the oldest record starts. The feed still has every event of
// the stream after that revision.
func (s *stream) oldest(r *query.Reader, t *table) (uint64, error) {
	kept, err := r.FeedStart(t.name)
	if kept = max(kept, *s.After); s.Closed {
		if kept = min(kept, *s.Until); r.Format() >= 2 && s.imagesDropped(r.Settings(t.name)) {
			kept = *s.Until
		}
	}
	return kept, t.feedError(err)
}

// imagesDropped reports whether the feed no longer keeps the images of a disabled stream. It may still have the events,
// for a consumer that lags.
func (s *stream) imagesDropped(c *pb.Collection) bool {
	return c.Feed != pb.Feed_FEED_VALUES &&
		!slices.ContainsFunc(c.ImageRequests, func(r *pb.ImageRequest) bool { return r.Disabled && r.After <= *s.After })
}

// feedError returns err, unless it says that the feed has been set to keep less than the stream needs. That error
// is replaced by one that tells the reader what to do.
func (t *table) feedError(err error) error {
	if !errcode.Is(err, errcode.Invalid) {
		return err
	}
	return t.recordsLost()
}

func (t *table) recordsLost() error {
	return dynamo.Invalid("this stream has lost its records, since the feed of %s was set to keep no values; "+
		"run lapse collection set %[1]s --feed auto, disable the stream if it is enabled, and enable a new one with UpdateTable", t.name)
}

func splitStreamARN(arn string) (table, label string, _ error) {
	resource, _ := resourceOf(arn)
	table, label, ok := strings.Cut(resource, "/stream/")
	if !ok {
		return "", "", dynamo.Invalid("Invalid StreamArn: %.300q", arn)
	}
	return table, label, nil
}

func (c *call) readStream(arn string, answer func(*query.Reader, *table, *stream) (any, error)) ([]byte, error) {
	name, label, err := splitStreamARN(arn)
	if err != nil {
		return nil, err
	}
	return c.readTable(tableName(name), func(r *query.Reader, t *table) (any, error) {
		for i := range t.Streams {
			if t.Streams[i].label() == label {
				return answer(r, t, &t.Streams[i])
			}
		}
		return nil, notFound.with("Requested resource not found: Stream: %.400s not found", arn)
	})
}

type streamName struct{ StreamArn, TableName, StreamLabel string }

type listStreamsRequest struct {
	TableName               tableName
	Limit                   *int
	ExclusiveStartStreamArn string
}

func (c *call) listStreams(in *listStreamsRequest) ([]byte, error) {
	pageSize, err := limitOf(in.Limit, maxListed)
	var afterTable, afterLabel string
	if err == nil && in.ExclusiveStartStreamArn != "" {
		afterTable, afterLabel, err = splitStreamARN(in.ExclusiveStartStreamArn)
	}
	if err != nil {
		return nil, err
	}
	list := func(r *query.Reader, tables ...string) (any, error) {
		page := struct {
			Streams                []streamName
			LastEvaluatedStreamArn string
		}{Streams: []streamName{}}
		for _, name := range tables {
			t, err := c.tables.at(r, name)
			if err != nil {
				return nil, err
			}
			for _, s := range t.Streams {
				if len(page.Streams) == pageSize {
					page.LastEvaluatedStreamArn = page.Streams[pageSize-1].StreamArn
					return page, nil
				}
				if name > afterTable || name == afterTable && s.label() > afterLabel {
					page.Streams = append(page.Streams, streamName{t.streamARN(&s), name, s.label()})
				}
			}
		}
		return page, nil
	}
	if in.TableName != "" {
		return c.readTable(in.TableName, func(r *query.Reader, t *table) (any, error) { return list(r, t.name) })
	}
	return c.read(access.Need{}, func(r *query.Reader) (any, error) { return list(r, c.visibleTables(r)...) })
}

type describeStreamRequest struct {
	StreamArn             string
	ExclusiveStartShardID string `json:"ExclusiveStartShardId"`
	Limit                 *int
	// ShardFilter asks for the children of a shard. The stream's one shard has none.
	ShardFilter map[string]string
}

type shardDescription struct {
	ShardID             string `json:"ShardId"`
	SequenceNumberRange struct{ StartingSequenceNumber, EndingSequenceNumber string }
}

type streamDescription struct {
	streamName
	StreamStatus, StreamViewType string
	CreationRequestDateTime      float64
	KeySchema                    []keyElement
	Shards                       []shardDescription
}

func (c *call) describeStream(in *describeStreamRequest) ([]byte, error) {
	if _, err := limitOf(in.Limit, maxListed); err != nil {
		return nil, err
	}
	return c.readStream(in.StreamArn, func(r *query.Reader, t *table, s *stream) (any, error) {
		d := streamDescription{streamName{t.streamARN(s), t.name, s.label()}, "ENABLED", s.View, seconds(s.CreatedAt), t.KeySchema, []shardDescription{}}
		oldest, err := s.oldest(r, t)
		shard := shardDescription{ShardID: t.shardID(s)}
		if shard.SequenceNumberRange.StartingSequenceNumber = sequenceNumber(oldest + 1); s.Closed {
			d.StreamStatus, shard.SequenceNumberRange.EndingSequenceNumber = "DISABLED", sequenceNumber(max(*s.Until, oldest+1))
		}
		if in.ShardFilter == nil && shard.ShardID > in.ExclusiveStartShardID {
			d.Shards = append(d.Shards, shard)
		}
		return struct{ StreamDescription streamDescription }{d}, err
	})
}
