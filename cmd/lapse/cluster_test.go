package main

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/rpc/lapsev1"
)

func TestClusterCommandsOnAHealthyNode(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k v --ttl 1h").shows()
	sh.run("status").shows("leader       n1, term", "format       2\n", "records      1\n", "backlog      none\n", "expiry       keeping up\n", "n1      leader  healthy  0",
		"DISK  RECORDS  INDEXES  FEED  REPLIES  LOG")
	sh.run("status --json").shows(`"disks":[{"member":"n1","size_bytes":`, `"short":false,"records_bytes":0,`)
	sh.run("status --json").shows(`{"leader":"n1","members":[{"name":"n1","voter":true,"healthy":true,`, `"records":1,`,
		`"format":2,`, `"version":"dev","max_format":2,"keep_format":false,"erased_through":"2030-01-01T00:00:00.000Z"}`,
		`"expiry":"keeping_up","expiry_summary":"keeping up","erased_through":"2030-01-01T00:00:00.000Z","erase_within_ms":3600000,`,
		`"warnings":[]}`)
	sh.run("verify").shows("n1      1        1  ", "every member holds the same, sound state")
	sh.run("verify --json").shows(`{"ok":true,`, `"records":1,"deadlines":1,"problems":[]}`)
	sh.run("clock reset").prints("the cluster's clock is not ahead; nothing was changed")
	sh.run("clock reset --json").prints(`{"lowered_by_ms":0}`)
}

func TestStatusSaysWhatKeepsRecordsFromExpiring(t *testing.T) {
	sh, node := newShell(t)
	sh.run("policy set c --field at --on-invalid keep --yes").shows()
	sh.run(`put c invalid {"at":"soon"}`)
	sh.run("status --json").shows(`"expiry":"invalid_values"`)
	sh.run("collection set slow --sweep-rate 1").shows()
	for _, key := range []string{"a", "b", "c", "d"} {
		sh.run("put slow " + key + " v --ttl 1s").shows()
	}
	node.Advance(time.Minute)
	sh.run("status --json").shows(`"expiry":"rate_limited"`)
	sh.run("collection drop slow").shows()
	sh.run("policy pause c").shows()
	sh.run("status --json").shows(`"expiry":"paused"`)
	sh.run("status").shows("expiry       working, but the sweep is paused in c, with 0 due; " +
		"a rule cannot expire 1 with an invalid value, in c (lapse policy invalid c)\n")
}

// troubled plays a cluster in states that one healthy node cannot be put into.
type troubled struct {
	lapsev1.UnimplementedLapseServiceServer
	audits []*lapsev1.Audit
	backup []*lapsev1.BackupResponse
	// onPut runs before a put loses its answer.
	onPut func()
}

func (c troubled) shell(t *testing.T) shell {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	lapsev1.RegisterLapseServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return shell{t: t, address: listener.Addr().String()}
}

func (troubled) Ping(context.Context, *lapsev1.PingRequest) (*lapsev1.PingResponse, error) {
	return &lapsev1.PingResponse{}, nil
}

func (c troubled) Put(context.Context, *lapsev1.PutRequest) (*lapsev1.PutResponse, error) {
	c.onPut()
	return nil, status.Error(codes.Unavailable, "the connection broke")
}

func (c troubled) Verify(context.Context, *lapsev1.VerifyRequest) (*lapsev1.VerifyResponse, error) {
	return &lapsev1.VerifyResponse{Audits: c.audits}, nil
}

func (troubled) Status(context.Context, *lapsev1.StatusRequest) (*lapsev1.StatusResponse, error) {
	return &lapsev1.StatusResponse{
		Header: &lapsev1.Header{Member: "n1"}, Backlog: 7, BacklogAge: durationpb.New(time.Minute), Warnings: []string{"no leader"},
		Members: []*lapsev1.Member{{Name: "n1", Voter: true, Reachable: true}, {Name: "n2"}},
	}, nil
}

func TestStatusWithoutALeader(t *testing.T) {
	t.Parallel()
	sh := troubled{}.shell(t)
	sh.run("status").shows("leader       none", "7 due and not yet swept, the oldest for 1m",
		"n1      voter    not ready", "n2      joining  unreachable  -", "warning: no leader")
	sh.run("status --json").shows(`{"leader":null,`, `"applied_index":null,"lag":null,"clock_offset_ms":null,"version":null,"max_format":null,"keep_format":null,"erased_through":null}`)
}

func TestVerifyExitsByWhatItFound(t *testing.T) {
	t.Parallel()
	sound, down := &lapsev1.Audit{Member: "n1", Hash: "aa"}, &lapsev1.Audit{Member: "n3", Error: "it is down"}
	other, unsound := &lapsev1.Audit{Member: "n2", Hash: "bb"}, &lapsev1.Audit{Member: "n2", Hash: "aa", Problems: []string{"no entry"}}
	for _, test := range []struct {
		audits          []*lapsev1.Audit
		status          int
		message, detail string
	}{
		{[]*lapsev1.Audit{sound, other, down}, exitNo, "the members differ", "bb"},
		{[]*lapsev1.Audit{sound, unsound}, exitNo, "one is unsound", "no entry"},
		{[]*lapsev1.Audit{sound, down}, exitUnreachable, "not every member could be examined", "it is down"},
	} {
		sh := troubled{audits: test.audits}.shell(t)
		sh.run("verify").says(test.status, test.message).has(test.detail)
		sh.run("verify --json").says(test.status, test.message).has(`{"ok":false,`, test.detail)
	}
}

func TestWriteOfUnknownOutcomeExits3(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	execute(ctx, t, nil, "put", "c", "k", "v", "--addr", troubled{onPut: interrupt}.shell(t).address).
		fails(exitUnreachable, "may or may not have been applied")
}
