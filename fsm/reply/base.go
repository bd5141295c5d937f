package reply

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Large replies about one record usually differ little from each other. From format 2 the first is stored whole, as a
// base, and later ones as deltas against it. This applies both to replies by request id and to door replies. Bases
// are grouped by period: a fixed interval of time, whose replies are evicted at about the same time (see idBases and
// doorPeriodOf). The invariants are:
//
//   - A base is never changed, and serves only replies of its own period. It is evicted with the last of them, so
//     nothing has to count its references.
//   - A delta refers to a base and never to another delta, so a retry reads two values.
//   - A record gets a new base once the deltas against its latest base add up to the size of the reply. So a
//     record that keeps changing does not cost a long delta for the rest of the period.

const (
	// MinDeltaBytes is the size below which a reply or a body is stored whole, because the keys of a base would
	// add too much to it.
	MinDeltaBytes = 128
	// minDeltaTakeBytes is the same bound for the body that a delete returns (see IsTake). It is higher, because a
	// record that has been deleted is seldom returned again.
	minDeltaTakeBytes = 512
	// recordHashBytes is the length of the hash that names a record. If two records have the same hash, they
	// share their bases, which only makes their deltas longer.
	recordHashBytes = 8
)

// basePeriod names the bases of one period in one of the two tables.
type basePeriod struct {
	space  byte
	period int64
}

// key returns a key in the period. With a recordHash as the suffix, it is the key of that record's pb.LatestBase.
// With a baseID, it is the key of that base.
func (p basePeriod) key(suffix []byte) []byte {
	return append(keys.NumberSpan(p.space, uint64(p.period)).Start, suffix...)
}

// isBaseKey reports whether a key of a reply space is that of a base.
func isBaseKey(key []byte) bool {
	// The key of a pb.LatestBase is the space, the period and the record's hash. That of a base is longer, by its
	// number.
	return (key[0] == keys.IDBaseSpace || key[0] == keys.DoorBaseSpace) && len(key) > 1+8+recordHashBytes
}

// recordHash returns the short name under which a record's bases are stored.
func recordHash(collection string, key []byte) []byte {
	sum := sha256.Sum256(slices.Concat([]byte(collection), []byte{'/'}, key))
	return sum[:recordHashBytes]
}

func baseID(record []byte, number uint32) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(record), number)
}

// latestBase returns the latest base of the record with a recordHash, the pb.LatestBase that points to it, and the
// encoding of that message. base and encoded are nil if the record has no base in the period.
func (t *Txn) latestBase(p basePeriod, record []byte) (base []byte, latest *pb.LatestBase, encoded []byte, err error) {
	latest = &pb.LatestBase{}
	if encoded, err = t.getMessage(p.key(record), latest); encoded == nil || err != nil {
		return nil, latest, nil, err
	}
	base, err = t.get(p.key(baseID(record, latest.Number)))
	if *t.work += len(base); len(base) == 0 {
		base = nil // It has been redacted.
	}
	return base, latest, encoded, err
}

// encodeAsDelta returns a reply as a delta against its record's latest base. It first stores the reply as a new
// base, if there is none or the deltas against the latest have grown too large.
func (t *Txn) encodeAsDelta(p basePeriod, record, reply []byte) (*pb.Delta, error) {
	base, latest, old, err := t.latestBase(p, record)
	if err != nil {
		return nil, err
	}
	var edits []byte
	if *t.work += len(reply); base != nil {
		edits = makeDelta(base, reply)
		latest.DeltaBytes += uint64(len(edits))
	}
	if base == nil || latest.DeltaBytes >= uint64(len(reply)) {
		// The reply becomes the new base, so its delta is one edit that copies the whole base.
		latest, edits = &pb.LatestBase{Number: latest.Number + 1}, appendEdit(nil, nil, len(reply), 0)
		t.setReply(p.key(baseID(record, latest.Number)), nil, reply)
	}
	return &pb.Delta{Base: baseID(record, latest.Number), Edits: edits}, t.setMessage(p.key(record), old, latest)
}

// encodeAgainstExistingBase returns a reply as a delta against its record's latest base, and never stores a new
// base. It returns nil if there is no base, or if the delta would save nothing.
func (t *Txn) encodeAgainstExistingBase(p basePeriod, record, reply []byte) (*pb.Delta, error) {
	base, latest, _, err := t.latestBase(p, record)
	if base == nil || err != nil {
		return nil, err
	}
	*t.work += len(reply)
	if edits := makeDelta(base, reply); len(edits) < len(reply) {
		return &pb.Delta{Base: baseID(record, latest.Number), Edits: edits}, nil
	}
	return nil, nil
}

// expand returns the reply that a delta stands for, or ErrErased if its base has been redacted.
func (r replyReader) expand(p basePeriod, delta *pb.Delta) ([]byte, error) {
	base, err := r.get(p.key(delta.Base))
	if err != nil {
		return nil, err
	}
	if base != nil && len(base) == 0 {
		return nil, ErrErased
	}
	return applyDelta(base, delta.Edits, limit.Reply)
}

// BaseKeys returns the keys of the bases that a stored reply of either table needs, and whether the reply can be decoded.
func BaseKeys(key, value []byte) (bases [][]byte, decoded bool) {
	number := int64(binary.BigEndian.Uint64(key[1:]))
	if key[0] == keys.DoorReplySpace {
		stored := &pb.StoredDoorReply{}
		if decoded = proto.Unmarshal(value, stored) == nil; stored.Delta != nil {
			bases = append(bases, doorBases(number).key(stored.Delta.Base))
		}
		return bases, decoded
	}
	stored, period := &pb.StoredReply{}, idBases(number)
	if key[0] == keys.UndatedReplySpace {
		period = doorBases(number)
	}
	decoded = proto.Unmarshal(value, stored) == nil
	for _, body := range stored.Bodies {
		if body.Hash == nil {
			bases = append(bases, period.key(body.Delta.GetBase()))
		}
	}
	return bases, decoded
}
