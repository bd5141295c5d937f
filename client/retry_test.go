package client_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/client/lapsetest"
	"github.com/lapse/lapse/rpc/lapsev1"
)

var errLost = status.Error(codes.Unavailable, "the answer was lost")

// around puts a function in the way of every call but Ping, and counts them from 1.
func around(intercept func(attempt int32, send func() error) error) grpc.DialOption {
	var attempts atomic.Int32
	return grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, reply any,
		conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		send := func() error { return invoke(ctx, method, req, reply, conn, options...) }
		if strings.HasSuffix(method, "/Ping") {
			return send()
		}
		return intercept(attempts.Add(1), send)
	})
}

// redirect connects to wherever address points at the time.
func redirect(address *atomic.Pointer[string]) grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", *address.Load())
	})
}

func refused(code codes.Code, reason lapsev1.Reason) error {
	return must(status.New(code, "refused").WithDetails(&lapsev1.ErrorDetail{Reason: reason})).Err()
}

// The first answer of all is lost too, so this passes only if Dial has learnt the cluster's time.
func TestWriteWhoseAnswerIsLostTakesEffectOnce(t *testing.T) {
	t.Parallel()
	for name, loss := range map[string]error{
		"connection": errLost,
		"proxy":      status.Error(codes.ResourceExhausted, "slow down"),
		"leader":     refused(codes.Unknown, lapsev1.Reason_REASON_OUTCOME_UNKNOWN),
	} {
		t.Run(name, func(t *testing.T) {
			ctx, n, _ := start(t)
			db := dial(t, n.Address(), around(func(attempt int32, send func() error) error {
				if err := send(); attempt%3 == 0 {
					return err
				}
				return loss
			}))
			c := db.Collection("c")
			sum, _, err := c.Increment(ctx, "counter", "n", 1)
			equal(t, []any{sum, err}, []any{int64(1), nil})
			equal(t, must(c.Put(ctx, "code", "481516", client.IfAbsent())).Revision, 2)
			equal(t, string(must(c.Take(ctx, "code", nil)).Bytes()), "481516")
			is(t, errOf(c.Take(ctx, "code", nil)), client.ErrNotFound)
			equal(t, must(c.Add(ctx, "v")).Revision, 4)
			must(db.Batch().Increment("c", "counter", "n", 1).Commit(ctx))
			equal(t, body(ctx, c, "counter"), `{"n":2}`)
			equal(t, must(c.Drop(ctx)), 6)
			equal(t, must(db.Status(ctx)).Revision, 6)
		})
	}
}

func TestGivingUpSaysWhetherAWriteMayHaveApplied(t *testing.T) {
	parent, n, direct := start(t)
	unavailable := refused(codes.Unavailable, lapsev1.Reason_REASON_UNAVAILABLE)
	overloaded := refused(codes.ResourceExhausted, lapsev1.Reason_REASON_OVERLOADED)
	for name, test := range map[string]struct {
		// The first attempt may be sent and get first for an answer. The others are not, and get later.
		sent         bool
		first, later error
		want         error
	}{
		"never connected":    {false, errLost, errLost, client.ErrUnavailable},
		"refused":            {false, unavailable, overloaded, client.ErrUnavailable},
		"lost":               {true, errLost, errLost, client.ErrOutcomeUnknown},
		"lost, then refused": {true, errLost, unavailable, client.ErrOutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(parent)
			defer cancel()
			db := dial(t, n.Address(), around(func(attempt int32, send func() error) error {
				if attempt == 3 {
					cancel()
				}
				if attempt > 1 {
					return test.later
				}
				if test.sent {
					check(send())
				}
				return test.first
			}))
			is(t, errOf(db.Collection("c").Put(ctx, name, "v")), test.want, context.Canceled)
			equal(t, errOf(direct.Get(parent, name, nil)) == nil, test.sent)
		})
	}
}

