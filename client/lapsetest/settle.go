package lapsetest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/pb"
	"github.com/lapse/lapse/node"
)

// patience bounds the waits for the node, which take milliseconds.
const patience = time.Minute

// settle waits until the node serves and the sweeper has done what it may.
func (n *Node) settle() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		var collections []fsm.Summary
		var err error
		ready := n.server.Node.Ready()
		if ready {
			_, err = n.server.Node.Read(ctx, node.Stale, func(r *fsm.Reader) (err error) {
				collections, err = r.Collections(ctx)
				return err
			})
		}
		if err = errors.Join(err, n.server.Node.Err()); err != nil || ready && swept(collections) {
			return err
		}
		select {
		case <-time.After(time.Millisecond):
		case <-n.server.Node.Stopping():
			return errors.Join(errors.New("the node has stopped"), n.server.Node.Err())
		case <-ctx.Done():
			return fmt.Errorf("the node has not settled in %v", patience)
		}
	}
}

// swept reports whether the only backlog is one that a pause or a sweep rate
// may hold back. Children are removed after their parents, so they wait too.
func swept(collections []fsm.Summary) bool {
	byID, heldBack := map[uint64]*pb.Collection{}, map[uint64]bool{}
	for _, c := range collections {
		byID[c.Settings.Id] = c.Settings
	}
	var holdBack func(id uint64)
	holdBack = func(id uint64) {
		if !heldBack[id] {
			heldBack[id] = true
			for _, child := range byID[id].GetChildCollections() {
				holdBack(child)
			}
		}
	}
	for id, c := range byID {
		if c.Paused || c.SweepRate > 0 {
			holdBack(id)
		}
	}
	for _, c := range collections {
		if c.Settings.Rebuilding || c.Backlog > 0 && !heldBack[c.Settings.Id] {
			return false
		}
	}
	return true
}
