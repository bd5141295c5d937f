package main

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// The command line and the server fill the same shapes from different types, and must agree to the byte.
func TestServerAndCommandLineGiveTheSameJSON(t *testing.T) {
	sh, n := newShell(t)
	conn := must(grpc.NewClient(n.Address(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { must(0, conn.Close()) })
	service, ctx := lapsev1.NewLapseServiceClient(conn), t.Context()
	line := func(v any) string { return strings.TrimSuffix(string(must(jsonform.AppendLine(nil, v))), "\n") }
	for _, command := range []string{
		"collection set c --feed values", "policy set c --name old --lifetime 1h --when {\"kind\":1}", "policy set c --name ip --unset ip --lifetime 1m",
		"policy set c --name at --field at --after 1s --format seconds --on-invalid keep",
		"put c doc {\"ip\":\"<\u200b>\",\"kind\":1}", "put c \xff \xfe --parent c/doc", "put c text plain", "hold c text --name case --reason why",
	} {
		o := sh.run(command)
		o.require(o.status == exitDone, "success")
	}
	for _, key := range []string{"doc", "\xff", "text"} {
		got := must(service.Get(ctx, &lapsev1.GetRequest{Collection: "c", Key: []byte(key)}))
		sh.run("get c --json", key).prints(line(jsonform.FromRecord(got.Header, got.Record)))
	}
	n.Advance(time.Minute)
	n.Advance(time.Hour)
	sh.run("policy show c --json").prints(line(jsonform.FromPolicy(must(service.GetCollection(ctx, &lapsev1.GetCollectionRequest{Collection: "c"})).Collection)))

	var events []string
	stream := must(service.Watch(ctx, &lapsev1.WatchRequest{Collection: "c", Start: &lapsev1.WatchRequest_Oldest{Oldest: true}, NoFollow: true}))
	for page, err := stream.Recv(); err == nil; page, err = stream.Recv() {
		for _, e := range page.Events {
			events = append(events, line(jsonform.FromEvent(e)))
		}
	}
	sh.run("watch c --from 0 --no-follow --json").has(`"cause":"unset"`, `"ancestor_expired":true`, `<\u200b>`).prints(events...)
}
