package reply

import (
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// retryWindow is how far, in milliseconds, the time of issue of a request id may be from the cluster's clock. A
// reply is kept for at least that long.
const retryWindow = int64(limit.RetryWindow / 1e6)

// findByID looks for the stored reply to a command that has a request id. It returns the result that the command
// gets without being executed, or nil if this is a first attempt and may be executed.
func (a *Attempt) findByID() (_ *pb.Result, err error) {
	t, id := a.txn, a.command.RequestId
	if a.fingerprint, err = fingerprintOf(a.command); err != nil {
		return nil, err
	}
	if id.Undated {
		return a.findByUndatedID()
	}
	a.key, a.bases = idKeyOf(a.command), idBases(id.IssuedAt)
	stored, err := t.loadByID(a.key, id.IssuedAt)
	switch {
	case err != nil:
		return nil, err
	case stored != nil:
		return a.replay(stored)
	case id.IssuedAt < max(t.meta.Clock-retryWindow, t.meta.IdRepliesFrom) || id.IssuedAt > t.meta.Clock+retryWindow:
		return refusal(errcode.RequestIDExpired,
			"the request id was issued more than %v from the cluster's time, so a repeat cannot be told from a first attempt",
			limit.RetryWindow), nil
	case t.mayPredateLowering(id):
		return refusal(errcode.RequestIDExpired,
			"the request id may have been issued before the cluster's clock was lowered, so a repeat cannot be told from a first attempt; "+
				"a client of release 1.1 or later gives its id the clock epoch, which tells them apart"), nil
	}
	return nil, nil
}

// replay returns the result of a command whose request id has a stored reply.
func (a *Attempt) replay(stored *pb.StoredReply) (*pb.Result, error) {
	for _, r := range stored.Result.GetRecords() {
		*a.txn.work += len(r.Body)
	}
	if stored.Fingerprint != a.fingerprint {
		return reusedID(), nil
	}
	return a.txn.unpack(a.bases, a.command, stored)
}

// storeByID stores a result under the command's request id. Refusals are stored too: an attempt that was delayed on
// its way must not succeed after the client has been told that a later attempt failed.
func (a *Attempt) storeByID(result *pb.Result) (replyCost, error) {
	stored := &pb.StoredReply{Fingerprint: a.fingerprint, Result: result}
	if a.txn.hasFormat(2) {
		return a.txn.storePacked(a.key, a.bases, a.command, stored)
	}
	return replyCost{}, a.txn.setMessage(a.key, nil, stored)
}

// HasReplyByID reports whether a reply is stored under the request id and the token of a command, and whether it was
// given to that same command. If one is stored, proposing the command changes nothing: it gets that reply, or is
// refused.
func HasReplyByID(v *state.View, command *pb.Command) (found, same bool, _ error) {
	stored, err := loadIDReply(v, command)
	if stored == nil || err != nil {
		return false, false, err
	}
	fingerprint, err := fingerprintOf(command)
	return true, stored.Fingerprint == fingerprint, err
}

// ResultByID returns the result that is stored under the request id and the token of a command, whichever command
// it was given to, or nil. The result's records may be packed.
func ResultByID(v *state.View, command *pb.Command) (*pb.Result, error) {
	stored, err := loadIDReply(v, command)
	return stored.GetResult(), err
}

// loadIDReply returns the reply that a view has under the request id and the token of a command, or nil.
func loadIDReply(v *state.View, command *pb.Command) (*pb.StoredReply, error) {
	switch id := command.RequestId; {
	case id == nil:
		return nil, nil
	case id.Undated:
		stored, _, err := replyReader{db: v.Snapshot}.findUndated(v.Meta, command)
		return stored, err
	}
	stored := &pb.StoredReply{}
	if found, err := storage.Load(v.Snapshot, idKeyOf(command), stored); !found || err != nil {
		return nil, err
	}
	return stored, nil
}

func reusedID() *pb.Result { return Refused(errcode.ErrIDReused) }

// idKeyOf returns the key of the reply to a command's request id. The key includes the token, so that no token can
// get another's reply: a fingerprint can be forged, and a reply may hold a record.
func idKeyOf(command *pb.Command) []byte {
	return append(keys.IDReply(ttl.Time(command.RequestId.IssuedAt), command.RequestId.Id), command.Token...)
}

// fingerprintOf returns a checksum of a command, which distinguishes a retry from another request that reuses
// the id. It leaves out the id's clock epoch, because an attempt that was logged in format 1 was logged
// without the epoch. It also leaves out the signing key of a new webhook, which each attempt chooses at
// random.
func fingerprintOf(command *pb.Command) (uint32, error) {
	if command.GetChangeAction().GetCreate().GetWebhook() != "" {
		command = proto.CloneOf(command)
		command.GetChangeAction().GetCreate().Secret = nil
	}
	id := command.RequestId
	epoch := id.ClockEpoch
	id.ClockEpoch = nil
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(command)
	id.ClockEpoch = epoch
	return crc32.Checksum(encoded, crc32.MakeTable(crc32.Castagnoli)), err
}

func refusal(code errcode.Code, format string, args ...any) *pb.Result {
	return Refused(errcode.New(code, format, args...))
}

// loadByID returns the reply that is stored under key, or nil.
func (t *Txn) loadByID(key []byte, issuedAt int64) (*pb.StoredReply, error) {
	if !t.Recent.mayContain(key, issuedAt) {
		return nil, nil
	}
	stored := &pb.StoredReply{}
	if encoded, err := t.getMessage(key, stored); encoded == nil || err != nil {
		return nil, err
	}
	return stored, nil
}
