package reply

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// When the room for copies of bodies is used up, the reply to a request id refers to a body that is still in its
// record, and stores only a hash of it. A retry reads the body from the record. The invariants are:
//
//   - A retry never applies anything, and never gets another body than the first attempt did. If the record no
//     longer has that body, the retry is told that the write was applied.
//   - A command with a take, which is a delete that returns the body, stores no references. So a body that
//     exists only in the reply is never lost.
//
// Copying the body when the record changes would serve every retry. That was rejected because an expiry cannot be
// refused, so the copies would have no bound, and because a drop does not read its records.

// bodyHashBytes is the length of a body's hash. The odds that a changed body has the same hash are 1 in 10^28.
const bodyHashBytes = 12

func bodyHash(body []byte) []byte {
	sum := sha256.Sum256(body)
	return sum[:bodyHashBytes]
}

// prefersReferences reports whether the reply to a write should hold references in place of bodies, where it can.
func (t *Txn) prefersReferences(operations []*pb.Operation, records []*pb.Record) bool {
	size := 0
	for _, r := range records {
		size += len(r.Body)
	}
	return int64(size) > t.room.copies && !slices.ContainsFunc(operations, IsTake)
}

// IsTake reports whether an operation is a take: a delete that returns the body.
func IsTake(op *pb.Operation) bool { return op.ReturnBody && op.GetDelete() != nil }

// reference returns the hash of a returned body, or nil if a later operation of its batch has replaced that body.
func (t *Txn) reference(collection string, r *pb.Record) ([]byte, error) {
	body, err := t.currentBody(collection, r.Key)
	if err != nil || !bytes.Equal(body, r.Body) {
		return nil, err
	}
	return bodyHash(body), nil
}

// dereference returns a record's current body if that has the given hash, and otherwise nil.
func (t *Txn) dereference(collection string, key, hash []byte) ([]byte, error) {
	body, err := t.currentBody(collection, key)
	if err != nil || !bytes.Equal(bodyHash(body), hash) {
		return nil, err
	}
	return body, nil
}

func bodyHasChanged(collection string, key []byte) *pb.Result {
	return &pb.Result{Failure: errcode.Encode(errcode.ReplyLost("%s: the write was applied, but its reply cannot be given again, because the record "+
		"has changed or gone since; read the record, and raise --reply-size to keep more replies whole", errcode.Name(collection, key)))}
}
