package client

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// Most of the cost of a get or a small write is its gRPC call. So calls that goroutines make at the same moment
// are sent in one Bundle call. No call waits for a timer or for another's answer: the first call of a bundle
// only yields the processor, so that goroutines that are ready to run can join it.

// Bundling says whether gets, and small writes, that are made at the same moment may share a gRPC call. By default
// they do, unless there are [GRPCOptions], whose interceptors would see only the shared call. A call whose context
// has gRPC metadata is never bundled.
func Bundling(on bool) DialOption { return func(c *dialConfig) { c.bundling = &on } }

const maxBundledBytes = limit.BundleBytes / limit.BundleCalls

// errLeftOut means that a call in a bundle was served, but its answer did not fit in the bundle's reply.
var errLeftOut = errors.New("the answer was left out of a bundle")

// bundler collects the calls of one kind to one endpoint. Gets and writes have separate bundlers, so that gets do
// not wait for writes.
type bundler struct {
	mu   sync.Mutex
	open *bundle
}

type bundle struct {
	request lapsev1.BundleRequest
	calls   int
	// waiting counts the callers that still wait for the bundle. The last one to leave calls cancel.
	waiting atomic.Int32
	ctx     context.Context
	cancel  context.CancelFunc

	// The rest is set once done is closed.
	done     chan struct{}
	response *lapsev1.BundleResponse
	reached  peer.Peer
	err      error
}

// call is a request as a bundle carries it.
type call struct {
	get   *lapsev1.GetRequest
	write *lapsev1.Operation
}

// join adds a call to the open bundle, or opens one, and returns the bundle and the call's position in it. The caller
// that opened the bundle yields the processor once, and then sends the bundle. If no other call has joined by then,
// join sends nothing and returns nil.
func (b *bundler) join(db *DB, e *endpoint, c call) (_ *bundle, position int) {
	b.mu.Lock()
	if b.open == nil || b.open.calls == limit.BundleCalls {
		b.open = &bundle{done: make(chan struct{})}
	}
	joined := b.open
	if position = joined.calls; c.get != nil {
		joined.request.Gets = append(joined.request.Gets, c.get)
	} else {
		joined.request.Writes = append(joined.request.Writes, c.write)
	}
	// A bundle is sent only if it has a second call, so that call makes the bundle's context.
	if joined.calls++; position == 1 {
		joined.ctx, joined.cancel = context.WithCancel(e.currentCalls())
	}
	joined.waiting.Add(1)
	b.mu.Unlock()
	if position > 0 {
		return joined, position
	}

	runtime.Gosched()
	b.mu.Lock()
	if b.open == joined {
		b.open = nil
	}
	b.mu.Unlock()
	if joined.calls == 1 {
		return nil, 0
	}
	// The goroutine ends when the last caller gives up, or when the DB is closed.
	go func() {
		defer close(joined.done)
		joined.response, joined.err = e.service.Bundle(db.withClusterID(joined.ctx), &joined.request, grpc.Peer(&joined.reached))
	}()
	return joined, 0
}

