package dynamodb

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/migrate"
)

const (
	pageRecords    = 1000
	parallelShards = 8
	// iteratorAttempts is how many new iterators in a row are tried in place of one that has expired.
	iteratorAttempts = 3
	// retention is how long DynamoDB keeps a record, less a margin for the difference between clocks.
	retention = 24*time.Hour - 15*time.Minute
	// listRounds is the most rounds between two listings of the shards. A round is one call of Next, which reads a
	// page of each shard.
	listRounds = 40
	// drainRounds is how many rounds in a row have to be empty to end a drain, which is the reading of the last
	// changes after the migration has been told to stop. One empty page does not show that a shard has no more
	// records.
	drainRounds = 8
	// drainRoundsForChild is used instead of drainRounds while a closed shard's child has yet to be listed.
	drainRoundsForChild = 120
)

// stream reads all the shards of a stream. It reads a shard only after its parent.
type stream struct {
	*sourceTable
	position
	// rounds counts the rounds since the last listing. emptyRounds counts the consecutive empty rounds during a drain.
	rounds, emptyRounds int
	// shardClosed is set if the last round read a shard to its end. idle is set if that round closed no shard and was empty;
	// a round that has only records for which prolongsDrain is false counts as empty.
	idle, shardClosed bool
	// drainBegan is zero before the drain.
	drainBegan time.Time
}

func (t *sourceTable) Follow(ctx context.Context, saved json.RawMessage) (migrate.Stream, error) {
	p, err := parsePosition(saved)
	if err != nil {
		return nil, err
	}
	if arn, err := t.streamARN(ctx); err != nil {
		return nil, err
	} else if arn != p.Stream {
		return nil, lost("the source's stream has been turned off since the copy began")
	}
	return &stream{sourceTable: t, position: p}, nil
}

func (*stream) Close() {}

// Next makes one round: it reads a page of each shard that can be read.
func (s *stream) Next(ctx context.Context, draining bool) (changes migrate.Changes, err error) {
	if s.idle {
		if !wait.For(ctx, s.poll) {
			return changes, ctx.Err()
		}
	}
	// The shards are listed in the first round and after listRounds more, after a round that has read a shard to its
	// end, in each round of a drain, and in every fourth round while a closed shard has no known child.
	if s.rounds%listRounds == 0 || s.shardClosed || draining || s.rounds%4 == 0 && s.awaitsChild() {
		began := time.Now()
		listed, err := s.listShards(ctx, s.Stream)
		if err == nil {
			err = s.merge(listed, began)
		}
		if err != nil {
			return changes, err
		}
		s.rounds = 0
	}
	s.rounds, s.shardClosed = s.rounds+1, false
	if draining && s.drainBegan.IsZero() {
		s.drainBegan = time.Now()
	}
	var mu sync.Mutex
	hasChanges := false
	err = s.eachReadable(ctx, func(ctx context.Context, id string, sh *shard) error {
		records, err := s.read(ctx, id, sh)
		mu.Lock()
		defer mu.Unlock()
		if s.shardClosed = s.shardClosed || sh.Done; err != nil {
			return err
		}
		hasChanges = hasChanges || slices.ContainsFunc(records, s.prolongsDrain)
		return s.add(&changes, records)
	})
	if err != nil {
		return changes, err
	}
	if s.idle = !hasChanges && !s.shardClosed; s.idle && draining {
		s.emptyRounds++
	} else {
		s.emptyRounds = 0
	}
	needed := drainRounds
	if s.awaitsChild() {
		needed = drainRoundsForChild
	}
	changes.Current = s.idle && (!draining || s.emptyRounds >= needed)
	changes.Position, err = json.Marshal(s.position)
	return changes, err
}

// prolongsDrain reports whether a record keeps the drain going. Every record does, except an expiry from after the
// drain began. DynamoDB goes on expiring items when the writers have stopped, and a shard that has reached such an
// expiry has no earlier change left.
func (s *stream) prolongsDrain(r streamRecord) bool {
	isExpiry := r.UserIdentity.PrincipalID == "dynamodb.amazonaws.com"
	return !isExpiry || s.drainBegan.IsZero() || r.Dynamodb.ApproximateCreationDateTime.time().Before(s.drainBegan)
}

