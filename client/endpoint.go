package client

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// endpoint is one of the addresses given to Dial.
type endpoint struct {
	address string
	conn    *grpc.ClientConn
	service lapsev1.LapseServiceClient
	// member is the name of whoever last answered there.
	member atomic.Pointer[string]
	// suspect is set from a failure until the next answer.
	suspect atomic.Bool
	// waiting counts the calls in progress, and answers those that have ended.
	waiting, answers atomic.Int64
	gets, writes     bundler

	mu sync.Mutex
	// spell ends when the calls in progress are abandoned, or with parent.
	parent, spell context.Context
	endSpell      context.CancelFunc
}

func connect(ctx context.Context, address string, options []grpc.DialOption) (*endpoint, error) {
	if err := checkAddress(address); err != nil {
		return nil, err
	}
	// Passed through, a name is looked up at each connect, and so follows a container.
	conn, err := grpc.NewClient("passthrough:///"+address, slices.Concat([]grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 3 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithStaticStreamWindowSize(1 << 20), grpc.WithStaticConnWindowSize(8 << 20),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.MaxCallSendMsgSize(limit.Message)),
	}, options)...)
	if err != nil {
		return nil, invalid("%s: %v", address, err)
	}
	e := &endpoint{address: address, conn: conn, service: lapsev1.NewLapseServiceClient(conn), parent: ctx}
	e.member.Store(new(""))
	e.spell, e.endSpell = context.WithCancel(ctx)
	return e, nil
}

func (e *endpoint) currentSpell() context.Context {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.spell
}

// attach returns a context for one call, which abandon ends.
func (e *endpoint) attach(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(e.currentSpell(), cancel)
	return ctx, func() {
		detach()
		cancel()
	}
}

// abandon ends the calls in progress, so that they are tried elsewhere.
func (e *endpoint) abandon() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endSpell()
	e.spell, e.endSpell = context.WithCancel(e.parent)
}

func (e *endpoint) answeredAs(member string) {
	if *e.member.Load() != member {
		e.member.Store(&member)
	}
	if e.suspect.Load() {
		e.suspect.Store(false)
	}
}
