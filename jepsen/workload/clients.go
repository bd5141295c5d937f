// Package workload holds the concurrent clients of the chaos suite, each beside
// the checker that judges its history. A checker is a pure function of that
// history, so that it can be tested on histories that are known to be wrong.
package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testaws"
	"github.com/lapse/lapse/testkit/testcluster"
)

// lostAnswers is the share of answers that never reach their client, which then has to retry.
const lostAnswers = 0.02

// Route is a client, and so one way to reach the cluster.
type Route struct {
	Name string
	DB   *client.DB
}

// Clients is the routes of a run, and the history that they make.
type Clients struct {
	// Any follows the leader. Each of Pinned knows one member, and stays with it even when that is deposed or cut off.
	Any       Route
	Pinned    []Route
	Timeline  *history.Timeline
	History   history.Recorder
	endpoints testcluster.Endpoints
	serial    atomic.Int64
	sdk       *testaws.Clients
	driver    driver
}

// Connect dials every route of the Go client. The members have to be up.
func Connect(ctx context.Context, endpoints testcluster.Endpoints, timeline *history.Timeline) (*Clients, error) {
	lossy := append(endpoints.Options(), client.GRPCOptions(grpc.WithUnaryInterceptor(loseAnswers)))
	db, err := client.Dial(ctx, endpoints.GRPC, lossy...)
	if err != nil {
		return nil, err
	}
	c := &Clients{Any: Route{"any", db}, Timeline: timeline, endpoints: endpoints}
	for i, address := range endpoints.GRPC {
		if db, err = client.Dial(ctx, []string{address}, lossy...); err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.Pinned = append(c.Pinned, Route{endpoints.Names[i], db})
	}
	return c, nil
}

// connectDoors adds a route through the members' DynamoDB doors, and one through their MongoDB doors.
func (c *Clients) connectDoors() error {
	c.connectDynamoDB()
	return c.connectMongoDB()
}

func losesAnswer() bool { return rand.Float64() < lostAnswers }

func loseAnswers(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, conn, options...)
	if !strings.HasSuffix(method, "/Ping") && losesAnswer() {
		return status.Error(codes.Unavailable, "the test has lost the answer")
	}
	return err
}

// Close closes every route.
func (c *Clients) Close() (err error) {
	if c.sdk != nil {
		c.sdk.Close()
	}
	err = c.driver.close()
	for _, route := range append([]Route{c.Any}, c.Pinned...) {
		err = errors.Join(err, route.DB.Close())
	}
	return err
}

// route returns route number i, modulo the number of routes. The pinned routes come first, and Any is last.
func (c *Clients) route(i int) Route {
	if i %= len(c.Pinned) + 1; i < len(c.Pinned) {
		return c.Pinned[i]
	}
	return c.Any
}

// unique returns a number above 0 that it has not returned before.
func (c *Clients) unique() int64 { return c.serial.Add(1) }

// body is the document that perform writes. The checkers compare only this field of a record.
type body struct {
	Value int64 `json:"value"`
}

// do performs and records one operation. It takes no context, so that the end of a run does not cancel the operation.
func (c *Clients) do(via Route, timeout time.Duration, req history.Request) history.Op {
	return c.record(history.Op{Request: req, Via: via.Name}, timeout, func(ctx context.Context) (client.Record, error) { return perform(ctx, via.DB, req) })
}

// record makes a call of the Go client, fills in op's times and outcome, and adds it to the history.
func (c *Clients) record(op history.Op, timeout time.Duration, call func(context.Context) (client.Record, error)) history.Op {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	op.Call = time.Now()
	record, err := call(ctx)
	op.Return = time.Now()
	var read body
	if err == nil && record.HasBody() {
		err = record.Decode(&read)
	}
	if op.Outcome = outcomeOf(err, op.Kind); op.Outcome == history.Unexpected || op.Outcome == history.Unknown {
		op.Error = err.Error()
	}
	op.Answer = history.Answer{
		Value: read.Value, Revision: record.Revision, CreatedRevision: record.CreatedRevision,
		Deadline: millis(record.ExpiresAt), UpdatedAt: millis(record.UpdatedAt), AsOf: millis(record.AsOf),
	}
	c.History.Add(op)
	return op
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func outcomeOf(err error, kind history.Kind) history.Outcome {
	switch {
	case err == nil:
		return history.OK
	case errors.Is(err, client.ErrNotFound):
		return history.NotFound
	case errors.Is(err, client.ErrConditionFailed):
		return history.Refused
	case errors.Is(err, client.ErrUnavailable), errors.Is(err, client.ErrOutcomeUnknown) && kind.Reads():
		return history.NotApplied
	case errors.Is(err, client.ErrOutcomeUnknown):
		return history.Unknown
	// Each change of a rule restarts the rebuild, so on a slow cluster the workload can reach the limit on pending versions.
	case kind == history.SetRule && strings.Contains(err.Error(), "times during one rebuild"):
		return history.NotApplied
	case refusedForClock(err):
		return history.ClockAhead
	}
	return history.Unexpected
}

// refusedForClock goes by the message, since each door gives this refusal the code of any invalid request.
func refusedForClock(err error) bool {
	return err != nil && strings.Contains(err.Error(), "its deadline has passed by the cluster's clock")
}

// randomMillis returns a whole number of milliseconds from low to high.
func randomMillis(rng *rand.Rand, low, high int) time.Duration {
	return time.Duration(low+rng.IntN(high-low+1)) * time.Millisecond
}

// Through returns the client that is pinned to a member.
func (c *Clients) Through(member string) *client.DB {
	return c.Pinned[slices.Index(c.endpoints.Names, member)].DB
}
