package dynamodb

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/lapse/lapse/internal/migrate"
)

// position is a place in a stream, which consists of a place in each of its shards. Iterators are not saved with it,
// since they expire after 15 minutes.
type position struct {
	Stream string            `json:"stream"`
	Shards map[string]*shard `json:"shards"`
	// Listed is when the shards were last listed. A shard that is not in Shards has no records from before that time.
	Listed time.Time `json:"listed"`
}

type shard struct {
	Parent string `json:"parent,omitempty"`
	// After is the sequence number of the last record that was read, or empty if there has been none.
	After string `json:"after,omitempty"`
	// Since is set while After is empty. Every record of the shard that still has to be read was written after this
	// time. If Since is longer ago than the constant retention, DynamoDB may have trimmed some of them.
	Since time.Time `json:"since,omitzero"`
	// Done is set once the shard has been closed, and has nothing more that has to be read.
	Done bool `json:"done,omitempty"`

	// iterator is empty unless the shard is being read.
	iterator string
}

// lost returns a migrate.ErrStale that says why changes can no longer be read.
func lost(format string, args ...any) error {
	return fmt.Errorf("%w: %s", migrate.ErrStale, fmt.Sprintf(format, args...))
}

// streamARN returns the ARN of the table's stream, or "" if that is off.
func (t *sourceTable) streamARN(ctx context.Context) (string, error) {
	described, err := t.describeTable(ctx)
	if described == nil || !described.StreamSpecification.StreamEnabled {
		return "", err
	}
	return described.LatestStreamArn, nil
}

func (t *sourceTable) enabledStream(ctx context.Context) (string, error) {
	arn, err := t.streamARN(ctx)
	if arn == "" && err == nil {
		err = fmt.Errorf("--follow needs the stream of %s, which is off, and lapse migrate never changes the source. Any view type will do: "+
			"aws dynamodb update-table --table-name %[1]s --stream-specification StreamEnabled=true,StreamViewType=KEYS_ONLY", t.table)
	}
	return arn, err
}

func (t *sourceTable) CheckStream(ctx context.Context) error {
	arn, err := t.enabledStream(ctx)
	if err == nil {
		_, err = t.listShards(ctx, arn)
	}
	return err
}

func (t *sourceTable) listShards(ctx context.Context, arn string) (shards []listedShard, _ error) {
	for in := (object{"StreamArn": arn}); ; {
		var out struct {
			StreamDescription *struct {
				StreamStatus, LastEvaluatedShardID string
				Shards                             []listedShard
			}
		}
		err := t.streams.read(ctx, "DescribeStream", in, &out)
		if isNotFound(err) || err == nil && out.StreamDescription == nil {
			return nil, lost("the source's stream no longer exists")
		} else if err != nil {
			return nil, t.explain(err)
		}
		switch out.StreamDescription.StreamStatus {
		case "ENABLING":
			return nil, fmt.Errorf("the source's stream is %w: it is still being enabled", migrate.ErrUnavailable)
		case "DISABLING", "DISABLED":
			return nil, lost("the source's stream has been turned off")
		}
		if shards = append(shards, out.StreamDescription.Shards...); out.StreamDescription.LastEvaluatedShardID == "" {
			return shards, nil
		}
		in["ExclusiveStartShardId"] = out.StreamDescription.LastEvaluatedShardID
	}
}

// Position skips the closed shards, and reads each open one to about its end. It has to read them because an iterator
// expires, and the only lasting position is a record's sequence number. Stopping before the end is safe: changes that
// the copy already has are then applied again.
func (t *sourceTable) Position(ctx context.Context) (json.RawMessage, error) {
	arn, err := t.enabledStream(ctx)
	if err != nil {
		return nil, err
	}
	s := &stream{sourceTable: t, position: position{Stream: arn, Shards: map[string]*shard{}, Listed: time.Now()}}
	listed, err := t.listShards(ctx, arn)
	if err != nil {
		return nil, err
	}
	for _, l := range listed {
		closed := l.SequenceNumberRange.EndingSequenceNumber != ""
		s.Shards[l.ShardID] = &shard{Parent: l.ParentShardID, Since: s.Listed, Done: closed}
	}
	err = s.eachReadable(ctx, func(ctx context.Context, id string, sh *shard) error {
		for {
			// A busy shard may never give an empty page, so a page that is less than a tenth full counts as its end.
			if records, err := s.read(ctx, id, sh); err != nil || sh.Done || len(records) < pageRecords/10 {
				return err
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(s.position)
}

func parsePosition(text []byte) (p position, _ error) {
	err := json.Unmarshal(text, &p)
	damaged := err != nil || p.Stream == "" || p.Shards == nil
	for _, sh := range p.Shards {
		damaged = damaged || sh == nil
	}
	if damaged {
		return p, lost("the checkpoint's position in the stream is damaged")
	}
	return p, nil
}

// merge brings the position's shards up to date with a listing of the shards. began is when that listing began.
func (p *position) merge(listed []listedShard, began time.Time) error {
	isListed := map[string]bool{}
	for _, l := range listed {
		isListed[l.ShardID] = true
	}
	for id, sh := range p.Shards {
		if !isListed[id] && !sh.Done {
			return lost("the source has trimmed the shard %s before it was read to its end", id)
		}
	}
	for _, l := range listed {
		id, parent := l.ShardID, l.ParentShardID
		if p.Shards[id] != nil {
			continue
		}
		if parent != "" && !isListed[parent] && p.Shards[parent] == nil {
			return lost("the source has trimmed the shard %s before it was read", parent)
		}
		p.Shards[id] = &shard{Parent: parent, Since: p.Listed}
	}
	// A trimmed shard is kept until it has a child, so that the child is known to follow it without a gap.
	for _, sh := range p.Shards {
		if sh.Parent != "" && !isListed[sh.Parent] {
			delete(p.Shards, sh.Parent)
		}
	}
	p.Listed = began
	return nil
}

// awaitsChild reports whether some shard has been read to its end and has no known child. Later changes to that
// shard's keys go to its child, so they cannot be read until a listing shows the child.
func (p *position) awaitsChild() bool {
	isParent := map[string]bool{}
	for _, sh := range p.Shards {
		isParent[sh.Parent] = true
	}
	for id, sh := range p.Shards {
		if sh.Done && !isParent[id] {
			return true
		}
	}
	return false
}