func TestRetryThatOutlivesItsIDIsNotAppliedAgain(t *testing.T) {
	ctx, n, direct := start(t)
	db := dial(t, n.Address(), around(func(attempt int32, send func() error) error {
		if err := send(); attempt > 1 {
			return err
		}
		n.Advance(time.Hour)
		must(direct.Put(ctx, "evicts the answer", "v"))
		return errLost
	}))
	is(t, sumErr(db.Collection("c").Increment(ctx, "a", "n", 1)), client.ErrOutcomeUnknown)
	equal(t, body(ctx, direct, "a"), `{"n":1}`)
}

func TestRetryWhoseBodyHasChangedEndsAtOnceAsUnknown(t *testing.T) {
	ctx, n, direct := start(t)
	// These replies use up the room for copies, which is 32 MiB.
	document := map[string]string{"text": strings.Repeat("x", 3<<20)}
	for _, key := range strings.Split("abcdefghijk", "") {
		must(direct.Put(ctx, key, document))
		check(sumErr(direct.Increment(ctx, key, "n", 1)))
	}
	var attempts atomic.Int32
	db := dial(t, n.Address(), around(func(attempt int32, send func() error) error {
		attempts.Store(attempt)
		if err := send(); attempt > 1 {
			return err
		}
		check(sumErr(direct.Increment(ctx, "a", "n", 10)))
		return errLost
	}))
	is(t, sumErr(db.Collection("c").Increment(ctx, "a", "n", 100)), client.ErrOutcomeUnknown)
	sum, _, err := direct.Increment(ctx, "a", "n", 1000)
	equal(t, []any{attempts.Load(), sum, err}, []any{int32(2), int64(1111), nil})
}

func TestFullCollectionAfterALostAnswerLeavesTheOutcomeUnknown(t *testing.T) {
	ctx, n, _ := start(t)
	full := must(status.New(codes.ResourceExhausted, "full").WithDetails(&lapsev1.ErrorDetail{Reason: lapsev1.Reason_REASON_NO_SPACE, CollectionFull: true}))
	db := dial(t, n.Address(), around(func(attempt int32, send func() error) error {
		if attempt > 1 {
			return full.Err()
		}
		check(send())
		return errLost
	}))
	is(t, errOf(db.Collection("c").Put(ctx, "a", "v")), client.ErrOutcomeUnknown)
}

func TestCloseDuringAWriteLeavesItsOutcomeUnknown(t *testing.T) {
	ctx, n, _ := start(t)
	var db *client.DB
	db = dial(t, n.Address(), around(func(_ int32, send func() error) error {
		check(send())
		check(db.Close())
		return errLost
	}))
	is(t, errOf(db.Collection("c").Put(ctx, "a", "v")), client.ErrOutcomeUnknown, client.ErrClosed)
}

func TestReadIsNeverOfUnknownOutcome(t *testing.T) {
	ctx, n, _ := start(t)
	db := must(client.Dial(ctx, []string{n.Address()}, client.Timeout(50*time.Millisecond),
		client.GRPCOptions(around(func(_ int32, send func() error) error {
			_ = send()
			return errLost
		}))))
	defer func() { is(t, db.Close(), nil) }()
	is(t, errOf(db.Collection("c").Count(t.Context())), client.ErrUnavailable, context.DeadlineExceeded)
}

func TestClientWhoseClockIsFarFromTheClusters(t *testing.T) {
	t.Parallel()
	for _, year := range []int{1990, 2500} {
		n := lapsetest.New(t, lapsetest.StartingAt(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)))
		for range 2 {
			sum, record, err := n.DB.Collection("c").Increment(t.Context(), "a", "n", 1, client.TTL(time.Hour))
			left, _ := record.TTL()
			equal(t, []any{sum, left, record.ExpiresAt, err}, []any{int64(1), time.Hour, n.Now().Add(time.Hour), nil})
			n.Advance(24 * time.Hour)
		}
	}
}
