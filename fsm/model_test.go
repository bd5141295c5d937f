package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const never = int64(ttl.Never)

// model is what the machine should do, with no index, no batching and no undo:
// a command runs on a copy, which is kept if it succeeds. Its documents and
// filters are all {"n": number}.
type model struct {
	clock            int64
	revision, lastID uint64
	collections      map[string]modelCollection
	records          map[modelKey]modelRecord
	events           []modelEvent
	replies          map[string]modelResult
	// related has the records whose deadline was given as a TTL.
	related map[modelKey]bool
}

type modelCollection struct {
	id         uint64
	defaultTTL int64
	feedOff    bool
}

type modelKey struct{ collection, key string }

type modelRecord struct {
	revision, createdRevision      uint64
	createdAt, updatedAt, deadline int64
	document                       bool
	body                           string
}

type modelEvent struct {
	modelKey
	revision, createdRevision uint64
	cause                     pb.Cause
	existed                   bool
	time, deadline            int64
}

type modelResult struct {
	code    errcode.Code
	records []modelRecord
}

func counter(n int32) []byte {
	doc, _ := bson.Marshal(bson.D{{Key: "n", Value: n}})
	return doc
}

func (r modelRecord) n() int32 { return bson.Raw(r.body).Lookup("n").Int32() }

func newModel() *model {
	return &model{collections: map[string]modelCollection{}, records: map[modelKey]modelRecord{}, replies: map[string]modelResult{}, related: map[modelKey]bool{}}
}

func (m *model) keys() []modelKey {
	return slices.SortedFunc(maps.Keys(m.records), func(a, b modelKey) int {
		return cmp.Or(cmp.Compare(a.collection, b.collection), cmp.Compare(a.key, b.key))
	})
}

func (m *model) apply(stamp int64, c *pb.Command) modelResult {
	m.clock = max(m.clock, stamp)
	if stored, ok := m.replies[string(c.RequestId.GetId())]; ok {
		return stored
	}
	draft := *m
	draft.collections, draft.records, draft.events = maps.Clone(m.collections), maps.Clone(m.records), slices.Clone(m.events)
	draft.related = maps.Clone(m.related)
	result := draft.execute(c)
	if result.code == 0 {
		*m = draft
	}
	if c.RequestId != nil {
		m.replies[string(c.RequestId.Id)] = result
	}
	return result
}

func (m *model) execute(c *pb.Command) (result modelResult) {
	switch kind := c.Kind.(type) {
	case *pb.Command_Write:
		for _, op := range kind.Write.Operations {
			r, code := m.operate(op)
			if code != 0 {
				return modelResult{code: code}
			}
			result.records = append(result.records, r)
		}
	case *pb.Command_SetCollection:
		set := kind.SetCollection
		collection := m.ensure(set.Name)
		if set.DefaultTtl != nil {
			collection.defaultTTL = *set.DefaultTtl
		}
		if set.Feed != nil {
			collection.feedOff = *set.Feed == pb.Feed_FEED_OFF
		}
		m.collections[set.Name] = collection
		m.events = slices.DeleteFunc(m.events, func(e modelEvent) bool { return collection.feedOff && e.collection == set.Name })
	case *pb.Command_DropCollection:
		name := kind.DropCollection.Name
		if m.collections[name].id == 0 {
			return modelResult{code: errcode.NotFound}
		}
		delete(m.collections, name)
		maps.DeleteFunc(m.records, func(k modelKey, _ modelRecord) bool { return k.collection == name })
		m.emit(modelKey{collection: name}, modelRecord{deadline: never}, pb.Cause_CAUSE_DROPPED, true)
	case *pb.Command_Sweep:
		batch := kind.Sweep.Batches[0]
		for _, candidate := range batch.Candidates {
			for k, r := range m.records {
				if m.collections[k.collection].id == batch.CollectionId && k.key == string(candidate.Key) && r.revision == candidate.Revision {
					m.expire(k)
				}
			}
		}
	}
	return result
}

func (m *model) ensure(name string) modelCollection {
	if m.collections[name].id == 0 {
		m.lastID++
		m.collections[name] = modelCollection{id: m.lastID}
	}
	return m.collections[name]
}

func (m *model) emit(k modelKey, r modelRecord, cause pb.Cause, existed bool) {
	m.revision++
	if !m.collections[k.collection].feedOff {
		m.events = append(m.events, modelEvent{k, m.revision, r.createdRevision, cause, existed, m.clock, r.deadline})
	}
}

