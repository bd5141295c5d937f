package lapsetest

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// patience bounds the waits for the node, which take milliseconds.
const patience = time.Minute

// settle waits until the node serves and the sweeper has done what it may.
func (n *Node) settle() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		ready := n.server.Node.Ready()
		status, err := n.server.Node.Status(ctx)
		if err = errors.Join(err, n.server.Node.Err()); err != nil || ready && !status.Sweeping {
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
