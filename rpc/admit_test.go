package rpc_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/testkit/testcluster"
)

// smallMember has the least memory that a member can have.
type smallMember struct {
	*server.Server
	t   *testing.T
	ctx context.Context
	db  *client.DB
}

func startSmall(t *testing.T, keys *testcluster.Keys) smallMember {
	t.Parallel()
	config := server.Ephemeral(t.TempDir())
	if config.Memory = admission.MinMemory; keys != nil {
		config.Certs = keys.Dir
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	m := smallMember{Server: must(server.Start(config)), t: t, ctx: ctx}
	m.db = must(client.Dial(ctx, []string{m.Address}, keys.Options()...))
	t.Cleanup(func() {
		cancel()
		equal(t, m.db.Close(), nil)
		equal(t, m.Close(), nil)
	})
	m.await("it is ready", m.Node.Ready)
	return m
}

func (m smallMember) await(what string, holds func() bool) {
	m.t.Helper()
	for ; !holds(); time.Sleep(2 * time.Millisecond) {
		if m.ctx.Err() != nil {
			classes, _ := m.Node.Admission().Usage()
			m.t.Fatalf("gave up waiting until %s: %+v", what, classes)
		}
	}
}

// held is the memory of some classes together.
func (m smallMember) held(names ...string) (bytes int64) {
	classes, _ := m.Node.Admission().Usage()
	for _, c := range classes {
		if slices.Contains(names, c.Class) {
			bytes += c.Bytes
		}
	}
	return bytes
}

func (m smallMember) awaitAllReleased() {
	m.t.Helper()
	m.await("all is given back", func() bool { return m.held("requests", "large_requests", "large_replies", "streams", "sorts") == 0 })
}

// dialSmallWindow connects with the smallest window, so that little is taken that the test does not read.
func (m smallMember) dialSmallWindow() *grpc.ClientConn {
	conn := must(grpc.NewClient(m.Address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10)))
	m.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

type countingConn struct {
	net.Conn
	written *atomic.Int64
}

func (c countingConn) Write(data []byte) (int, error) {
	c.written.Add(int64(len(data)))
	return c.Conn.Write(data)
}

func TestTokenIsCheckedBeforeTheRequestIsRead(t *testing.T) {
	keys := must(testcluster.MakeKeys(filepath.Join(t.TempDir(), "certs")))
	m := startSmall(t, keys)
	var written atomic.Int64
	conn := must(grpc.NewClient(m.Address, grpc.WithTransportCredentials(credentials.NewTLS(keys.TLS)),
		grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) {
			conn, err := net.Dial("tcp", address)
			return countingConn{conn, &written}, err
		})))
	defer func() { equal(t, conn.Close(), nil) }()
	_, err := lapsev1.NewLapseServiceClient(conn).Put(m.ctx, &lapsev1.PutRequest{
		Collection: "c", Key: []byte("k"), Value: &lapsev1.Value{Kind: &lapsev1.Value_Raw{Raw: make([]byte, 4e6)}},
	})
	if equal(t, status.Code(err), codes.Unauthenticated); written.Load() > 2*admission.Window {
		t.Errorf("the member took %d bytes", written.Load())
	}
	m.awaitAllReleased()
}

func TestStalledWatcherHoldsOneSmallPageAndMissesNothing(t *testing.T) {
	m := startSmall(t, nil)
	const events, watchers = 3000, 8
	equal(t, testcluster.Load(m.ctx, m.db, events, func(b *client.Batch, i int) { b.Put("c", fmt.Sprintf("%0100d", i), []byte{}) }), nil)
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	service := lapsev1.NewLapseServiceClient(m.dialSmallWindow())
	var stream lapsev1.LapseService_WatchClient
	for range watchers {
		stream = must(service.Watch(ctx, &lapsev1.WatchRequest{Collection: "c", Start: &lapsev1.WatchRequest_Oldest{Oldest: true}}))
		must(stream.Recv())
	}
	for revision := uint64(0); revision < events; {
		page := must(stream.Recv())
		for _, e := range page.Events {
			revision++
			equal(t, e.Revision, revision)
		}
		if len(page.Events) > 300 {
			t.Fatalf("a page has %d events", len(page.Events))
		}
	}
	m.await("the stalled ones hold little", func() bool { return m.held("requests", "large_replies", "streams") <= watchers*64<<10 })
	cancel()
	m.awaitAllReleased()
}