func (m *model) expire(k modelKey) {
	if r, ok := m.records[k]; ok && r.deadline <= m.clock {
		delete(m.records, k)
		m.emit(k, r, pb.Cause_CAUSE_EXPIRED, true)
	}
}

func (m *model) operate(op *pb.Operation) (modelRecord, errcode.Code) {
	k := modelKey{op.Collection, string(op.Key)}
	if op.GetAdd() != nil {
		k.key += fmt.Sprintf("%012x%016x", m.clock, m.revision+1)
	}
	r, live := m.records[k]
	if live = live && m.clock < r.deadline; !live {
		r = modelRecord{deadline: never}
	}
	c := cmp.Or(op.Condition, &pb.Condition{})
	needsRecord := op.GetTouch() != nil || op.GetPatch() != nil || op.GetDelete() != nil && !op.GetDelete().MissingOk
	switch {
	case !live && (needsRecord || c.Exists || c.Revision != nil || c.Filter != nil):
		return r, errcode.NotFound
	case live && (c.Absent || c.Revision != nil && *c.Revision != r.revision || c.Filter != nil && string(c.Filter) != r.body):
		return r, errcode.ConditionFailed
	case live && !r.document && (op.GetPatch() != nil || op.GetIncrement() != nil):
		return r, errcode.Invalid
	}
	asked, cause := m.deadline(op, r, live), pb.Cause_CAUSE_PUT
	take := func() {
		r.deadline = asked
		if !op.Expiry.GetKeep() || !live {
			m.related[k] = op.Expiry.GetAt() == 0 && asked != never
		}
	}
	switch kind := op.Kind.(type) {
	case *pb.Operation_Check:
		return r, 0
	case *pb.Operation_Delete:
		if live {
			delete(m.records, k)
			m.emit(k, r, pb.Cause_CAUSE_DELETED, true)
			r.revision = m.revision
		}
		return r, 0
	case *pb.Operation_Touch:
		if cause = pb.Cause_CAUSE_TOUCHED; op.Expiry != nil && (!kind.Touch.ExtendOnly || asked > r.deadline) {
			take()
		}
	case *pb.Operation_Patch:
		r.body = string(kind.Patch.Merge)
	case *pb.Operation_Increment:
		if !live {
			r.body, r.document = string(counter(0)), true
			take()
		}
		if r.body = string(counter(r.n() + 1)); int64(r.n()) > *kind.Increment.Max {
			return r, errcode.ConditionFailed
		}
	default:
		put := cmp.Or(op.GetPut(), op.GetAdd())
		if op.Expiry == nil && r.deadline != never && asked == never {
			return r, errcode.Invalid
		}
		r.body, r.document = string(put.Body), put.Document
		take()
	}
	m.ensure(k.collection)
	m.expire(k)
	if r.revision, r.updatedAt = m.revision+1, m.clock; !live {
		r.createdRevision, r.createdAt = r.revision, m.clock
	}
	m.records[k] = r
	m.emit(k, r, cause, live)
	return r, 0
}

func (m *model) deadline(op *pb.Operation, r modelRecord, live bool) int64 {
	switch millis := cmp.Or(op.Expiry.GetTtl(), m.collections[op.Collection].defaultTTL); {
	case op.Expiry.GetAt() != 0:
		return op.Expiry.GetAt()
	case op.Expiry.GetKeep() && live:
		return r.deadline
	case millis != 0:
		return m.clock + millis
	}
	return never
}

// reset is apart from apply, since it has an entry to itself.
func (m *model) reset(to int64) {
	keys := m.keys()
	slot := func(k modelKey) int64 { return max(m.records[k].deadline, m.records[k].updatedAt) }
	slices.SortStableFunc(keys, func(a, b modelKey) int {
		return cmp.Or(cmp.Compare(m.collections[a.collection].id, m.collections[b.collection].id), cmp.Compare(slot(a), slot(b)))
	})
	for _, k := range keys {
		m.expire(k)
	}
	by := m.clock - to
	for k, r := range m.records {
		if m.related[k] {
			r.deadline -= by
		}
		for _, at := range []*int64{&r.createdAt, &r.updatedAt} {
			if *at > to {
				*at -= by
			}
		}
		m.records[k] = r
	}
	m.clock = to
}
