package fsm

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Large replies about one record usually differ little from each other. From format 2 the
// first is stored whole, as a base, and later ones as deltas against it. What holds:
//
//   - A base is never changed, and serves only replies of its own period. It is
//     evicted with the last of them, so nothing has to count its references.
//   - A delta refers to a base and never to another delta, so a retry reads two values.
//   - A record gets a new base once the deltas against its last come to the size of the
//     reply. So a record that drifts does not cost a long delta for the rest of the period.

const (
	// leastShared is the size below which a reply is stored by itself, because a base's keys would add too much to it.
	leastShared = 128
	// leastSharedTake is higher, because a record that has been taken seldom comes again.
	leastSharedTake = 512
	// subjectBytes is the length of the hash that names a record. Two records with one hash only get longer deltas.
	subjectBytes = 8
)

// basePeriod is the bases of one period of answers or of receipts.
type basePeriod struct {
	space  byte
	period int64
}

// key is that of a pb.LatestBase if given a subject, and that of a base if given its id.
func (p basePeriod) key(suffix []byte) []byte {
	return append(prefixed(p.space, uint64(p.period)).start, suffix...)
}

// isBaseKey reports whether a key of a reply space is that of a base.
func isBaseKey(key []byte) bool {
	return (key[0] == answerBaseSpace || key[0] == receiptBaseSpace) && len(key) > 1+8+subjectBytes
}

// subjectOf names a record.
func subjectOf(collection string, key []byte) []byte {
	sum := sha256.Sum256(slices.Concat([]byte(collection), []byte{'/'}, key))
	return sum[:subjectBytes]
}

func baseID(subject []byte, number uint32) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(subject), number)
}

// latestBase returns a subject's latest base and its pb.LatestBase, encoded too. The first and the last are nil if it has none.
func (t *txn) latestBase(p basePeriod, subject []byte) (base []byte, latest *pb.LatestBase, encoded []byte, err error) {
	latest = &pb.LatestBase{}
	if encoded, err = t.replies().get(p.key(subject)); encoded == nil || err != nil {
		return nil, latest, nil, err
	}
	if err := proto.Unmarshal(encoded, latest); err != nil {
		return nil, nil, nil, err
	}
	base, err = t.replies().get(p.key(baseID(subject, latest.Number)))
	t.work += len(base)
	return base, latest, encoded, err
}

// share returns a reply as a delta, and stores a new base for it if need be.
func (t *txn) share(p basePeriod, subject, reply []byte) (*pb.Delta, error) {
	base, latest, old, err := t.latestBase(p, subject)
	if err != nil {
		return nil, err
	}
	var edits []byte
	if t.work += len(reply); base != nil {
		edits = makeDelta(base, reply)
		latest.DeltaBytes += uint64(len(edits))
	}
	if base == nil || latest.DeltaBytes >= uint64(len(reply)) {
		latest, edits = &pb.LatestBase{Number: latest.Number + 1}, appendEdit(nil, nil, len(reply), 0)
		t.setReply(p.key(baseID(subject, latest.Number)), nil, reply)
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(latest)
	t.setReply(p.key(subject), old, encoded)
	return &pb.Delta{Base: baseID(subject, latest.Number), Edits: edits}, err
}

// shareExisting is share without a new base. It returns nil if a delta would save nothing.
func (t *txn) shareExisting(p basePeriod, subject, reply []byte) (*pb.Delta, error) {
	base, latest, _, err := t.latestBase(p, subject)
	if base == nil || err != nil {
		return nil, err
	}
	t.work += len(reply)
	if edits := makeDelta(base, reply); len(edits) < len(reply) {
		return &pb.Delta{Base: baseID(subject, latest.Number), Edits: edits}, nil
	}
	return nil, nil
}

// replyReader reads the key spaces of answers, receipts and bases.
type replyReader struct {
	db pebble.Reader
	// unwritten is what the current entry has changed, with nil for what it has deleted.
	unwritten map[string][]byte
}

func (t *txn) replies() replyReader { return replyReader{t.db, t.answers} }

// get returns nil if there is no value, and never for an empty one.
func (r replyReader) get(key []byte) ([]byte, error) {
	if value, ok := r.unwritten[string(key)]; ok {
		return value, nil
	}
	value, closer, err := r.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	value = append([]byte{}, value...)
	return value, closer.Close()
}

// expand returns the reply that a delta stands for.
func (r replyReader) expand(p basePeriod, delta *pb.Delta) ([]byte, error) {
	base, err := r.get(p.key(delta.Base))
	if err != nil {
		return nil, err
	}
	return applyDelta(base, delta.Edits, limit.Reply)
}
