package workload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testcluster"
)

// WriteAsNewcomer writes to one member through each door, with new clients, which would not notice if that member had
// founded a second cluster. Each client goes on until a write is acknowledged, or ctx ends. WriteAsNewcomer returns an
// error if the original cluster lacks an acknowledged write.
func (c *Clients) WriteAsNewcomer(ctx context.Context, member testcluster.Endpoints) (err error) {
	fresh := &Clients{Timeline: c.Timeline, endpoints: member}
	defer func() {
		fresh.sdk.Close()
		err = errors.Join(err, fresh.driver.close())
	}()
	if err := fresh.connectDoors(); err != nil {
		return err
	}
	// A second cluster would have no DynamoDB table. The write would then fail with an error that checkAnswers reports
	// as unexpected.
	doors := map[string]func(time.Duration, history.Request) history.Op{
		itemTable: fresh.doItem, documentCollection: fresh.doDocument,
		deadlineCollection: fresh.dialAndDo,
	}
	var writers errgroup.Group
	for collection, do := range doors {
		writers.Go(func() error { return c.writeUntilAcknowledged(ctx, collection, do) })
	}
	return writers.Wait()
}

// dialAndDo performs and records one operation through a new Go client, since a client stays with the first
// cluster that it meets.
func (c *Clients) dialAndDo(timeout time.Duration, req history.Request) history.Op {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	const via = "new"
	call := time.Now()
	db, err := client.Dial(ctx, c.endpoints.GRPC, c.endpoints.Options()...)
	if err != nil {
		return history.Op{Request: req, Via: via, Call: call, Return: time.Now(), Outcome: history.NotApplied}
	}
	defer func() { _ = db.Close() }() // The operation has ended.
	return c.do(Route{via, db}, timeout, req)
}

// writeUntilAcknowledged writes new records with do until one is acknowledged, and then reads that record from the
// original cluster. It adds the writes and the read to the history.
func (c *Clients) writeUntilAcknowledged(ctx context.Context, collection string, do func(time.Duration, history.Request) history.Op) error {
	for wait.For(ctx, 50*time.Millisecond) {
		req := c.newPut(collection, 0)
		if collection == deadlineCollection {
			req.TTL = time.Hour
		} else {
			req.At = c.Timeline.Now() + time.Hour.Milliseconds()
		}
		written := do(shortTimeout, req)
		if c.History.Add(written); written.Outcome != history.OK {
			continue
		}
		if c.do(c.Any, longTimeout, request(history.Get, written.Request)).Outcome == history.NotFound {
			return fmt.Errorf("the cluster lacks an acknowledged write: %v", written)
		}
		break
	}
	return nil
}
