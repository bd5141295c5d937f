package fsm

import (
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const retryWindow = int64(limit.RetryWindow / 1e6)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// once executes a command, unless it repeats one that has been answered.
// Refusals are remembered too: an attempt that was delayed on its way must not
// succeed after the client was told that a later one had failed. The one
// exception is a refusal for lack of room, among the replies or in a collection,
// which speaks only for its own attempt.
func (t *txn) once(command *pb.Command) (*pb.Result, error) {
	// Before the answers: a token that has ended is told nothing, not even again.
	if command.Token != "" && !TokenValid(t.catalog.tokens[command.Token], t.now()) {
		return &pb.Result{Failure: errcode.Encode(ErrBadToken)}, nil
	}
	if command.Receipt != nil {
		return t.withReceipt(command)
	}
	id := command.RequestId
	if id == nil {
		return t.execute(command)
	}
	fingerprint, err := fingerprintOf(command)
	if err != nil {
		return nil, err
	}
	key := answerKeyOf(command)
	answer, err := t.answered(key, id.IssuedAt)
	switch {
	case err != nil:
		return nil, err
	case answer != nil && answer.Fingerprint != fingerprint:
		return reusedID(), nil
	case answer != nil:
		return t.unpack(command, answer)
	case id.IssuedAt < max(t.meta.Clock-retryWindow, t.meta.AnswersFrom) || id.IssuedAt > t.meta.Clock+retryWindow:
		return refusal(errcode.RequestIDExpired,
			"the request id was issued more than %v from the cluster's time, so a repeat cannot be told from a first attempt",
			limit.RetryWindow), nil
	case t.mayPredateLowering(id):
		return refusal(errcode.RequestIDExpired,
			"the request id may have been issued before the cluster's clock was lowered, so a repeat cannot be told from a first attempt; "+
				"a client of release 1.1 or later gives its id the clock epoch, which tells them apart"), nil
	}
	result, err := t.executeAndStore(command, func(result *pb.Result) (replyCost, error) {
		answer := &pb.Answer{Fingerprint: fingerprint, Result: result}
		if t.hasFormat(2) {
			return t.storePacked(key, command, answer)
		}
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(answer)
		t.setReply(key, nil, encoded)
		return replyCost{}, err
	})
	if t.answers[string(key)] != nil {
		t.recent.add(key, id.IssuedAt)
		t.meta.AnswersUntil = max(t.meta.AnswersUntil, id.IssuedAt)
	}
	return result, err
}

func reusedID() *pb.Result {
	return refusal(errcode.Invalid, "this request id was used for a different request; draw a new one for each")
}

// answerKeyOf gives each token ids of its own: a fingerprint can be forged, and an answer may hold a record.
func answerKeyOf(command *pb.Command) []byte {
	return append(answerKey(ttl.Time(command.RequestId.IssuedAt), command.RequestId.Id), command.Token...)
}

// fingerprintOf leaves out the id's clock epoch, which an attempt has lost if it was logged in format 1.
func fingerprintOf(command *pb.Command) (uint32, error) {
	id := command.RequestId
	epoch := id.ClockEpoch
	id.ClockEpoch = nil
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(command)
	id.ClockEpoch = epoch
	return crc32.Checksum(encoded, castagnoli), err
}

func refusal(code errcode.Code, format string, args ...any) *pb.Result {
	return &pb.Result{Failure: errcode.Encode(errcode.New(code, format, args...))}
}

// answered returns the stored answer under key, or nil.
func (t *txn) answered(key []byte, issuedAt int64) (*pb.Answer, error) {
	if !t.recent.mayHold(key, issuedAt) {
		return nil, nil
	}
	answer := &pb.Answer{}
	if encoded, ok := t.answers[string(key)]; ok {
		if err := proto.Unmarshal(encoded, answer); err != nil {
			return nil, err
		}
	} else if found, err := load(t.db, key, answer); !found || err != nil {
		return nil, err
	}
	for _, r := range answer.Result.GetRecords() {
		t.work += len(r.Body)
	}
	return answer, nil
}
