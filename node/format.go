package node

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// The cluster's format is replicated state. This file decides when it rises, and
// keeps out of the cluster what does not fit it:
//
//   - The leader raises it once every member, replicas too, has answered that it
//     supports a higher one, and none runs with --keep-format.
//   - A command is checked against it on the member that receives it, because a
//     leader of an older release would log fields that it does not know. It is
//     checked again on the leader, because an entry that does not fit would stop
//     every member.
//   - A node whose release lacks it is not admitted.

const (
	// formatCheckEvery is how often a leader asks the members, while a higher format exists.
	formatCheckEvery = time.Second
	// foundersTimeout is how long a new cluster waits for a founder that does not answer,
	// before it serves at the first format.
	foundersTimeout = 5 * time.Second
)

// Format is the cluster's format, as far as this member knows. After a crash
// the state can be behind the data directory's record of it.
func (n *Node) Format() uint32 { return n.cluster.Self().Format }

func (n *Node) release() *pb.Release {
	return &pb.Release{Version: n.config.Version, MaxFormat: pb.MaxFormat}
}

// recordFormat is called before this member stores a state of a higher format.
func (n *Node) recordFormat(format uint32) error {
	if format <= n.Format() {
		return nil // The entry is being applied again, after a crash.
	}
	if err := n.cluster.RaiseFormat(format, n.config.Version); err != nil {
		return fmt.Errorf("cannot record format %d in the data directory: %w", format, err)
	}
	n.log.Info("the cluster's format has been raised", "format", format)
	return nil
}

// checkJoiner refuses a node whose release is too old for the cluster. That node then stops with the error.
func (n *Node) checkJoiner(req *pb.JoinRequest) error {
	self, release := n.cluster.Self(), pb.ReleaseOrFirst(req.Release)
	if release.MaxFormat >= self.Format {
		return nil
	}
	return errcode.New(errcode.Invalid, "the cluster has format %d, and %s runs lapse %s, which supports up to format %d; run lapse %s or later",
		self.Format, req.Name, release.Version, release.MaxFormat, self.Version)
}

// checkCommandFormat refuses a command that uses anything which the cluster's format does not have.
func (n *Node) checkCommandFormat(command *pb.Command) error {
	format := n.machine.Format()
	switch found := pb.FindUnsupported(command, max(format, pb.FirstFormat)); {
	case found == nil:
		return nil
	case found.Format == 0:
		return errcode.New(errcode.Invalid, "the request holds %s, which %s does not know; it runs lapse %s", found.Name, n.name, n.config.Version)
	default:
		return errcode.New(errcode.Invalid, "the request needs format %d, and the cluster has format %d; "+
			"upgrade every member, and run none with --keep-format; see: lapse status", found.Format, format)
	}
}

// checkCommandFormat is the leader's check. Until the term has opened, the state may
// lack the entry that raised the format, so a refusal is not final.
func (t *term) checkCommandFormat(command *pb.Command) error {
	select {
	case <-t.opened:
		return t.node.checkCommandFormat(command)
	default:
		if t.node.checkCommandFormat(command) != nil {
			return errNotLeading
		}
		return nil
	}
}

// awaitFormatFor is checkCommandFormat for a member that may not yet have applied the entry that raised the format.
func (n *Node) awaitFormatFor(ctx context.Context, command *pb.Command) error {
	if n.machine.Format() == pb.MaxFormat || n.checkCommandFormat(command) == nil {
		return nil
	}
	if err := n.catchUp(ctx); err != nil {
		return err
	}
	return n.checkCommandFormat(command)
}

// raiseFormatBeforeServing gives a new, restored or lone cluster its format
// before any member is ready. Any other cluster has clients that are waiting for
// this leader, so it does not wait for the members to answer.
func (t *term) raiseFormatBeforeServing() {
	view, err := t.node.machine.View()
	if err != nil {
		return
	}
	isNew := view.Revision() == 0
	if view.Release(); !isNew && len(t.Raft.Members()) > 1 {
		return
	}
	for giveUp := time.Now().Add(foundersTimeout); !t.raiseFormat() && time.Now().Before(giveUp); {
		if !wait.For(t.ctx, retryPause) {
			return
		}
	}
}

// retryRaisingFormat runs until the cluster has this release's highest format, or the term ends.
func (t *term) retryRaisingFormat() {
	for t.node.machine.Format() < pb.MaxFormat && !t.node.config.KeepFormat {
		if t.raiseFormat(); !wait.For(t.ctx, formatCheckEvery) {
			return
		}
	}
}

// raiseFormat raises the format as far as every member allows. It returns false
// if it could not tell how far that is, or could not log the change.
func (t *term) raiseFormat() (decided bool) {
	current, target, allAnswered := t.node.machine.Format(), uint32(pb.MaxFormat), true
	if current == target {
		return true
	}
	asked := t.Raft.Members()
	for probed := range t.node.probeAll(t.ctx, asked, probeTimeout) {
		if probed.response == nil {
			allAnswered = false
		} else if target = min(target, pb.ReleaseOrFirst(probed.response.Release).MaxFormat); probed.response.KeepFormat || target <= current {
			return true
		}
	}
	if !allAnswered {
		return false
	}
	// The lock is not held while the members are asked, since one that is down would delay its own removal.
	// The wait for it is short, since a member may have been restarted with another release meanwhile.
	fresh, cancel := context.WithTimeout(t.ctx, retryPause)
	defer cancel()
	unlock, err := t.lockMembers(fresh)
	if err != nil {
		return false
	}
	defer unlock()
	return slices.Equal(asked, t.Raft.Members()) &&
		t.do(t.ctx, &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: target}}}) == nil
}

// formatWarning says why a cluster is below this release's highest format, if it is.
func formatWarning(format uint32, members []probeResult) string {
	var reasons []string
	for _, probed := range members {
		switch release := pb.ReleaseOrFirst(probed.response.GetRelease()); {
		case probed.response == nil:
			reasons = append(reasons, probed.Name+" does not answer")
		case release.MaxFormat <= format:
			reasons = append(reasons, probed.Name+" runs "+release.Version)
		case probed.response.KeepFormat:
			reasons = append(reasons, probed.Name+" runs with --keep-format")
		}
	}
	if format >= pb.MaxFormat || len(reasons) == 0 {
		return ""
	}
	return fmt.Sprintf("the cluster stays at format %d, without the features of format %d, because %s", format, pb.MaxFormat, strings.Join(reasons, ", "))
}
