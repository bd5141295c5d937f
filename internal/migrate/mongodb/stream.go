package mongodb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/internal/migrate"
)

// quietLimit is how long a draining stream has to stay empty to count as current, if its resume token does not reach
// the source's time. An idle shard advances its token every ten seconds.
const quietLimit = 15 * time.Second

// watch opens the collection's change stream, with events that hold no documents. after is the resume token to start
// after, or nil to start at the present.
func (c *sourceCollection) watch(ctx context.Context, after bson.Raw) (*mongo.ChangeStream, error) {
	o := options.ChangeStream().SetMaxAwaitTime(c.poll).SetBatchSize(pageRecords)
	if after != nil {
		o.SetResumeAfter(after)
	}
	fields := bson.D{{Key: "operationType", Value: 1}, {Key: "documentKey", Value: 1}, {Key: "clusterTime", Value: 1}, {Key: "wallTime", Value: 1}}
	events, err := c.collection.Watch(ctx, mongo.Pipeline{{{Key: "$project", Value: fields}}}, o)
	return events, c.explainStream(err)
}

func (c *sourceCollection) explainStream(err error) error {
	switch {
	case hasCode(err, codeNoReplicaSet):
		return errors.New("--follow needs change streams, and a standalone MongoDB has none; make it a replica set, or stop its writers and migrate without --follow")
	case hasCode(err, historyLostCodes...):
		return fmt.Errorf("%w: the source no longer has the changes since the checkpoint (%w)", migrate.ErrStale, err)
	}
	return c.database.explain(err)
}

func (c *sourceCollection) CheckStream(ctx context.Context) error {
	_, err := c.Position(ctx)
	return err
}

// Position returns a resume token, as Extended JSON.
func (c *sourceCollection) Position(ctx context.Context) (json.RawMessage, error) {
	events, err := c.watch(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer closeWithTimeout(events.Close)
	// If the first batch has events, there is no token until an event is read. The copy will see that event's
	// change.
	if events.ResumeToken() == nil && !events.TryNext(ctx) && events.Err() != nil {
		return nil, c.explainStream(events.Err())
	}
	if events.ResumeToken() == nil {
		return nil, errors.New("the source gives no resume token for an idle change stream; --follow needs MongoDB 4.2 or later")
	}
	return bson.MarshalExtJSON(events.ResumeToken(), true, false)
}

func (c *sourceCollection) Follow(ctx context.Context, position json.RawMessage) (migrate.Stream, error) {
	var token bson.Raw
	if err := bson.UnmarshalExtJSON(position, true, &token); err != nil {
		return nil, fmt.Errorf("%w: the checkpoint's resume token is damaged", migrate.ErrStale)
	}
	events, err := c.watch(ctx, token)
	if err != nil {
		return nil, err
	}
	return &stream{sourceCollection: c, events: events}, nil
}

type stream struct {
	*sourceCollection
	events *mongo.ChangeStream
	// begun is set after the first read, which may return the empty first batch without asking the server.
	begun bool
	// drainTo is the source's operation time when the drain began, and quietSince when the drain last had an event.
	drainTo    bson.Timestamp
	quietSince time.Time
}

type event struct {
	OperationType string         `bson:"operationType"`
	DocumentKey   bson.Raw       `bson:"documentKey"`
	ClusterTime   bson.Timestamp `bson:"clusterTime"`
	WallTime      time.Time      `bson:"wallTime"`
}

func (s *stream) Close() { closeWithTimeout(s.events.Close) }

func (s *stream) Next(ctx context.Context, draining bool) (changes migrate.Changes, err error) {
	if draining && s.quietSince.IsZero() {
		reply, err := s.database.RunCommand(ctx, bson.D{{Key: "ping", Value: 1}}).Raw()
		if err != nil {
			return changes, s.database.explain(err)
		}
		s.drainTo.T, s.drainTo.I, _ = reply.Lookup("operationTime").TimestampOK()
		s.quietSince = time.Now()
	}
	empty := true
	for more := true; more && s.events.TryNext(ctx); more = s.events.RemainingBatchLength() > 0 {
		if empty = false; draining {
			s.quietSince = time.Now()
		}
		if err := s.add(&changes); err != nil {
			return changes, err
		}
	}
	if err := s.events.Err(); err != nil {
		return changes, s.explainStream(err)
	}
	if empty && s.events.ID() == 0 {
		return changes, fmt.Errorf("the source is %w: it has closed the change stream", migrate.ErrUnavailable)
	}
	token := s.events.ResumeToken()
	changes.Current, s.begun = empty && s.begun, true
	// MongoDB also sends an empty batch when the wait ends while it is still reading other collections' changes.
	if reached, known := tokenTime(token); draining && known && reached.Before(s.drainTo) && time.Since(s.quietSince) < quietLimit {
		changes.Current = false
	}
	changes.Position, err = bson.MarshalExtJSON(token, true, false)
	return changes, err
}

// add adds the stream's current event to a batch.
func (s *stream) add(changes *migrate.Changes) error {
	var e event
	if err := s.events.Decode(&e); err != nil {
		return fmt.Errorf("the source has sent a change event that cannot be read: %w", err)
	}
	id := e.DocumentKey.Lookup("_id")
	switch e.OperationType {
	case "drop", "dropDatabase", "rename", "invalidate":
		return fmt.Errorf("%w: it has been dropped or renamed in the source", migrate.ErrStale)
	case "insert", "update", "replace", "delete":
		if id.Type == 0 {
			return fmt.Errorf("%w: the source has reported a change without an _id", migrate.ErrStale)
		}
	default:
		return nil // Any other event changes no document.
	}
	key, _, _ := keyOf(id) // If Lapse cannot store the _id, that is reported when the document is read.
	if changes.Keys, changes.Time = append(changes.Keys, key), e.WallTime; e.WallTime.IsZero() {
		changes.Time = time.Unix(int64(e.ClusterTime.T), 0) // Events have no wallTime before MongoDB 6.0.
	}
	return nil
}

// tokenTime returns the operation time in one of MongoDB's resume tokens. The token's _data starts with 82, followed by
// 16 hex digits that hold a timestamp: 32 bits of seconds, and then 32 bits of a counter. That layout is not part of
// MongoDB's interface, so it is used only to prolong a drain.
func tokenTime(token bson.Raw) (_ bson.Timestamp, known bool) {
	data, _ := token.Lookup("_data").StringValueOK()
	if len(data) <= 18 || data[:2] != "82" {
		return bson.Timestamp{}, false
	}
	n, err := strconv.ParseUint(data[2:18], 16, 64)
	return bson.Timestamp{T: uint32(n >> 32), I: uint32(n)}, err == nil
}
