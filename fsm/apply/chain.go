package apply

import (
	"crypto/sha256"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

var errChainBroken = errcode.New(errcode.Conflict, "the write was planned to follow another, which has not been applied with it")

// executeChain executes a command, and then the writes of its chain, each as a command of its own. Once one is refused
// or is a retry, or the entry has reached MaxEntryWork, the rest are refused as conflicts.
//
// Those still go through executeOnce. So a retry gets its stored reply, and a refusal is stored under a request id,
// which keeps a delayed copy of the chain from applying a write that has since been planned again.
func (t *Txn) executeChain(command *pb.Command) (*pb.Result, error) {
	defer func() { t.chainBroken = false }()
	executeNext := func(next *pb.Command) (*pb.Result, error) {
		t.executed = false
		result, err := t.executeOnce(next)
		if err != nil {
			return nil, err
		}
		result.Index, result.Clock = t.meta.Applied, t.meta.Clock
		t.chainBroken = !t.executed || result.Failure != nil || t.Work > MaxEntryWork
		return result, nil
	}
	first, err := executeNext(command)
	if err != nil {
		return nil, err
	}
	for _, chained := range command.Chain {
		result, err := executeNext(chained.Command())
		if err != nil {
			return nil, err
		}
		first.Chain = append(first.Chain, result)
	}
	return first, nil
}

func bodyHash(r *pb.StoredRecord) []byte {
	sum := sha256.Sum256(r.GetBody())
	return sum[:]
}

// ChainState is a state together with the effects that a chain of writes would have on it, as found by dry runs. It shows
// their records and index entries. It does not show their events, their stored replies or their changes to statistics.
type ChainState struct {
	view    *state.View
	overlay *storage.Overlay
	now     ttl.Time
	// baseRevision is the last revision of the state itself. Any later one is from a dry run.
	baseRevision uint64
	// Work is the work that the dry runs have counted, which is at least the size of the records that they have written.
	Work int
}

// NewChainState returns the ChainState of an empty chain, whose dry runs are at now. It is valid as long as v is.
func NewChainState(v *state.View, now ttl.Time) *ChainState {
	overlay := storage.OverlayOf(v.Snapshot)
	view := &state.View{Store: v.Store, Snapshot: overlay, Meta: proto.CloneOf(v.Meta), Catalog: v.Catalog}
	return &ChainState{view: view, overlay: overlay, now: now, baseRevision: v.Revision()}
}

// View returns the state after the writes so far. It must not be released.
func (c *ChainState) View() *state.View { return c.view }

// Changed reports whether the writes so far change anything.
func (c *ChainState) Changed() bool { return c.view.Revision() > c.baseRevision }

// Unreadable reports whether View has failed a read that works only on stored data.
func (c *ChainState) Unreadable() bool { return c.overlay.Refused() }

// Add makes a dry run of a valid write, and adds its effects to the state. It returns false if the write is refused,
// or changes the catalog. The ChainState must then not be used again.
//
// The revisions of a dry run are not those that the log will give. So Add replaces each of the write's conditions on
// such a revision by a condition on the record's body. That also fails if the record, or a field of it, has expired by
// the time that the chain applies.
func (c *ChainState) Add(command *pb.Command) bool {
	t := newDryRun(c.view.WithClock(c.now))
	operations := command.GetWrite().GetOperations()
	replacements := map[*pb.Operation]*pb.Condition{}
	for _, op := range operations {
		if op.Condition.GetRevision() <= c.baseRevision {
			continue
		}
		read, err := state.LoadRecord(c.overlay, t.Catalog.ByName[op.Collection].GetId(), op.Key)
		if err != nil || !op.Condition.Assumed {
			return false
		}
		replacements[op] = &pb.Condition{Exists: true, BodyHash: bodyHash(read), Assumed: true}
	}
	if result, err := t.execute(command); err != nil || result.Failure != nil || t.Catalog != t.storedCatalog {
		return false
	}
	for op, condition := range replacements {
		op.Condition = condition
	}
	for key, p := range t.pending {
		var value []byte
		if p.record != nil {
			var err error
			if value, err = proto.Marshal(p.record); err != nil {
				return false
			}
		}
		c.overlay.Set([]byte(key), value)
		for _, change := range t.appendIndexChanges(t.appendEntryChanges(nil, p), p) {
			c.overlay.Set(change.Key, change.Value)
			c.Work += len(change.Key)
		}
	}
	c.view.Meta.Revision, c.Work = t.meta.Revision, c.Work+t.Work
	return true
}