// add adds one shard's page to a batch. The batch's time is that of the shard which is furthest behind.
func (s *stream) add(changes *migrate.Changes, records []streamRecord) error {
	if len(records) == 0 {
		return nil
	}
	for _, r := range records {
		key, err := s.keyOf(r.Dynamodb.Keys)
		if err != nil {
			return err
		}
		changes.Keys = append(changes.Keys, key)
	}
	if last := records[len(records)-1].Dynamodb.ApproximateCreationDateTime.time(); changes.Time.IsZero() || last.Before(changes.Time) {
		changes.Time = last
	}
	return nil
}

// eachReadable calls read, in parallel, for each shard that is not done and whose parent is done or is not in Shards.
func (s *stream) eachReadable(ctx context.Context, read func(ctx context.Context, id string, sh *shard) error) error {
	var readable []string
	for id, sh := range s.Shards {
		if parent := s.Shards[sh.Parent]; !sh.Done && (parent == nil || parent.Done) {
			readable = append(readable, id)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelShards)
	for _, id := range readable {
		group.Go(func() error { return read(ctx, id, s.Shards[id]) })
	}
	return group.Wait()
}

// read returns the next page of a shard, and advances the shard's position past it.
func (s *stream) read(ctx context.Context, id string, sh *shard) ([]streamRecord, error) {
	began := time.Now()
	out, err := s.getRecords(ctx, id, sh)
	for attempt := 0; hasCode(err, "ExpiredIteratorException"); attempt++ {
		if attempt == iteratorAttempts {
			return nil, fmt.Errorf("the source is %w: %w", migrate.ErrUnavailable, err)
		}
		sh.iterator = ""
		out, err = s.getRecords(ctx, id, sh)
	}
	if hasCode(err, "TrimmedDataAccessException", "ResourceNotFoundException") {
		return nil, lost("the source no longer has the changes since the checkpoint, in the shard %s", id)
	} else if err != nil {
		return nil, s.explain(err)
	}
	for _, r := range out.Records {
		if r.Dynamodb.SequenceNumber == "" {
			return nil, lost("the source has sent a stream record without its keys, in the shard %s", id)
		}
		sh.After, sh.Since = r.Dynamodb.SequenceNumber, time.Time{}
	}
	// Advance Since in an idle shard that has never had a record. Otherwise, after a day, getRecords would assume that
	// records had been trimmed. Since is kept half a day behind, because an empty page does not prove that no older
	// records follow.
	if sh.After == "" && sh.iterator != "" && began.Sub(sh.Since) > retention/2 && s.idle {
		sh.Since = began.Add(-retention / 2)
	}
	sh.iterator, sh.Done = out.NextShardIterator, out.NextShardIterator == ""
	return out.Records, nil
}

func (s *stream) getRecords(ctx context.Context, id string, sh *shard) (page recordsPage, _ error) {
	from := struct{ ShardIterator string }{sh.iterator}
	if sh.iterator == "" {
		in := object{"StreamArn": s.Stream, "ShardId": id, "ShardIteratorType": "TRIM_HORIZON"}
		if sh.After != "" {
			in["ShardIteratorType"], in["SequenceNumber"] = "AFTER_SEQUENCE_NUMBER", sh.After
		} else if time.Since(sh.Since) > retention {
			// The error is made up here, because TRIM_HORIZON would skip trimmed records without an error.
			return page, &apiError{code: "TrimmedDataAccessException"}
		}
		if err := s.streams.read(ctx, "GetShardIterator", in, &from); err != nil {
			return page, err
		}
	}
	err := s.streams.read(ctx, "GetRecords", object{"ShardIterator": from.ShardIterator, "Limit": pageRecords}, &page)
	return page, err
}
