package fsm

import (
	"errors"
	"fmt"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// entryWork bounds the stored bytes that one entry reads and writes. Small
// commands can name large records, so the size of the entry does not.
const entryWork = 32 << 20

// ErrReplayed is returned for an entry that the state includes already.
var ErrReplayed = errors.New("the entry has been applied before")

// Apply applies the log entry at index, and returns the results of its commands
// in order. Commands beyond the last result were not applied, and may be
// proposed again. Any error but ErrReplayed is final.
func (m *Machine) Apply(index, term uint64, data []byte) (results []*pb.Result, err error) {
	m.pace.noteEntry(len(data))
	err = m.advance(index, term, func(t *txn) error {
		entry, err := m.decodeEntry(data, t.meta.Format)
		// An entry can reach Raft after its leader has lost the lead and won it
		// again. Its stamp was then not checked in the term that logged it.
		if err != nil || entry.Term != term {
			return err
		}
		t.ahead = &readAhead{db: m.store.db, entry: entry}
		defer t.ahead.stop()
		results, err = t.run(entry)
		return err
	})
	return results, err
}

// Skip notes a log entry that holds no commands.
func (m *Machine) Skip(index uint64) error {
	return m.advance(index, 0, func(*txn) error { return nil })
}

func (m *Machine) advance(index, term uint64, change func(*txn) error) error {
	m.awaitMemTable()
	m.writing.Lock()
	defer m.writing.Unlock()
	switch {
	case m.Err() != nil:
		return m.Err()
	case m.store == nil:
		return errClosed
	case index <= m.view.Index():
		return ErrReplayed
	}
	if m.store.recent == nil {
		m.store.recent = newRecentAnswers(m.view.meta.AnswersUntil)
	}
	db := &progress{Reader: m.store.db, report: m.onProgress}
	t := newTxn(m.view, db, index)
	t.recent, t.progress = m.store.recent, db
	t.firstStep, t.removals = m.firstStep, m.removals[:0]
	err := m.store.replies.load(db)
	if err == nil {
		err = change(t)
	}
	if err == nil {
		err = m.callBeforeRaise(t.meta)
	}
	if err == nil {
		err = t.commit(m.store)
	}
	if err == nil {
		var deleted uint64
		deleted, err = m.store.replies.follow(t)
		t.garbage.bytes += deleted
	}
	if err != nil {
		m.fail(fmt.Errorf("log entry %d: %w", index, err))
		return m.Err()
	}
	m.garbage.add(t.garbage)
	if t.pinned {
		// Before publishing, so that whoever has awaited the entry finds its pin.
		m.pins.add(m.newView(t.meta, t.catalog))
	}
	m.removals = t.removals
	m.publish(t.meta, t.catalog, Applied{Term: term, Scheduled: t.scheduled, Removals: t.removals})
	for name := range t.tallies {
		m.watchers.wake(name)
	}
	return nil
}

func (t *txn) run(entry *pb.Entry) ([]*pb.Result, error) {
	if entry.ClockEpoch == t.meta.ClockEpoch {
		t.meta.Clock = max(t.meta.Clock, entry.Stamp)
		t.wall = ttl.Time(entry.Wall)
	}
	t.eventTime, t.room = t.meta.Clock, newReplyRoom(entry.ReplyRoom)
	t.evictReceipts()
	results := make([]*pb.Result, 0, len(entry.Commands))
	for _, command := range entry.Commands {
		if t.work > entryWork {
			break
		}
		result, err := t.once(command)
		if err != nil {
			return nil, err
		}
		result.Index, result.Clock = t.meta.Applied, t.meta.Clock
		results = append(results, result)
	}
	if err := t.evictAnswers(); err != nil {
		return nil, err
	}
	for _, removal := range t.removals {
		if !removal.Cascade {
			t.meta.Expired++
		}
	}
	return results, nil
}

// execute applies a command, all or nothing. A refusal is a result; only a
// failure of storage is an error.
func (t *txn) execute(command *pb.Command) (*pb.Result, error) {
	if err := t.checkGuards(command.Guards); err != nil {
		return &pb.Result{Failure: errcode.Encode(err)}, nil
	}
	before := t.savepoint()
	t.fromOtherDoor = len(command.Guards) > 0
	result := &pb.Result{}
	var err error
	switch c := command.Kind.(type) {
	case *pb.Command_Write:
		result.Records, err = t.write(c.Write)
	case *pb.Command_SetCollection:
		err = t.setCollection(c.SetCollection)
	case *pb.Command_Define:
		err = t.define(c.Define)
	case *pb.Command_DropCollection:
		result.Revision, err = t.dropCollection(c.DropCollection.Name)
	case *pb.Command_ChangePolicy:
		if err = t.checkChangeKeepsMaxTTL(c.ChangePolicy); err == nil {
			result.Policy, err = t.changePolicy(c.ChangePolicy)
		}
	case *pb.Command_Rescue:
		result.Rescued, err = t.rescue(c.Rescue)
	case *pb.Command_Import:
		result.Imported, err = t.importRows(c.Import)
	case *pb.Command_DeleteMatching:
		result.Deleted, err = t.deleteMatching(c.DeleteMatching)
	case *pb.Command_CreateIndex:
		err = t.createIndex(c.CreateIndex)
	case *pb.Command_DropIndex:
		err = t.dropIndex(c.DropIndex)
	case *pb.Command_ChangeConsumer:
		result.Revision, err = t.changeConsumer(c.ChangeConsumer)
	case *pb.Command_CreateToken:
		result.Deadline, err = t.createToken(c.CreateToken)
	case *pb.Command_RevokeToken:
		err = t.revokeToken(c.RevokeToken)
	case *pb.Command_ResumeToken:
		err = t.resumeToken(c.ResumeToken)
	case *pb.Command_Sweep:
		t.meta.Sweeps++
		err = t.sweep(c.Sweep)
	case *pb.Command_TrimFeed:
		err = t.trimFeed(c.TrimFeed)
	case *pb.Command_RenewChangeStream:
		err = t.renewChangeStream(c.RenewChangeStream)
	case *pb.Command_ReleaseImages:
		err = t.releaseImages(c.ReleaseImages)
	case *pb.Command_ResetClock:
		result.LoweredBy, err = t.resetClock(c.ResetClock)
	case *pb.Command_SetStanding:
		t.standings = append(t.standings, c.SetStanding)
	case *pb.Command_RaiseFormat:
		err = t.raiseFormat(c.RaiseFormat)
	case *pb.Command_Pin:
		t.pinned = true
	case *pb.Command_Tick:
	default:
		err = errEmptyCommand
	}
	if err == nil {
		err = t.settleUsage()
	}
	if err == nil || errcode.Is(err, errcode.Internal) {
		return result, err
	}
	t.rollback(before)
	return &pb.Result{Failure: errcode.Encode(err)}, nil
}

// errEmptyCommand is for a command or an operation of no kind. One of an unknown kind does not get past decodeEntry.
var errEmptyCommand = errors.New("it holds a command that names nothing to do")
