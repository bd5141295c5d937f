package apply

import (
	"errors"
	"math"
	"slices"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/readahead"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// MaxEntryWork bounds the stored bytes that one entry reads and writes. The size of the entry does not bound them,
// because a small command can name large records.
const MaxEntryWork = 32 << 20

// Run applies an entry that Raft has logged in a term, and returns the results of its commands in order. If the entry
// reaches MaxEntryWork, the remaining commands are not applied, and have no results.
func (t *Txn) Run(entry *pb.Entry, term uint64) ([]*pb.Result, error) {
	t.releases = slices.ContainsFunc(entry.Commands, mayReleaseData)
	// An entry can reach Raft after its leader has lost the lead and won it again. The entry was then stamped in an
	// earlier term than the one that logged it, so it does nothing.
	if entry.Term != term {
		return nil, nil
	}
	t.ahead = readahead.Read(t.reads.Reader, t.Catalog, entry, t.reads.countRead)
	return t.run(entry)
}

// run advances the clock to the entry's stamp, and executes the entry's commands.
func (t *Txn) run(entry *pb.Entry) ([]*pb.Result, error) {
	// Each reset of the clock starts a new epoch. A stamp from an earlier epoch is ignored, because it would undo the
	// reset.
	if entry.ClockEpoch == t.meta.ClockEpoch {
		t.meta.Clock = max(t.meta.Clock, entry.Stamp)
		t.wall = ttl.Time(entry.Wall)
	}
	t.eventTime, t.secured = t.meta.Clock, entry.Secured
	t.replies.SetRoom(entry.ReplyRoom)
	t.replies.EvictDoorReplies()
	results := make([]*pb.Result, 0, len(entry.Commands))
	for _, command := range entry.Commands {
		if t.Work > MaxEntryWork {
			break
		}
		result, err := t.executeChain(command)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	if err := t.replies.EvictIDReplies(); err != nil {
		return nil, err
	}
	for _, removal := range t.removals {
		if !removal.Cascade {
			t.meta.Expired++
		}
	}
	return results, nil
}

// executeOnce executes a command and stores its reply, unless the command is a retry, which gets the stored reply.
// If there is no room to store the reply, the command is refused and changes nothing.
func (t *Txn) executeOnce(command *pb.Command) (*pb.Result, error) {
	// The token is checked first, so that a token that is no longer valid is not given a stored reply either.
	if command.Token != "" && !state.TokenValid(t.Catalog.Tokens[command.Token], t.now()) {
		return reply.Refused(state.ErrBadToken), nil
	}
	if command.RequestId == nil && command.DoorReply == nil {
		return t.execute(command)
	}
	attempt, result, err := t.replies.Begin(command)
	if result != nil || err != nil {
		return result, err
	}
	if !kinds.OfCommand(command).Undoable {
		defer func() { t.problemsLeft = math.MaxInt64 }()
		if t.problemsLeft, err = attempt.CheckRoom(t.Catalog); err != nil {
			return reply.Refused(err), nil
		}
	}
	before := t.savepoint()
	if result, err = t.execute(command); err != nil {
		return nil, err
	}
	refusal, err := attempt.Store(result)
	if refusal == nil {
		return result, err
	}
	if result.Failure == nil { // Otherwise execute has undone the command already.
		t.rollback(before)
	}
	return reply.Refused(refusal), nil
}

// execute applies one command, all or nothing. A command that is refused is undone, and its result has the
// failure. An error means that storage has failed, or that the command has no kind.
func (t *Txn) execute(command *pb.Command) (*pb.Result, error) {
	if t.executed = true; t.chainBroken {
		return reply.Refused(errChainBroken), nil
	}
	if err := t.checkGuards(command.Guards); err != nil {
		return reply.Refused(err), nil
	}
	before := t.savepoint()
	t.hasGuards, t.token, t.unsets, t.grownCapped = len(command.Guards) > 0, command.Token, nil, nil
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
		result.Revision, err = t.dropCollection(c.DropCollection)
	case *pb.Command_RenameCollection:
		result.Revision, err = t.renameCollection(c.RenameCollection)
	case *pb.Command_WatchDatabase:
		err = t.watchDatabase(c.WatchDatabase)
	case *pb.Command_ChangePolicy:
		if err = t.checkChangeKeepsMaxTTL(c.ChangePolicy); err == nil {
			result.Policy, err = t.changePolicy(c.ChangePolicy)
		}
	case *pb.Command_HoldMatching:
		err = t.holdMatching(c.HoldMatching)
	case *pb.Command_ReleaseMatter:
		err = t.releaseMatter(c.ReleaseMatter)
	case *pb.Command_Rescue:
		result.Rescued, err = t.rescue(c.Rescue)
	case *pb.Command_Import:
		result.Imported, err = t.importRows(c.Import)
	case *pb.Command_DeleteMatching:
		result.Deleted, err = t.deleteMatching(command)
	case *pb.Command_TouchMatching:
		result.Touched, err = t.touchMatching(command)
	case *pb.Command_Erase:
		result.Deleted, err = t.erase(c.Erase)
	case *pb.Command_Redact:
		result.Deleted, err = t.redact(c.Redact)
	case *pb.Command_CreateIndex:
		err = t.createIndex(c.CreateIndex)
	case *pb.Command_DropIndex:
		err = t.dropIndex(c.DropIndex)
	case *pb.Command_ChangeConsumer:
		result.Revision, err = t.changeConsumer(c.ChangeConsumer)
	case *pb.Command_ChangeAction:
		result.Revision, err = t.changeAction(c.ChangeAction)
	case *pb.Command_ActionProgress:
		err = t.advanceAction(c.ActionProgress)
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
	case *pb.Command_SetMember:
		t.members = append(t.members, c.SetMember)
	case *pb.Command_RaiseFormat:
		err = t.raiseFormat(c.RaiseFormat)
	case *pb.Command_Pin:
		t.pinned = true
	case *pb.Command_Tick, *pb.Command_AuditNote:
	default:
		err = errEmptyCommand
	}
	if err = t.takeRefusal(err); err == nil {
		err = t.updateUsage()
	}
	if err == nil && t.hasFormat(2) {
		t.audit(kinds.OfCommand(command).Audit(command, result))
		switch command.Kind.(type) {
		case *pb.Command_SetCollection, *pb.Command_ChangePolicy, *pb.Command_CreateIndex, *pb.Command_DropIndex, *pb.Command_ChangeAction, *pb.Command_Erase:
			t.meta.AdminChanges++
		}
	}
	if err == nil || errcode.Is(err, errcode.Internal) {
		return result, err
	}
	t.rollback(before)
	return reply.Refused(err), t.repeatUnsets(t.unsets)
}

// audit notes what the current command has done, for commit to add to the audit log.
func (t *Txn) audit(changes []auditlog.Change) {
	for _, change := range changes {
		e := change.Entry
		if e.Revision, e.Time = t.meta.Revision, t.meta.Clock; !e.BySystem {
			e.Actor = t.actor()
		}
	}
	t.audited = append(t.audited, changes...)
}

// errEmptyCommand is the error for a command or an operation that has no kind. A kind that this release does not
// know is refused earlier, by decodeEntry.
var errEmptyCommand = errors.New("it holds a command that names nothing to do")

func invalid(format string, args ...any) error { return errcode.New(errcode.Invalid, format, args...) }

// raiseFormat raises the cluster's format, and converts what the new format stores differently. It never lowers
// the format, so the command can be repeated.
func (t *Txn) raiseFormat(raise *pb.RaiseFormat) error {
	from := t.meta.Format
	if t.meta.Format = max(from, raise.To); from >= 2 || !t.hasFormat(2) {
		return nil
	}
	t.replies.NoteFormat2()
	t.InheritsHolds = true
	return t.queueExistingHolds()
}

// Format returns the cluster's format, as the entry has left it.
func (t *Txn) Format() uint32 { return t.meta.Format }

// hasFormat reports whether the cluster has reached a format.
func (t *Txn) hasFormat(format uint32) bool { return t.meta.Format >= format }

// mayReleaseData reports whether a command may carry a user's data, or remove some from the state. Even a command that is
// refused leaves its data in the log.
func mayReleaseData(command *pb.Command) bool {
	kind := kinds.OfCommand(command)
	return !kind.ChangesNothing && !kind.OnlyAudits && command.GetRaiseFormat() == nil && command.GetSetMember() == nil &&
		command.GetActionProgress() == nil
}

var errChainBroken = errcode.New(errcode.Conflict, "the write was planned to follow another, which has not been applied with it")

// executeChain executes a command, and then the writes of its chain, each as a command of its own. Once one is refused
// or is a retry, or the entry has reached MaxEntryWork, the rest are refused as conflicts.
//
// The refused writes still go through executeOnce. So a retry gets its stored reply, and a refusal is stored under
// a request id, which keeps a delayed copy of the chain from applying a write that has since been planned again.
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
