package dynamodb

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/dynamo/expression"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
)

type changeKind int

const (
	putting changeKind = iota
	updating
	deleting
	checking
)

// change is what a request asks to do to one item, either alone or in a batch or a transaction.
type change struct {
	kind  changeKind
	table string
	// given is the table's name or ARN, as the request has it.
	given tableName
	// item is the whole item for a put, and otherwise only its key.
	item      dynamo.Item
	condition *expression.Condition
	update    *expression.Update
	// wantsOld is set if the reply includes the old item. wantsOldOnFailure is set if the error of a failed condition does.
	wantsOld, wantsOldOnFailure bool
	inTransaction               bool
}

// needsNoRead reports whether the change needs no read of its item. Such a change takes no lock on its key, and has no
// condition on the record that a concurrent write could make fail.
func (ch *change) needsNoRead() bool {
	return (ch.kind == putting || ch.kind == deleting) && ch.condition == nil && !ch.wantsOld
}

type placeholders struct {
	ExpressionAttributeNames  map[string]string
	ExpressionAttributeValues map[string]dynamo.Value
}

func (p placeholders) scope() *expression.Scope {
	return expression.NewScope(p.ExpressionAttributeNames, p.ExpressionAttributeValues)
}

// conditional is the parameters that a write has both alone and in a transaction.
type conditional struct {
	TableName           tableName
	ConditionExpression *string
	placeholders
	ReturnValuesOnConditionCheckFailure string
}

// change parses the parameters into a change. more, if not nil, parses further expressions that share the same
// placeholders.
func (in conditional) change(kind changeKind, item dynamo.Item, more func(*change, *expression.Scope)) (*change, error) {
	name, err := in.TableName.parse()
	scope := in.scope()
	ch := &change{kind: kind, table: name, given: in.TableName, item: item, wantsOldOnFailure: in.ReturnValuesOnConditionCheckFailure == "ALL_OLD"}
	if ch.condition = scope.Condition("ConditionExpression", in.ConditionExpression); more != nil {
		more(ch, scope)
	}
	return ch, cmp.Or(err, scope.Close(), oneOf("ReturnValuesOnConditionCheckFailure", in.ReturnValuesOnConditionCheckFailure, "ALL_OLD", "NONE"))
}

func (ch *change) recordKey(t *table) ([]byte, error) {
	if ch.kind == putting {
		return t.key.Record(ch.item)
	}
	return t.recordKey(ch.item)
}

// plannedChange is a change, together with the item that it found in one view of the state, and the operation that
// it becomes.
type plannedChange struct {
	*change
	view     *query.Reader
	tableDef *table
	op       *pb.Operation
	// old and next are the item before and after the change. Each is nil if there is no item; old is also nil if
	// the change needs no read.
	old, next dynamo.Item
	// work counts the bytes that evaluating expressions has handled, in order to bound their cost. All the changes
	// of a request share the count.
	work *expression.Work
	// mismatch is set if a change in a transaction does not match the key schema (see mismatchesKeys). decide
	// returns this error, which cancels the transaction.
	mismatch error
}

// locate finds the table and the record's key of each change and, unless the change needs no read, reads the record. It
// refuses a change that is invalid whatever its record holds.
func (c *call) locate(r *query.Reader, changes []*change) (_ []plannedChange, err error) {
	planned, work := make([]plannedChange, len(changes)), new(expression.Work)
	for i, ch := range changes {
		s := plannedChange{change: ch, view: r, work: work, op: &pb.Operation{Collection: ch.table}}
		if s.tableDef, err = c.tables.at(r, ch.table); err != nil {
			return nil, err
		}
		if s.op.Key, err = ch.recordKey(s.tableDef); err == nil {
			err = s.check()
		}
		if err != nil && ch.inTransaction && s.mismatchesKeys() {
			s.mismatch = err
			planned[i] = s
			continue
		} else if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(planned[:i], func(other plannedChange) bool { return other.table == s.table && slices.Equal(other.op.Key, s.op.Key) }) {
			return nil, errSameItem
		}
		if !ch.needsNoRead() {
			var record *pb.Record
			if record, s.old, err = s.tableDef.get(r, s.op.Key); err != nil {
				return nil, err
			}
			s.op.Condition = query.Assume(record)
		}
		planned[i] = s
	}
	return planned, nil
}

var errSameItem = dynamo.Invalid("Provided list of item keys contains duplicates: a request cannot include multiple operations on one item")

// mismatchesKeys reports whether the change lacks an attribute of the table's key, or gives the wrong type for the
// key of the table or of an index.
func (s *plannedChange) mismatchesKeys() bool {
	if s.kind != putting {
		return !s.tableDef.matchesKey(s.item)
	}
	return !s.tableDef.matchesKey(s.item.Only(s.tableDef.keyNames)) || slices.ContainsFunc(s.tableDef.indexed, func(a indexedAttribute) bool {
		v := s.item.Get(a.Name)
		return v.Exists() && v.Type() != a.Type
	})
}

