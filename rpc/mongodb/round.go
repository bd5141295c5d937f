package mongodb

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/validator"
)

// In this package, a round is the part of a write that goes into one command of the log; it is unrelated to a round of
// the sweep. A round has up to roundItems items, and takes no more once the bodies that it reads and writes come to
// roundBytes. An item is one statement, or one document of a multi-document update or delete.
const roundItems, roundBytes = 256, 2 << 20

// writeResult is the outcome of one round, or of a whole write. A round's result is stored as the reply of its command,
// so a retry gets the same results for the rounds that have applied, and continues after the last of them.
type writeResult struct {
	// Items counts the items that the round has finished.
	Items    int       `bson:"s"`
	N        int64     `bson:"n,minsize,omitempty"`
	Modified int64     `bson:"m,minsize,omitempty"`
	Upserted []upsert  `bson:"u,omitempty"`
	Failures []failure `bson:"f,omitempty"`
	// Returned is the document that findAndModify returns.
	Returned bson.Raw `bson:"v,omitempty"`

	errorSize int
}

type upsert struct {
	Index int
	ID    bson.RawValue
}

type failure struct {
	Index int
	Error *code.Error
}

func (r *writeResult) add(more writeResult) {
	r.N, r.Modified, r.Upserted, r.Returned = r.N+more.N, r.Modified+more.Modified, append(r.Upserted, more.Upserted...), more.Returned
	for _, f := range more.Failures {
		if r.errorSize > errorBytes {
			f.Error = &code.Error{Code: f.Error.Code}
		}
		r.Failures, r.errorSize = append(r.Failures, f), r.errorSize+len(f.Error.Message)+len(f.Error.Details)
	}
}

// run runs statements in order. Consecutive statements that each name a different key share a round.
func (w *write) run(count int, parse func(int) *statement) error {
	if w.txn != nil {
		return w.addToTransaction(count, parse)
	}
	var parsed []*statement
	for next, maxItems := 0, roundItems; next < count && (!w.ordered || len(w.total.Failures) == 0); {
		keys, together := map[string]bool{}, 0
		for ; together < min(maxItems, count-next); together++ {
			if together == len(parsed) {
				parsed = append(parsed, parse(next+together))
			}
			s := parsed[together]
			if together > 0 && (s.searches() || parsed[0].searches() || s.key != nil && keys[string(s.key)]) {
				break
			}
			keys[string(s.key)] = true
		}
		var err error
		items := 1
		if first := parsed[0]; first.many && first.searches() {
			err = w.runMany(first, next)
		} else {
			items, err = w.runSome(parsed[:together], next)
		}
		if err != nil {
			return w.interrupted(err)
		}
		// A round may have run fewer statements than it was given. The next round is given at most twice as many
		// statements as this round ran.
		next, parsed, maxItems = next+items, parsed[min(items, len(parsed)):], min(2*items, roundItems)
	}
	return nil
}

// interrupted returns the error for a write that has failed partway. If some documents were written, it replaces an
// error that would tell the client that nothing was written.
func (w *write) interrupted(err error) error {
	switch {
	case w.total.N == 0:
	case notApplied(err):
		return errcode.New(errcode.OutcomeUnknown, "the write has been applied in part: %v", err)
	case errcode.Is(err, errcode.NoSpace), errcode.Is(err, errcode.Conflict):
		return errcode.New(errcode.As(err).Code, "the write has been applied in part: %v", err)
	}
	return err
}

// runSome runs one round with as many of the leading statements as fit in it, and returns how many it has run. first
// is the index of statements[0] in the client's command.
func (w *write) runSome(statements []*statement, first int) (int, error) {
	e := node.Evaluation{OnlyGets: !statements[0].searches(), MayChain: true}
	for _, s := range statements {
		name := &pb.Name{Collection: w.collection, Key: s.key}
		if s.key == nil {
			name.Key = s.lockKey
		}
		e.Keys, e.OnlyGets = append(e.Keys, name), e.OnlyGets && s.hint.Type == 0
	}
	if w.retryID != nil {
		e.ID = binary.BigEndian.AppendUint32(slices.Clip(w.retryID), uint32(first))
		e.Session, e.Sequence = binary.BigEndian.AppendUint32(slices.Clip(w.replySession), uint32(first)), w.txnNumber
	}
	done, err := w.evaluate(e, len(statements), func(r *round) error {
		for i := 0; i < len(statements) && r.hasRoom() && (!w.ordered || len(r.Failures) == 0); i++ {
			if err := r.finishItem(first+i, r.planOne(statements[i], first+i)); err != nil {
				return err
			}
		}
		return nil
	})
	return done.Items, err
}

