package rpc

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/dynamodb"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

func (s service) ListCollections(ctx context.Context, _ *lapsev1.ListCollectionsRequest) (*lapsev1.ListCollectionsResponse, error) {
	var summaries []query.Summary
	header, err := s.read(ctx, nil, node.Linearizable, access.Need{}, func(r *query.Reader) (err error) {
		summaries, err = r.Collections(ctx)
		return err
	})
	response := &lapsev1.ListCollectionsResponse{Header: header}
	for _, summary := range summaries {
		if s.node.Permit(ctx, access.Read(summary.Settings.Name)) == nil {
			response.Collections = append(response.Collections, fromSummary(summary))
		}
	}
	return response, err
}

func (s service) GetCollection(ctx context.Context, req *lapsev1.GetCollectionRequest) (*lapsev1.GetCollectionResponse, error) {
	var summary query.Summary
	header, err := s.read(ctx, validate.Collection(req.Collection), node.Linearizable, access.Read(req.Collection), func(r *query.Reader) (err error) {
		summary, err = r.Collection(ctx, req.Collection)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &lapsev1.GetCollectionResponse{Header: header, Collection: fromSummary(summary)}, nil
}

var feeds = map[lapsev1.FeedMode]pb.Feed{
	lapsev1.FeedMode_FEED_MODE_KEYS: pb.Feed_FEED_KEYS, lapsev1.FeedMode_FEED_MODE_OFF: pb.Feed_FEED_OFF,
	lapsev1.FeedMode_FEED_MODE_VALUES: pb.Feed_FEED_VALUES, lapsev1.FeedMode_FEED_MODE_AUTO: pb.Feed_FEED_AUTO,
}

func fromSummary(s query.Summary) *lapsev1.Collection {
	c := &lapsev1.Collection{
		Name: s.Settings.Name, Records: s.Records, Backlog: s.Backlog,
		Bytes: s.Bytes, FeedBytes: s.FeedBytes, FeedAfterRevision: s.FeedAfter, Invalid: s.Invalid, Held: s.Held,
		SweepRate: s.Settings.SweepRate, Paused: s.Settings.Paused, Policy: fromPolicy(state.PolicyOf(s.Settings)),
		MaxBytes: s.Settings.MaxBytes, UsedBytes: s.Used,
	}
	describeImages(s.Settings, c)
	describeProtection(s, c)
	for _, a := range s.Settings.Schema.GetKey() {
		c.TableKey = append(c.TableKey, &lapsev1.KeyAttribute{Name: a.Name, Type: a.Type})
	}
	if s.Settings.Rebuilding {
		c.Rebuild = &lapsev1.Rebuild{Done: s.Rebuilt, Total: s.Rebuilt + s.NotRebuilt}
	}
	if s.Settings.Notice != 0 {
		c.Notice = duration(s.Settings.Notice)
	}
	if s.Settings.Jitter != 0 {
		c.Jitter = duration(s.Settings.Jitter)
	}
	if s.Settings.MaxTtl != 0 {
		c.MaxTtl = duration(s.Settings.MaxTtl)
	}
	for public, stored := range feeds {
		if stored == s.Settings.Feed {
			c.Feed = public
		}
	}
	if s.Settings.DefaultTtl != 0 {
		c.DefaultTtl = duration(s.Settings.DefaultTtl)
	}
	return c
}

func duration(millis int64) *durationpb.Duration {
	return &durationpb.Duration{Seconds: millis / 1000, Nanos: int32(millis%1000) * 1e6}
}

// toSetting translates a request to change one of a collection's durations into milliseconds. It returns nil to
// leave the setting as it is, and 0 to clear it. The argument which is the setting's name, for use in an error.
func (s service) toSetting(which string, d *durationpb.Duration, cleared bool) (*int64, error) {
	if cleared {
		return new(int64(0)), nil
	}
	if d == nil {
		return nil, nil
	}
	millis, err := toPositiveMillis("a TTL", d)
	if err == nil {
		_, err = ttl.After(s.node.Now(), millis)
	}
	if err != nil {
		return nil, invalid("the %s: %v", which, err)
	}
	return &millis, nil
}

func (s service) SetCollection(ctx context.Context, req *lapsev1.SetCollectionRequest) (*lapsev1.SetCollectionResponse, error) {
	defaultTTL, defaultErr := s.toSetting("default TTL", req.GetDefaultTtl(), req.GetClearDefaultTtl())
	maxTTL, maxErr := s.toSetting("maximum TTL", req.GetMaxTtl(), req.GetClearMaxTtl())
	minRetention, minErr := s.toSetting("minimum retention", req.GetMinRetention(), req.GetClearMinRetention())
	notice, noticeErr := s.toSetting("notice", req.Notice, req.Notice != nil && req.Notice.AsDuration() == 0)
	jitter, jitterErr := s.toSetting("jitter", req.Jitter, req.Jitter != nil && req.Jitter.AsDuration() == 0)
	if err := cmp.Or(defaultErr, maxErr, minErr, noticeErr, jitterErr); err != nil {
		return nil, s.fail(err)
	}
	set := &pb.SetCollection{
		Name: req.Collection, DefaultTtl: defaultTTL, MaxTtl: maxTTL, MinRetention: minRetention, Notice: notice, Jitter: jitter,
		SweepRate: req.SweepRate, MaxBytes: req.MaxBytes,
	}
	if feed, known := feeds[req.Feed]; known {
		set.Feed = &feed
	} else if req.Feed != lapsev1.FeedMode_FEED_MODE_UNSPECIFIED {
		return nil, s.fail(invalid("there is no feed mode %d", req.Feed))
	}
	command := &pb.Command{Kind: &pb.Command_SetCollection{SetCollection: set}}
	if set.GetFeed() == pb.Feed_FEED_AUTO {
		if err := s.addSchemaReaders(ctx, command); err != nil {
			return nil, s.fail(err)
		}
	}
	header, _, err := s.command(ctx, req.RequestId, command)
	return &lapsev1.SetCollectionResponse{Header: header}, err
}

func (s service) DropCollection(ctx context.Context, req *lapsev1.DropCollectionRequest) (*lapsev1.DropCollectionResponse, error) {
	drop := &pb.Command_DropCollection{DropCollection: &pb.DropCollection{Name: req.Collection}}
	header, result, err := s.checkedCommand(ctx, req.RequestId, req.Collection, &pb.Command{Kind: drop}, dynamodb.CheckDrop)
	return &lapsev1.DropCollectionResponse{Header: header, Revision: result.GetRevision()}, err
}