func TestReplyCountsUntilItIsTakenOrItsConnectionCloses(t *testing.T) {
	m := startSmall(t, nil)
	must(m.db.Collection("c").Put(m.ctx, "k", make([]byte, 1<<20)))
	for _, end := range []func(*grpc.ClientConn, grpc.ClientStream) error{
		func(_ *grpc.ClientConn, stream grpc.ClientStream) error {
			return stream.RecvMsg(&lapsev1.GetResponse{})
		},
		func(conn *grpc.ClientConn, _ grpc.ClientStream) error { return conn.Close() },
	} {
		conn := m.dialSmallWindow()
		stream := must(conn.NewStream(m.ctx, &grpc.StreamDesc{}, lapsev1.LapseService_Get_FullMethodName))
		equal(t, stream.SendMsg(&lapsev1.GetRequest{Collection: "c", Key: []byte("k")}), nil)
		must(stream.Header())
		if held := m.held("large_replies"); held < 1<<20 || held > 2<<20 {
			t.Errorf("a reply of 1 MiB counts for %d", held)
		}
		equal(t, end(conn, stream), nil)
		m.awaitAllReleased()
	}
}

func TestMoreLargeReadsAndWritesThanFitAreAllServedRight(t *testing.T) {
	m := startSmall(t, nil)
	const clients = 24
	c := m.db.Collection("c")
	body := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 400<<10) }
	together := func(do func(i int)) {
		var all sync.WaitGroup
		for i := range clients {
			all.Go(func() { do(i) })
		}
		all.Wait()
	}
	together(func(i int) { must(c.Put(m.ctx, fmt.Sprintf("%02d", i), body(i))) })
	together(func(i int) {
		next := i
		for record, err := range c.Scan(m.ctx, client.From(fmt.Sprintf("%02d", i)), client.Limit(4)) {
			var got []byte
			if err != nil || record.Decode(&got) != nil || !bytes.Equal(got, body(next)) {
				t.Errorf("record %d has %d bytes, %v", next, len(got), err)
			}
			next++
		}
		equal(t, next, min(i+4, clients))
	})
	m.awaitAllReleased()
}

func TestRequestOfCountlessEmptyMessagesIsRefusedUndecoded(t *testing.T) {
	ctx, d := open(t)
	_, err := d.Batch(ctx, &lapsev1.BatchRequest{Operations: slices.Repeat([]*lapsev1.Operation{{}}, 100_000)})
	if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "fields") {
		t.Errorf("got %v", err)
	}
}

func TestCallWithoutExactlyOneRequestIsRefused(t *testing.T) {
	ctx, d := open(t)
	for _, count := range []int{0, 2} {
		stream := must(d.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, lapsev1.LapseService_Ping_FullMethodName))
		for range count {
			_ = stream.SendMsg(&lapsev1.PingRequest{}) // RecvMsg has the error.
		}
		equal(t, stream.CloseSend(), nil)
		equal(t, status.Code(stream.RecvMsg(&lapsev1.PingResponse{})), codes.Internal)
	}
}

func TestWatchOfHealthTakesNoRoomFromRequests(t *testing.T) {
	m := startSmall(t, nil)
	must(must(grpc_health_v1.NewHealthClient(m.dialSmallWindow()).Watch(m.ctx, &grpc_health_v1.HealthCheckRequest{})).Recv())
	m.await("it counts as a stream alone", func() bool { return m.held("requests") == 0 && m.held("streams") > 0 })
}