// runMany runs a multi-document update or delete. It goes through the documents in an order that depends only on their
// keys, so that it does not meet a document again after changing it. It skips a record that is under a legal hold or
// within its minimum retention and, for an update, one that holds opaque bytes. It ends with one error for all the
// skipped records.
func (w *write) runMany(s *statement, index int) error {
	before := w.total
	var after []byte
	var left unchangeable
	var collectionID uint64
	for maxItems := roundItems; ; {
		var next []byte
		var leftInRound unchangeable
		done, err := w.evaluate(node.Evaluation{Keys: []*pb.Name{{Collection: w.collection, Key: s.lockKey}}}, maxItems, func(r *round) (err error) {
			var page query.Page
			leftInRound = unchangeable{}
			if id := r.reader.Settings(w.collection).GetId(); after == nil {
				collectionID = id
			} else if id != collectionID {
				return r.finishItem(index, errCollectionGone(w.collection))
			}
			if err = s.applyHint(r.reader, s.hint); err == nil {
				scan := s.scan()
				scan.Limit, scan.After = r.maxItems, after
				page, err = s.page(w.ctx, r.reader, scan)
			}
			if next = page.Cursor; err != nil {
				return r.finishItem(index, err)
			}
			for i, record := range page.Records {
				if !r.hasRoom() || len(r.Failures) > 0 {
					next = page.Cursors[i-1]
					break
				}
				if err := r.finishItem(index, leftInRound.note(r.plan(s, index, record))); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil || len(done.Failures) > 0 {
			return err
		}
		left = unchangeable{cmp.Or(left.first, leftInRound.first), left.count + leftInRound.count}
		if after, maxItems = next, min(2*max(done.Items, 1), roundItems); next == nil {
			break
		}
	}
	if left.count > 0 {
		message := fmt.Sprintf("%d of the matching documents could not be changed, and the rest were; the first: %s", left.count, left.first.Message)
		w.total.add(writeResult{Failures: []failure{{index, &code.Error{Code: left.first.Code, Message: message}}}})
		return nil
	}
	if !s.upsert || w.total.N > before.N {
		return nil
	}
	// No document has matched, so run the upsert as a statement for one document.
	_, err := w.runSome([]*statement{s}, index)
	return err
}

// unchangeable counts the records that a write to many documents has had to skip.
type unchangeable struct {
	first *code.Error
	count int
}

// note counts err and returns nil, if err says that a record cannot be changed. It returns any other error as it is.
func (u *unchangeable) note(err error) error {
	e, own := errors.AsType[*code.Error](err)
	if !own || e.Code != code.IllegalOperation {
		return err
	}
	u.first, u.count = cmp.Or(u.first, e), u.count+1
	return nil
}

// evaluate plans and commits one round of up to maxItems items, and adds its result to the total.
func (w *write) evaluate(e node.Evaluation, maxItems int, plan func(*round) error) (done writeResult, _ error) {
	r := &round{write: w, maxItems: maxItems}
	e.Needs, e.Refused, e.Subjects, e.Applied = w.needs, r.refused, r.subjects, w.noteApplied
	e.Plan = func(reader *query.Reader) (*pb.Command, []byte, error) {
		if err := r.begin(reader); err != nil {
			return nil, nil, err
		}
		if err := plan(r); err != nil {
			return nil, nil, err
		}
		reply, err := bson.Marshal(&r.writeResult)
		return r.command(), reply, err
	}
	reply, err := w.Node.Evaluate(w.ctx, e)
	if err == nil {
		err = bson.Unmarshal(reply, &done)
	} else if e.Session != nil && errcode.Is(err, errcode.RequestIDExpired) {
		err = code.TransactionTooOld.Errorf("the write with txnNumber %d cannot be run or retried, because its session has since made a later one", e.Sequence)
	}
	w.total.add(done)
	return done, err
}

// round plans one command of the log, which may take several attempts.
//
// A command applies whole or not at all, but MongoDB's statements fail one by one. So if the state machine refuses the
// command because of an item other than the first, the round is tried again with only the items before that item. A
// refusal becomes an item's own error only when that item is the round's first.
type round struct {
	*write
	maxItems int
	// refusal is the latest refusal of the first item, and refusals counts them.
	refusal  error
	refusals int
	// explained is set if the method refused has handled a refusal of the last attempt. If an attempt is repeated
	// without that, the last attempt conflicted with another write.
	explained bool

	// The remaining fields are reset for each attempt. items has, for each operation, the number of its item.
	writeResult
	reader     *query.Reader
	validator  *validator.Validator
	operations []*pb.Operation
	items      []int
	size       int
}

func (r *round) begin(reader *query.Reader) (err error) {
	if r.command() != nil && !r.explained {
		r.maxItems = max(r.Items/2, 1) // The last attempt lost a race, and a smaller round is less likely to conflict.
	}
	r.explained, r.writeResult, r.reader, r.operations, r.items, r.size = false, writeResult{}, reader, nil, nil, 0
	settings := reader.Settings(r.collection)
	if err = refuseDynamoDBTable(settings); err == nil {
		r.validator, err = r.validators.Of(r.Node, settings)
	}
	return err
}

func (r *round) hasRoom() bool { return r.Items < r.maxItems && r.size < roundBytes }

// finishItem counts an item as done. If err is a *code.Error, it is recorded as the failure of the statement at index,
// and finishItem returns nil. Any other error is returned, and ends the client's command.
func (r *round) finishItem(index int, err error) error {
	r.Items++
	if e, own := errors.AsType[*code.Error](err); own {
		r.Failures = append(r.Failures, failure{index, e})
		return nil
	}
	return err
}

func (r *round) add(op *pb.Operation) {
	r.operations, r.items, r.size = append(r.operations, op), append(r.items, r.Items), r.size+len(op.GetPut().GetBody())
}

// command returns the round's command, or nil if the round changes nothing.
func (r *round) command() *pb.Command {
	if !slices.ContainsFunc(r.operations, func(op *pb.Operation) bool { return op.GetCheck() == nil }) {
		return nil
	}
	return &pb.Command{Guards: []*pb.Guard{r.reader.Guard(r.collection)}, Kind: &pb.Command_Write{Write: &pb.Write{Operations: r.operations}}}
}

// subjects names the records whose _ids or documents the round's result holds, so that an erase can find the stored
// reply. An error can quote any document, so a result with an error names the whole collection.
func (r *round) subjects([]byte) (names []*pb.Name) {
	switch {
	case len(r.Failures) == 0 && len(r.Upserted) == 0 && r.Returned == nil:
		return nil
	case len(r.Failures) > 0 || len(r.operations) == 0:
		return []*pb.Name{{Collection: r.collection}}
	}
	for _, op := range r.operations {
		names = append(names, &pb.Name{Collection: op.Collection, Key: op.Key})
	}
	return names
}

// refused handles the state machine's refusal of the round's command. It returns the error if that ends the write.
// Otherwise it shrinks the round for the next attempt, or records the refusal as that of the first item.
func (r *round) refused(err error) error {
	switch f := errcode.As(err); {
	case f.Code == errcode.NoSpace, r.command() == nil:
		return err
	// The refusal names no operation, so halve the round to find the item at fault.
	case f.Operation == nil && r.Items > 1:
		r.maxItems = r.Items / 2
	case f.Operation != nil && r.items[*f.Operation] > 0:
		r.maxItems = r.items[*f.Operation]
	default:
		r.maxItems, r.refusal, r.refusals = 1, err, r.refusals+1
	}
	r.explained = true
	return nil
}
