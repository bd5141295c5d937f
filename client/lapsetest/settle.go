package lapsetest

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// settleTimeout bounds the waits for the node, which normally take milliseconds.
const settleTimeout = time.Minute

// settle waits until the node serves, and the sweeper has removed all that it is allowed to.
func (n *Node) settle() error {
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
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
			return fmt.Errorf("the node has not settled in %v", settleTimeout)
		}
	}
}