// tryBundled makes one attempt at a call as part of a bundle. If it returns neither an answer nor an error, the
// call has to be made by itself.
func tryBundled(ctx context.Context, db *DB, e *endpoint, req proto.Message) (resp response, sent bool, err error) {
	// e.waiting includes this call, so below 2 there is no other call to share a bundle with. Bundle only on a live
	// connection, because otherwise a call that times out could not tell that it was never sent.
	if !db.bundling || e.waiting.Load() < 2 || e.failing.Load() || e.conn.GetState() != connectivity.Ready {
		return nil, false, nil
	}
	c, wrap := asCall(req)
	if _, own := metadata.FromOutgoingContext(ctx); wrap == nil || own || c.write != nil && proto.Size(req) > maxBundledBytes {
		return nil, false, nil
	}
	kind := &e.gets
	if c.write != nil {
		// A caller that gives up may use its value again before the bundle has gone.
		kind, c.write = &e.writes, proto.CloneOf(c.write)
	}
	b, position := kind.join(db, e, c)
	if b == nil {
		return nil, false, nil
	}
	defer func() {
		if b.waiting.Add(-1) == 0 {
			b.cancel()
		}
	}()
	select {
	case <-ctx.Done():
		return nil, true, status.FromContextError(ctx.Err()).Err()
	case <-b.done:
	}
	// An error counts as an answer from the member too, unless this client has cancelled the bundle.
	if sent = b.reached.Addr != nil; sent && (b.err == nil || b.ctx.Err() == nil) {
		db.answered(e)
	}
	if b.err != nil {
		return nil, sent, b.err
	}
	answers, shared := b.response.Gets, b.response.Header
	if c.get == nil {
		answers = b.response.Writes
	}
	if len(answers) != b.calls {
		return nil, true, status.Errorf(codes.Internal, "%d calls have %d answers", b.calls, len(answers))
	}
	switch answer := answers[position]; kind := answer.Kind.(type) {
	case *lapsev1.Answer_Record:
		return wrap(&lapsev1.Header{Member: shared.GetMember(), Leader: shared.GetLeader(), ClusterId: shared.GetClusterId(), Now: answer.Now}, kind.Record), true, nil
	case *lapsev1.Answer_Failure:
		return nil, true, statusOf(kind.Failure)
	}
	return nil, true, errLeftOut
}

// statusOf converts the failure of one call in a bundle to the gRPC error that the call alone would have had.
func statusOf(failure *lapsev1.Failure) error {
	// Canceled is the lowest code after OK. With the code OK, s.Err would return nil.
	s := status.New(max(codes.Code(failure.Code), codes.Canceled), failure.Message)
	if failure.Detail != nil {
		if detailed, err := s.WithDetails(failure.Detail); err == nil {
			s = detailed
		}
	}
	return s.Err()
}

// asCall converts a request for a bundle. wrap builds the request's own type of response, and is nil if the
// request cannot be bundled.
func asCall(req proto.Message) (c call, wrap func(*lapsev1.Header, *lapsev1.Record) response) {
	type header = *lapsev1.Header
	type record = *lapsev1.Record
	switch req := req.(type) {
	case *lapsev1.GetRequest:
		if c.get = req; !req.Stale && len(req.Key)+len(req.Collection) <= maxBundledBytes {
			wrap = func(h header, r record) response { return &lapsev1.GetResponse{Header: h, Record: r} }
		}
	case *lapsev1.PutRequest:
		c.write = &lapsev1.Operation{Kind: &lapsev1.Operation_Put{Put: req}}
		wrap = func(h header, r record) response { return &lapsev1.PutResponse{Header: h, Record: r} }
	case *lapsev1.AddRequest:
		c.write = &lapsev1.Operation{Kind: &lapsev1.Operation_Add{Add: req}}
		wrap = func(h header, r record) response { return &lapsev1.AddResponse{Header: h, Record: r} }
	case *lapsev1.TouchRequest:
		c.write = &lapsev1.Operation{Kind: &lapsev1.Operation_Touch{Touch: req}}
		wrap = func(h header, r record) response { return &lapsev1.TouchResponse{Header: h, Record: r} }
	case *lapsev1.PatchRequest:
		c.write = &lapsev1.Operation{Kind: &lapsev1.Operation_Patch{Patch: req}}
		wrap = func(h header, r record) response { return &lapsev1.PatchResponse{Header: h, Record: r} }
	case *lapsev1.IncrementRequest:
		c.write = &lapsev1.Operation{Kind: &lapsev1.Operation_Increment{Increment: req}}
		wrap = func(h header, r record) response { return &lapsev1.IncrementResponse{Header: h, Record: r} }
	case *lapsev1.TakeRequest:
		c.write = &lapsev1.Operation{Kind: &lapsev1.Operation_Take{Take: req}}
		wrap = func(h header, r record) response { return &lapsev1.TakeResponse{Header: h, Record: r} }
	case *lapsev1.DeleteRequest:
		c.write = &lapsev1.Operation{Kind: &lapsev1.Operation_Delete{Delete: req}}
		wrap = func(h header, r record) response { return &lapsev1.DeleteResponse{Header: h, Record: r} }
	}
	return c, wrap
}
