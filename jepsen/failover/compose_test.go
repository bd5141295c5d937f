//go:build compose

package failover

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/testkit/testmongo"
)

func TestComposeFailsOverAndKeepsItsData(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	s := &scene{Cluster: &testcluster.Cluster{}, t: t, ctx: ctx}
	compose := need(testcluster.NewCompose(ctx))(t)
	s.must(compose.Destroy(ctx))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose.Run(context.Background(), "logs", "--tail", "40"))
		}
		s.must(compose.Destroy(context.Background()))
	})
	s.must(compose.Make(ctx, "up"))
	inspect := func(format string) map[string]string {
		found := map[string]string{}
		for _, name := range compose.Names() {
			found[name] = need(compose.Docker(ctx, name, "inspect", "--format", format))(t)
		}
		return found
	}
	const address = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
	for name, setup := range inspect("{{.Config.User}}{{range .HostConfig.PortBindings}}{{range .}} {{.HostIp}}{{end}}{{end}}") {
		if setup != "65532:65532"+strings.Repeat(" 127.0.0.1", 5) {
			t.Fatalf("the user and the published addresses of %s are %q", name, setup)
		}
	}

	db := s.dial(compose.Addresses()...)
	sessions := db.Collection("sessions")
	kept := need(sessions.Put(ctx, "ada", "kept", client.TTL(time.Hour)))(t)
	leader := need(db.Status(ctx))(t).Leader
	// The driver is given one member, and has to find the others at addresses that the host can reach.
	driver := s.driver(testmongo.Options(compose.MongoDBAddresses()[:1], nil))
	need(s.increment(driver))(t)
	counter := redisThroughSentinel(s, compose, "", nil)
	wantRedisSum(s, counter, 1)
	code := need(sessions.Put(ctx, "code", "481516", client.TTL(2*time.Second)))(t)
	need(compose.Docker(ctx, leader, "kill"))(t)
	for event, err := range sessions.Watch(ctx, client.AfterRevision(code.Revision)) {
		if s.must(err); event.Key != "code" || event.Cause != client.Expired {
			t.Fatalf("after the kill came %+v", event)
		}
		break
	}
	need(sessions.Put(ctx, "bob", "after the kill"))(t)
	if sum := need(s.increment(driver))(t); sum != 2 {
		t.Fatalf("MongoDB's driver has counted to %d", sum)
	}
	wantRedisSum(s, counter, 2)
	if successor := need(db.Status(ctx))(t).Leader; successor == leader {
		t.Fatalf("%s still leads", leader)
	}
	s.must(compose.Make(ctx, "up"))

	// Docker deals addresses out in the order of starting, so one of these orders moves them.
	before := inspect(address)
	for _, order := range [][]string{{"n3", "n1", "n2"}, {"n2", "n3", "n1"}} {
		s.must(compose.Make(ctx, "down"))
		for _, name := range order {
			need(compose.Run(ctx, "up", "--no-build", "--detach", name))(t)
		}
		if s.must(compose.Make(ctx, "up")); !maps.Equal(before, inspect(address)) {
			break
		}
	}
	if maps.Equal(before, inspect(address)) {
		t.Fatalf("the containers came back on the same addresses, %v", before)
	}
	if got := need(sessions.Get(ctx, "ada", nil))(t); !got.ExpiresAt.Equal(kept.ExpiresAt) {
		t.Fatalf("the record came back as %+v", got)
	}
	need(sessions.Get(ctx, "bob", nil))(t)
	if _, err := sessions.Get(ctx, "code", nil); !errors.Is(err, client.ErrNotFound) {
		t.Fatalf("the expired record gives %v", err)
	}
	if v := need(db.Verify(ctx))(t); v.Differs() || !v.Complete() {
		t.Fatalf("the members hold %+v", v)
	}
}
