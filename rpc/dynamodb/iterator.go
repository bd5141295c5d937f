package dynamodb

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/dynamo"
)

// iterator is a position in a shard. Its text holds the whole position, so it never expires and works on every
// member. It grants no access: the caller's token is checked at each use.
type iterator struct {
	stream, shard string
	// after is the revision to read after. It is nil for TRIM_HORIZON, which starts at the oldest record that is
	// kept at the time of the read.
	after *uint64
}

const trimHorizon = "oldest"

func (it iterator) String() string {
	place := trimHorizon
	if it.after != nil {
		place = strconv.FormatUint(*it.after, 10)
	}
	return fmt.Sprintf("%s|%s|%s", it.stream, it.shard, place)
}

func parseIterator(text string) (iterator, error) {
	if parts := strings.SplitN(text, "|", 3); len(parts) == 3 {
		if after, err := strconv.ParseUint(parts[2], 10, 63); err == nil {
			return iterator{parts[0], parts[1], &after}, nil
		} else if parts[2] == trimHorizon {
			return iterator{parts[0], parts[1], nil}, nil
		}
	}
	return iterator{}, dynamo.Invalid("Invalid ShardIterator")
}

// position returns the revision to read after.
func (it iterator) position(r *query.Reader, t *table, s *stream) (uint64, error) {
	switch oldest, err := s.oldest(r, t); {
	case it.shard != t.shardID(s):
		return 0, notFound.with("Requested resource not found: Shard: %.80s not found", it.shard)
	case err != nil || it.after == nil:
		return oldest, err
	case r.CheckPosition(*it.after) != nil:
		// GetShardIterator must return this error too. If only GetRecords did, the Kinesis client library would
		// ask for another iterator at the same position, for ever.
		return 0, trimmed.with("the record %s was lost when this cluster was restored or recovered; read the table again, or start at TRIM_HORIZON",
			sequenceNumber(*it.after))
	case *it.after < *s.After || *it.after > r.Revision()+1:
		// The present revision plus one is allowed, because that is the StartingSequenceNumber of a shard that is
		// still empty.
		return 0, dynamo.Invalid("Invalid SequenceNumber: it is not within the shard %s", it.shard)
	case *it.after < oldest:
		return 0, trimmed.with("the records up to %s have been trimmed; read the table again, or start at TRIM_HORIZON", sequenceNumber(oldest))
	}
	return *it.after, nil
}

type iteratorRequest struct {
	StreamArn, ShardIteratorType, SequenceNumber string
	ShardID                                      string `json:"ShardId"`
}

func (c *call) getShardIterator(in *iteratorRequest) ([]byte, error) {
	const oldest, latest, at, after = "TRIM_HORIZON", "LATEST", "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER"
	kind := in.ShardIteratorType
	if err := needOneOf("ShardIteratorType", kind, oldest, latest, at, after); err != nil {
		return nil, err
	}
	revision, err := strconv.ParseUint(in.SequenceNumber, 10, 63)
	if numbered := kind == at || kind == after; numbered && (err != nil || revision == 0) || !numbered && in.SequenceNumber != "" {
		return nil, dynamo.Invalid("%s and %s need a SequenceNumber of the shard, and the other types take none", at, after)
	}
	return c.readStream(in.StreamArn, func(r *query.Reader, t *table, s *stream) (any, error) {
		it := iterator{stream: t.streamARN(s), shard: in.ShardID}
		switch kind {
		case latest:
			it.after = new(r.Revision())
		case at:
			it.after = new(revision - 1)
		case after:
			it.after = &revision
		}
		_, err := it.position(r, t, s)
		return struct{ ShardIterator string }{it.String()}, err
	})
}