// check refuses a change that is invalid whether or not its condition holds.
func (s *plannedChange) check() error {
	if s.kind == putting {
		var old dynamo.Item
		if s.item.HasOverlongName() {
			// The old item is read only to see whether it has an overlong name too. A record that cannot be read
			// as an item is treated as absent.
			_, old, _ = s.tableDef.get(s.view, s.op.Key)
		}
		return cmp.Or(s.tableDef.checkItem(s.view, s.item, nil), checkNames(s.item, old))
	}
	if s.update != nil {
		for _, name := range s.update.Touched.Attributes() {
			if s.tableDef.keyNames[name] {
				return invalidParameter("Cannot update attribute %s. This attribute is part of the key", name)
			}
		}
	}
	return nil
}

// decide evaluates the condition and the update, and completes the operation. It fails if the item does not allow
// the change.
func (s *plannedChange) decide() error {
	if s.mismatch != nil {
		return s.mismatch
	}
	switch held, err := s.condition.Holds(s.old, s.work); {
	case err != nil:
		return err
	case !held:
		failed := conditionFailed.with("The conditional request failed")
		if s.wantsOldOnFailure {
			failed.Item = s.old
		}
		return failed
	case s.kind == putting:
		s.next = s.item
	case s.kind == updating && (s.old != nil || s.update == nil || s.update.Creates):
		if s.next, err = s.update.Apply(s.base(), s.work); err != nil {
			return err
		}
		if err := cmp.Or(s.tableDef.checkItem(s.view, s.next, s.old), checkNames(s.next, s.old)); err != nil {
			return err
		}
		// An update keeps a deadline that another door has given the record, as a patch does.
		s.op.Expiry = &pb.Expiry{Kind: &pb.Expiry_Keep{Keep: true}}
	case s.kind == deleting && (s.old != nil || s.needsNoRead()):
		s.op.Kind = &pb.Operation_Delete{Delete: &pb.Delete{MissingOk: true}}
		return nil
	default:
		// Nothing is written for a ConditionCheck, for the delete of an absent item, or for an update that does not
		// create an absent item. The check still makes the command depend on what was read.
		s.op.Kind = &pb.Operation_Check{Check: &pb.Check{}}
		return nil
	}
	s.op.Kind = &pb.Operation_Put{Put: &pb.Put{Body: s.next, Document: true, Amends: s.kind == updating && s.old != nil}}
	return nil
}

// base returns the item that an update starts from: the stored item or, if there is none, an item with only the
// key attributes.
func (s *plannedChange) base() dynamo.Item {
	if s.old == nil {
		return s.item
	}
	return s.old
}

// evaluationOf returns the Evaluation that applies changes atomically. finish must call decide on each planned
// change, and returns the reply.
func (c *call) evaluationOf(changes []*change, finish func([]plannedChange) (reply any, _ error)) node.Evaluation {
	e := node.Evaluation{OnlyGets: true, MayChain: true}
	for _, ch := range changes {
		need := access.Write(ch.table)
		if ch.kind == checking {
			need = access.Read(ch.table)
		}
		if !slices.Contains(e.Needs, need) {
			e.Needs = append(e.Needs, need)
		}
		// Locking the keys only avoids attempts that would conflict, and is not needed for correctness. So it does
		// no harm if the cached table is out of date or missing.
		if t := c.tables.last(ch.table); t != nil && !ch.needsNoRead() {
			key, _ := ch.recordKey(t)
			e.Keys = append(e.Keys, &pb.Name{Collection: ch.table, Key: key})
		}
	}
	var planned []plannedChange
	e.Subjects = func(reply []byte) []*pb.Name { return subjectsOf(reply, changes, planned) }
	e.Plan = func(r *query.Reader) (_ *pb.Command, _ []byte, err error) {
		planned, err = c.locate(r, changes)
		if err != nil {
			return nil, nil, err
		}
		answer, err := finish(planned)
		if err != nil {
			return nil, nil, err
		}
		write := &pb.Write{}
		command := &pb.Command{Kind: &pb.Command_Write{Write: write}}
		for _, s := range planned {
			write.Operations = append(write.Operations, s.op)
			if !slices.ContainsFunc(command.Guards, func(g *pb.Guard) bool { return g.Collection == s.table }) {
				command.Guards = append(command.Guards, r.Guard(s.table))
			}
		}
		reply, err := encode(answer)
		return command, reply, err
	}
	return e
}

// subjectsOf names the items whose keys or attributes a reply, or a stored refusal, may hold, so that an erase can
// find the stored reply (see node.Evaluation.Subjects). planned is nil if the request was refused before its items
// were found.
func subjectsOf(reply []byte, changes []*change, planned []plannedChange) (names []*pb.Name) {
	if bytes.HasSuffix(reply, []byte("{}")) || string(reply) == `{"UnprocessedItems":{}}` {
		return nil // Most replies are one of these two, which hold no key or attribute.
	}
	for i, ch := range changes {
		if names = append(names, &pb.Name{Collection: ch.table}); planned != nil {
			names[i].Key = planned[i].op.Key
		}
	}
	return names
}
