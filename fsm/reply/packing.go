package reply

import (
	"errors"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// From format 2, the reply to a request id is packed. It leaves out what can be rebuilt from the retried command, and
// what repeats from one record to the next, so that the reply to one put of a batch takes a few bytes instead of about
// seventy:
//
//   - A record's key is stored without the key of its operation, unless its body was asked for.
//   - Each number is stored as its XOR with another number that is usually equal or close to it.
//   - A large body is stored as a delta or as a reference, unless the whole reply is small even with it.

const (
	// maxTextBytes is the length to which the text of an error or of a problem is cut in a reply.
	maxTextBytes = 1 << 10
	// textCharge is how many bytes each such text counts for against an entry's room (see room.go), whatever its
	// real length. It includes the text's protobuf framing.
	textCharge = maxTextBytes + 32
)

// idBases returns the period whose bases serve the reply to a request id that was issued at a time.
func idBases(issuedAt int64) basePeriod {
	return basePeriod{keys.IDBaseSpace, max(issuedAt, 0) / evictionInterval}
}

// storePacked packs a command's reply, and stores it under key. The only change that it leaves in the result is
// that long texts are cut.
func (t *Txn) storePacked(key []byte, bases basePeriod, command *pb.Command, stored *pb.StoredReply) (replyCost, error) {
	first, result, operations := len(t.changes), stored.Result, command.GetWrite().GetOperations()
	class, texts := kinds.OfCommand(command).ReplyClass(command, result), 0
	editTexts(result, func(text string) string {
		texts++
		return cutText(text)
	})
	stored.Packed = true
	// The records are packed in place, to save a copy, and are restored before the function returns.
	type whole struct{ key, body []byte }
	wholes, hasLargeBody := make([]whole, len(result.Records)), false
	for i, r := range result.Records {
		if wholes[i] = (whole{r.Key, r.Body}); omitsKey(operations[i]) {
			r.Key = r.Key[len(operations[i].Key):]
		}
		hasLargeBody = hasLargeBody || len(r.Body) >= MinDeltaBytes
	}
	// The subjects are the records of which some of the key is stored. packBodies may take out more keys.
	setSubjects := func() {
		stored.Subjects = nil
		for i, r := range result.Records {
			if len(r.Key) > 0 {
				stored.Subjects = appendSubject(stored.Subjects, operations[i].Collection, wholes[i].key)
			}
		}
	}
	setSubjects()
	packNumbers(result.Records, command.RequestId.IssuedAt)
	defer func() {
		unpackNumbers(result.Records, command.RequestId.IssuedAt)
		for i, r := range result.Records {
			r.Key, r.Body = wholes[i].key, wholes[i].body
		}
	}()
	if hasLargeBody && isLarge(command, sizeWithoutTexts(stored, texts)) {
		if err := t.packBodies(bases, command, stored); err != nil {
			return replyCost{}, err
		}
		setSubjects()
	}

	size := sizeWithoutTexts(stored, texts) + t.replyGrowth(first)
	// A reply is large if it has an import's problems or a large policy, or if it has records and either exceeds the
	// size of a small reply or has stored a base. Releases word texts differently, so each counts here as
	// smallReplyBytes.
	stored.Large = len(result.Imported.GetProblems()) > 0 || result.Policy != nil && proto.Size(result.Policy) > limit.Key ||
		len(result.Records) > 0 && (isLarge(command, size+texts*smallReplyBytes) || t.hasStoredBase(first))
	if stored.Large {
		class, size = kinds.LargeReply, size+largeMarkBytes
	}
	return replyCost{class, len(key) + size + texts*textCharge}, t.setMessage(key, nil, stored)
}

// sizeWithoutTexts returns the size that a reply would have if its texts were empty. texts is how many it has.
func sizeWithoutTexts(stored *pb.StoredReply, texts int) int {
	if texts > 0 {
		stored = proto.CloneOf(stored)
		editTexts(stored.Result, func(string) string { return "" })
	}
	return proto.Size(stored)
}

// packBodies replaces each large body in a reply with a reference or a delta.
func (t *Txn) packBodies(bases basePeriod, command *pb.Command, stored *pb.StoredReply) (err error) {
	operations := command.GetWrite().GetOperations()
	refers := t.prefersReferences(operations, stored.Result.Records)
	for i, r := range stored.Result.Records {
		op, body := operations[i], &pb.StoredReply_Body{Record: uint32(i)}
		if len(r.Body) < MinDeltaBytes || IsTake(op) && len(r.Body) < minDeltaTakeBytes {
			continue
		}
		if refers {
			if body.Hash, err = t.reference(op.Collection, r); err != nil {
				return err
			}
		}
		if body.Hash != nil {
			r.Key = r.Key[len(op.Key):]
		} else if body.Delta, err = t.encodeAsDelta(bases, recordHash(op.Collection, r.Key), r.Body); err != nil {
			return err
		}
		r.Body, stored.Bodies = nil, append(stored.Bodies, body)
	}
	return nil
}

// unpack rebuilds the result from a stored reply, given a retry of the command that it was stored for.
func (t *Txn) unpack(bases basePeriod, command *pb.Command, stored *pb.StoredReply) (*pb.Result, error) {
	records, operations := stored.Result.GetRecords(), command.GetWrite().GetOperations()
	if stored.Erased {
		return Refused(ErrErased), nil
	}
	if !stored.Packed {
		return stored.Result, nil
	}
	if len(records) > len(operations) {
		return reusedID(), nil // Two commands can have one fingerprint.
	}
	unpackNumbers(records, command.RequestId.IssuedAt)
	for i, r := range records {
		if omitsKey(operations[i]) {
			r.Key = append(append([]byte{}, operations[i].Key...), r.Key...)
		}
	}
	for _, body := range stored.Bodies {
		if int(body.Record) >= len(records) {
			return nil, errDamagedDelta
		}
		if body.Hash != nil {
			op, r := operations[body.Record], records[body.Record]
			r.Key = slices.Concat(op.Key, r.Key)
			var err error
			if r.Body, err = t.dereference(op.Collection, r.Key, body.Hash); r.Body == nil {
				return bodyHasChanged(op.Collection, r.Key), err
			}
			continue
		}
		expanded, err := t.expand(bases, body.Delta)
		if errors.Is(err, ErrErased) {
			return Refused(err), nil
		} else if err != nil {
			return nil, err
		}
		records[body.Record].Body, *t.work = expanded, *t.work+len(expanded)
	}
	return stored.Result, nil
}

// omitsKey reports whether the record in an operation's result is stored without the operation's key, with which
// its own key starts. A record that is stored with its body keeps its key, to show whose body it is.
func omitsKey(op *pb.Operation) bool { return !op.ReturnBody && op.GetAcknowledge() == nil }

// sharedNumbers are the numbers of a record that are XORed with those of the record before it.
type sharedNumbers struct {
	revision            uint64
	updatedAt, deadline int64
}

func sharedNumbersOf(r *pb.Record) sharedNumbers {
	return sharedNumbers{r.Revision, r.UpdatedAt, r.Deadline}
}

func (n sharedNumbers) xorInto(r *pb.Record) {
	r.Revision, r.UpdatedAt, r.Deadline = r.Revision^n.revision, r.UpdatedAt^n.updatedAt, r.Deadline^n.deadline
}

func xorWithinRecord(r *pb.Record) {
	r.CreatedRevision, r.CreatedAt, r.OwnDeadline = r.CreatedRevision^r.Revision, r.CreatedAt^r.UpdatedAt, r.OwnDeadline^r.Deadline
}

// packNumbers XORs the numbers of each record with related numbers of the same record and of the one before, so that
// most become 0 or small. unpackNumbers reverses it.
func packNumbers(records []*pb.Record, issuedAt int64) {
	previous := sharedNumbers{0, issuedAt, issuedAt}
	for _, r := range records {
		own := sharedNumbersOf(r)
		xorWithinRecord(r)
		previous.xorInto(r)
		previous = own
	}
}

func unpackNumbers(records []*pb.Record, issuedAt int64) {
	previous := sharedNumbers{0, issuedAt, issuedAt}
	for _, r := range records {
		previous.xorInto(r)
		xorWithinRecord(r)
		previous = sharedNumbersOf(r)
	}
}

// editTexts replaces each text in a result that releases may word differently: the failure's message, and the
// problems of records and of rows.
func editTexts(result *pb.Result, edit func(string) string) {
	if result.Failure != nil {
		result.Failure.Message = edit(result.Failure.Message)
	}
	for _, r := range result.Records {
		if r.Problem != "" {
			r.Problem = edit(r.Problem)
		}
	}
	for row, problem := range result.Imported.GetProblems() {
		result.Imported.Problems[row] = edit(problem)
	}
}

func cutText(text string) string {
	const ellipsis = "…"
	if len(text) <= maxTextBytes {
		return text
	}
	end := maxTextBytes - len(ellipsis)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}
