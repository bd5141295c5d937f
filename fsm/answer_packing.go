package fsm

import (
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// From format 2 an answer is packed. It leaves out what a retry brings along or what
// repeats, so that the answer to a put in a batch takes a few bytes instead of about seventy:
//
//   - A record's key is stored without the key of its operation, unless its body was asked for.
//   - Each number is stored as its exclusive or with one that is usually the same or close.
//   - A large body is stored as a delta or as a reference, unless the answer is small with it.

const (
	// longestText is the most of an error or a problem that an answer has, in bytes.
	longestText = 1 << 10
	// textCharge is what one is charged within an entry, with all that frames it.
	textCharge = longestText + 32
)

func answerBases(issuedAt int64) basePeriod {
	return basePeriod{answerBaseSpace, max(issuedAt, 0) / evictionStep}
}

// storePacked stores a command's answer. It changes the result only by cutting its texts.
func (t *txn) storePacked(key []byte, command *pb.Command, answer *pb.Answer) (replyCost, error) {
	first, result, operations := len(t.replyChanges), answer.Result, command.GetWrite().GetOperations()
	class, texts := classIfSmall(command, result), 0
	editTexts(result, func(text string) string {
		texts++
		return cutText(text)
	})
	answer.Packed = true
	// The records are packed in place, and put back as they were.
	type whole struct{ key, body []byte }
	wholes, hasLargeBody := make([]whole, len(result.Records)), false
	for i, r := range result.Records {
		if wholes[i] = (whole{r.Key, r.Body}); omitsKey(operations[i]) {
			r.Key = r.Key[len(operations[i].Key):]
		}
		hasLargeBody = hasLargeBody || len(r.Body) >= leastShared
	}
	packNumbers(result.Records, command.RequestId.IssuedAt)
	defer func() {
		unpackNumbers(result.Records, command.RequestId.IssuedAt)
		for i, r := range result.Records {
			r.Key, r.Body = wholes[i].key, wholes[i].body
		}
	}()
	if hasLargeBody && isLarge(command, wordlessSize(answer, texts)) {
		if err := t.packBodies(command, answer); err != nil {
			return replyCost{}, err
		}
	}

	size := wordlessSize(answer, texts) + t.replyGrowth(first)
	answer.Large = len(result.Imported.GetProblems()) > 0 || result.Policy != nil && proto.Size(result.Policy) > limit.Key ||
		len(result.Records) > 0 && (isLarge(command, size+texts*smallReplyBytes) || t.hasStoredBase(first))
	if answer.Large {
		class, size = largeReply, size+largeMarkBytes
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(answer)
	t.setReply(key, nil, encoded)
	return replyCost{class, len(key) + size + texts*textCharge}, err
}

// wordlessSize is the size of an answer without its texts, of which it has so many.
func wordlessSize(answer *pb.Answer, texts int) int {
	if texts > 0 {
		answer = proto.CloneOf(answer)
		editTexts(answer.Result, func(string) string { return "" })
	}
	return proto.Size(answer)
}

// packBodies replaces each large body of an answer with a reference or a delta.
func (t *txn) packBodies(command *pb.Command, answer *pb.Answer) (err error) {
	operations := command.GetWrite().GetOperations()
	refers := t.prefersReferences(operations, answer.Result.Records)
	for i, r := range answer.Result.Records {
		op, body := operations[i], &pb.Answer_Body{Record: uint32(i)}
		if len(r.Body) < leastShared || isTake(op) && len(r.Body) < leastSharedTake {
			continue
		}
		if refers {
			if body.Hash, err = t.reference(op.Collection, r); err != nil {
				return err
			}
		}
		if body.Hash != nil {
			r.Key = r.Key[len(op.Key):]
		} else if body.Delta, err = t.share(answerBases(command.RequestId.IssuedAt), subjectOf(op.Collection, r.Key), r.Body); err != nil {
			return err
		}
		r.Body, answer.Bodies = nil, append(answer.Bodies, body)
	}
	return nil
}

// unpack returns the result of a stored answer to the same command.
func (t *txn) unpack(command *pb.Command, answer *pb.Answer) (*pb.Result, error) {
	records, operations := answer.Result.GetRecords(), command.GetWrite().GetOperations()
	if !answer.Packed {
		return answer.Result, nil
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
	for _, body := range answer.Bodies {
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
		expanded, err := t.replies().expand(answerBases(command.RequestId.IssuedAt), body.Delta)
		if err != nil {
			return nil, err
		}
		records[body.Record].Body, t.work = expanded, t.work+len(expanded)
	}
	return answer.Result, nil
}

// omitsKey reports whether the record that answers an operation is stored without the
// operation's key, with which its own starts. A stored body keeps its key, to say whose it is.
func omitsKey(op *pb.Operation) bool { return !op.ReturnBody && op.GetAcknowledge() == nil }

// sharedNumbers are those of a record that are packed against the record before it.
type sharedNumbers struct {
	revision            uint64
	updatedAt, deadline int64
}

func sharedNumbersOf(r *pb.Record) sharedNumbers {
	return sharedNumbers{r.Revision, r.UpdatedAt, r.Deadline}
}

func (n sharedNumbers) toggle(r *pb.Record) {
	r.Revision, r.UpdatedAt, r.Deadline = r.Revision^n.revision, r.UpdatedAt^n.updatedAt, r.Deadline^n.deadline
}

func toggleOwnNumbers(r *pb.Record) {
	r.CreatedRevision, r.CreatedAt, r.OwnDeadline = r.CreatedRevision^r.Revision, r.CreatedAt^r.UpdatedAt, r.OwnDeadline^r.Deadline
}

func packNumbers(records []*pb.Record, issuedAt int64) {
	previous := sharedNumbers{0, issuedAt, issuedAt}
	for _, r := range records {
		own := sharedNumbersOf(r)
		toggleOwnNumbers(r)
		previous.toggle(r)
		previous = own
	}
}

func unpackNumbers(records []*pb.Record, issuedAt int64) {
	previous := sharedNumbers{0, issuedAt, issuedAt}
	for _, r := range records {
		previous.toggle(r)
		toggleOwnNumbers(r)
		previous = sharedNumbersOf(r)
	}
}

// editTexts replaces each text of a result that releases may word differently.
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
	if len(text) <= longestText {
		return text
	}
	end := longestText - len(ellipsis)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}
