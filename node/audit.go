package node

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/proposer"
)

// A command's entry in the audit log is written by the state machine. A backup, a change of the members and the
// acceptance of a clock's step are not commands, so each is recorded by a pb.AuditNote. The note is logged once every
// check has passed, and before the action is taken. So no action goes unrecorded, but the audit log may list one that
// then failed. At format 1 there is no audit log, and nothing is recorded.

// newRequester describes the caller to the leader, for all the attempts at one request.
func newRequester(ctx context.Context) *pb.Requester {
	return &pb.Requester{Token: storedToken(ctx), NoteId: rand.Uint64()}
}

// RecordBackup adds the caller's backup of a view to the audit log. If it fails, nothing of the view may be sent.
func (n *Node) RecordBackup(ctx context.Context, view *state.View) error {
	if view.Format() < 2 {
		return nil
	}
	by := newRequester(ctx)
	note := &pb.AuditNote{Id: by.NoteId, Action: auditlog.Backup, Detail: fmt.Sprintf("of revision %d, from %s", view.Revision(), n.name)}
	_, err := n.propose(ctx, &pb.Command{Token: by.Token, Kind: &pb.Command_AuditNote{AuditNote: note}})
	if errcode.Is(err, errcode.OutcomeUnknown) {
		return errcode.New(errcode.Unavailable, "the backup could not be recorded in the audit log, so none of it was sent; try again")
	}
	return err
}

// recordInAuditLog adds an action that the leader is about to take to the audit log. by is nil if no client has asked
// for the action. Like storeMemberRecord, it waits for the outcome whatever the caller's context says.
func (t *term) recordInAuditLog(by *pb.Requester, action, name, detail string) error {
	if t.Wait(t.ctx, t.opened) != nil { // Until then, the state may lack the entry that raised the format.
		return errNotLeading
	}
	if t.node.machine.Format() < 2 {
		return nil
	}
	note := &pb.AuditNote{Id: by.GetNoteId(), Action: action, Name: name, Detail: detail, BySystem: by == nil}
	result, err := t.proposer.Submit(t.ctx, &pb.Command{Token: by.GetToken(), Kind: &pb.Command_AuditNote{AuditNote: note}}, proposer.Urgent)
	if err != nil {
		return errNotLeading
	}
	return errcode.Decode(result.Failure)
}
