package rpc_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

const (
	anyRole = lapsev1.Role_ROLE_UNSPECIFIED
	reader  = lapsev1.Role_ROLE_READ
	writer  = lapsev1.Role_ROLE_WRITE
	admin   = lapsev1.Role_ROLE_ADMIN

	onC       = `"collection": "c"`
	onA       = onC + `, "key": "YQ=="`
	withValue = `, "value": {"raw": ""}`
	selectC   = `"selection": {` + onC + `}`
	holder    = `"holder": "MTIzNDU2Nzg="`
)

// demands has a valid request for each method, and the least token that may make
// it. That is one for the collection c, unless it must be for all.
var demands = []struct {
	method, request string
	role            lapsev1.Role
	all             bool
}{
	{"Ping", "", anyRole, false},
	{"ListCollections", "", anyRole, false},
	{"ListConsumers", "", anyRole, false},
	{"ListActions", "", anyRole, false},

	{"Get", onA, reader, false},
	{"Get", onA + `, "stale": true`, reader, false},
	{"Scan", selectC, reader, false},
	{"Scan", selectC + `, "stale": true`, reader, false},
	{"Count", selectC, reader, false},
	{"Explain", `"scan": {` + selectC + `}`, reader, false},
	{"Export", selectC, reader, false},
	{"Watch", onC, reader, false},
	{"Why", onA, reader, false},
	{"ListConsumers", onC, reader, false},
	{"ListActions", onC, reader, false},
	{"GetAction", onC + `, "name": "a"`, reader, false},
	{"GetCollection", onC, reader, false},
	{"ListIndexes", onC, reader, false},
	{"PreviewRule", onC + `, "rule": {"lifetime": "60s"}`, reader, false},
	{"Batch", `"operations": [{"check": {` + onA + `, "condition": {"absent": true}}}]`, reader, false},
	{"Bundle", `"gets": [{` + onA + `}]`, reader, false},

	{"Bundle", `"writes": [{"put": {` + onA + withValue + `}}]`, writer, false},
	{"Put", onA + withValue, writer, false},
	{"Add", onC + withValue, writer, false},
	{"Touch", onA, writer, false},
	{"Patch", onA + `, "patch": {"json": "{}"}`, writer, false},
	{"Increment", onA + `, "field": "n"`, writer, false},
	{"Take", onA, writer, false},
	{"Delete", onA, writer, false},
	{"Batch", `"operations": [{"put": {` + onA + withValue + `}}]`, writer, false},
	{"Batch", `"operations": [{"acknowledge": {` + onC + `, "consumer": "x", "revision": 1, ` + holder + `}}]`, writer, false},
	{"DeleteMatching", onC + `, "keys": ["YQ=="], "filter": {"json": "{}"}`, writer, false},
	{"TouchMatching", onC + `, "keys": ["YQ=="], "expiry": {"ttl": "60s"}`, writer, false},
	{"Import", onC + `, "rows": [{"key": "YQ=="` + withValue + `}]`, writer, false},
	{"ClaimConsumer", onC + `, "name": "x", "create": true, ` + holder, writer, false},
	// Each of these reaches into a second collection.
	{"Batch", `"operations": [{"put": {` + onA + withValue + `}}, {"delete": {"collection": "e", "key": "YQ=="}}]`, writer, true},
	{"Put", onA + withValue + `, "parent": {"collection": "e", "key": "YQ=="}`, writer, true},
	{"Import", onC + `, "rows": [{"key": "YQ==", "parent": {"collection": "e", "key": "YQ=="}` + withValue + `}]`, writer, true},

	{"Import", onC + `, "rows": [{"key": "Yg==", "held": true` + withValue + `}]`, admin, false},
	{"SeekConsumer", onC + `, "name": "x"`, admin, false},
	{"RemoveConsumer", onC + `, "name": "x"`, admin, false},
	{"CreateAction", onC + `, "name": "a", "definition": {"webhook": "http://127.0.0.1:1", "keys_only": true}`, admin, false},
	{"CreateAction", onC + `, "name": "b", "definition": {"archive": "file:///archive"}`, admin, true},
	{"PauseAction", onC + `, "name": "a"`, admin, false},
	{"ResumeAction", onC + `, "name": "a"`, admin, false},
	{"RetryAction", onC + `, "name": "a"`, admin, false},
	{"SkipActionEvent", onC + `, "name": "a"`, admin, false},
	{"RemoveAction", onC + `, "name": "a"`, admin, false},
	{"SetCollection", onC + `, "default_ttl": "60s"`, admin, false},
	{"CreateIndex", onC + `, "index": {"fields": ["n"]}`, admin, false},
	{"DropIndex", onC + `, "name": "n"`, admin, false},
	{"SetRule", onC + `, "rule": {"lifetime": "60s"}`, admin, false},
	{"ClearRules", onC, admin, false},
	{"Pause", onC, admin, false},
	{"Rescue", onC + `, "ttl": "60s"`, admin, false},
	{"Resume", onC, admin, false},
	{"Hold", onA, admin, false},
	{"Release", onA, admin, false},
	{"HoldMatching", onC + `, "name": "m", "filter": {"json": "{\"never\": 1}"}`, admin, false},
	{"ReleaseMatter", onC + `, "name": "m"`, admin, false},
	{"Erase", onC + `, "key": "eg=="`, admin, false},
	{"AwaitErasure", onC, admin, false},
	{"DropCollection", onC, admin, false},

	{"Status", "", reader, true},
	{"ListMembers", "", reader, true},
	{"Verify", "", admin, true},
	{"ResetClock", "", admin, true},
	{"AcceptClock", "", admin, true},
	{"AdvanceClock", `"by": "1s"`, admin, true},
	{"Backup", "", admin, true},
	{"AddMember", `"name": "n2"`, admin, true},
	{"RemoveMember", `"name": "n1"`, admin, true},
	{"PromoteMember", `"name": "n1"`, admin, true},
	{"TransferLead", `"name": "n1"`, admin, true},
	{"CreateToken", `"role": "ROLE_READ", "collections": ["c"]`, admin, true},
	{"ListTokens", "", admin, true},
	{"ReadAuditLog", "", admin, true},
	{"ReadAuditLog", `"collection": "c"`, admin, false},
	{"RevokeToken", `"id": "nobody"`, admin, true},
	{"ResumeTokens", `"all": true`, admin, true},
}

// lockedDoor is a door of a node with security.
type lockedDoor struct {
	door
	clock *ttl.Manual
	root  context.Context
}

func openLocked(t *testing.T) (context.Context, lockedDoor) {
	t.Parallel()
	config, clock := server.Ephemeral(t.TempDir()), ttl.NewManual(time.Now())
	config.Certs, config.Time = t.TempDir(), clock
	must(certs.Make(config.Certs, nil, time.Hour))
	s := must(server.Start(config))
	t.Cleanup(func() { equal(t, s.Close(), nil) })
	trust := must(certs.Trusting(filepath.Join(config.Certs, certs.AuthorityFile)))
	ctx, conn := connectOver(t, s.Address, credentials.NewTLS(trust))
	root := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(config.Certs, certs.RootTokenFile)))))
	return ctx, lockedDoor{door{LapseServiceClient: lapsev1.NewLapseServiceClient(conn), conn: conn}, clock, bearing(ctx, root)}
}

func bearing(ctx context.Context, token string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

func (d lockedDoor) grant(req *lapsev1.CreateTokenRequest) (id, secret string) {
	made := must(d.CreateToken(d.root, req))
	return made.Token.Id, made.Secret
}

func (d lockedDoor) holding(ctx context.Context, role lapsev1.Role, collections ...string) context.Context {
	id, secret := d.grant(&lapsev1.CreateTokenRequest{Role: role, Collections: collections})
	return bearing(ctx, id+":"+secret)
}

// strangers returns callers who would be admins if their tokens were any good.
func (d lockedDoor) strangers(ctx context.Context) map[string]context.Context {
	id, secret := d.grant(&lapsev1.CreateTokenRequest{Role: admin})
	expiredID, expired := d.grant(&lapsev1.CreateTokenRequest{Role: admin, Ttl: durationpb.New(time.Minute)})
	revokedID, revoked := d.grant(&lapsev1.CreateTokenRequest{Role: admin})
	must(d.RevokeToken(d.root, &lapsev1.RevokeTokenRequest{Id: revokedID}))
	d.clock.Advance(time.Minute)
	return map[string]context.Context{
		"no token": ctx, "no secret": bearing(ctx, id), "another's secret": bearing(ctx, id+":"+revoked),
		"an unknown id": bearing(ctx, "nobody:"+secret), "the root's id": bearing(ctx, "root:"+secret),
		"an expired token": bearing(ctx, expiredID+":"+expired), "a revoked token": bearing(ctx, revokedID+":"+revoked),
		"another scheme": metadata.AppendToOutgoingContext(ctx, "authorization", "Basic "+id+":"+secret),
	}
}

func TestEveryMethodRefusesAMissingWrongExpiredOrWeakToken(t *testing.T) {
	ctx, d := openLocked(t)
	strangers, listed := d.strangers(ctx), map[string]bool{}
	type grant struct {
		role lapsev1.Role
		on   string
	}
	holders := map[grant]context.Context{}
	for role := reader; role <= admin; role++ {
		holders[grant{role, ""}] = d.holding(ctx, role)
		for _, on := range []string{"c", "c*", "cc", "d*"} {
			holders[grant{role, on}] = d.holding(ctx, role, on)
		}
	}
	state := func() string {
		members := must(d.ListMembers(d.root, &lapsev1.ListMembersRequest{}))
		return fmt.Sprint(must(d.Status(d.root, &lapsev1.StatusRequest{})).Revision, len(members.Members),
			must(d.ListCollections(d.root, &lapsev1.ListCollectionsRequest{})).Collections, must(d.ListTokens(d.root, &lapsev1.ListTokensRequest{})).Tokens)
	}
	for _, demand := range demands {
		listed[demand.method] = true
		try := func(who any, ctx context.Context) (code codes.Code, story string) {
			err := d.callJSON(ctx, demand.method, "{"+demand.request+"}")
			return status.Code(err), fmt.Sprintf("%s {%s} with %v: %v", demand.method, demand.request, who, err)
		}
		allowed := func(g grant) bool {
			return demand.role == anyRole || g.role >= demand.role && (g.on == "" || !demand.all && (g.on == "c" || g.on == "c*"))
		}
		before := state()
		for who, ctx := range strangers {
			if code, story := try(who, ctx); code != codes.Unauthenticated {
				t.Error(story)
			}
		}
		for g, ctx := range holders {
			if !allowed(g) {
				if code, story := try(g, ctx); code != codes.PermissionDenied {
					t.Error(story)
				}
			}
		}
		if after := state(); after != before {
			t.Errorf("refusals of %s took the state from %s to %s", demand.method, before, after)
		}
		for g, ctx := range holders {
			if allowed(g) {
				if code, story := try(g, ctx); code == codes.PermissionDenied || code == codes.Unauthenticated {
					t.Error(story)
				}
			}
		}
	}
	for i := range methods.Len() {
		if name := string(methods.Get(i).Name()); !listed[name] {
			t.Errorf("%s is not among the demands", name)
		}
	}
}

func TestHealthNeedsNoTokenAndReflectionDoes(t *testing.T) {
	ctx, d := openLocked(t)
	describe := func(ctx context.Context) error {
		stream := must(grpc_reflection_v1.NewServerReflectionClient(d.conn).ServerReflectionInfo(ctx))
		// Recv gives the error of a stream that has ended.
		_ = stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}})
		return errOf(stream.Recv())
	}
	for _, ctx := range d.strangers(ctx) {
		equal(t, status.Code(describe(ctx)), codes.Unauthenticated)
		equal(t, errOf(grpc_health_v1.NewHealthClient(d.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})), nil)
	}
	equal(t, describe(d.holding(ctx, reader, "c")), nil)
}

func TestListsShowOnlyTheCollectionsOfTheToken(t *testing.T) {
	ctx, d := openLocked(t)
	for _, name := range []string{"app.a", "app.b", "apple"} {
		equal(t, d.callJSON(d.root, "Put", `{"collection": "`+name+`", "key": "YQ=="`+withValue+`}`), nil)
		equal(t, d.callJSON(d.root, "ClaimConsumer", `{"collection": "`+name+`", "name": "x", "create": true, `+holder+`}`), nil)
	}
	ctx = d.holding(ctx, reader, "app.*")
	var shown []string
	for _, c := range must(d.ListCollections(ctx, &lapsev1.ListCollectionsRequest{})).Collections {
		shown = append(shown, c.Name)
	}
	for _, c := range must(d.ListConsumers(ctx, &lapsev1.ListConsumersRequest{})).Consumers {
		shown = append(shown, c.Collection)
	}
	equal(t, shown, []string{"app.a", "app.b", "app.a", "app.b"})
}

func TestOpenWatchEndsWhenItsTokenExpires(t *testing.T) {
	ctx, d := openLocked(t)
	id, secret := d.grant(&lapsev1.CreateTokenRequest{Role: reader, Ttl: durationpb.New(time.Minute)})
	watch := must(d.Watch(bearing(ctx, id+":"+secret), &lapsev1.WatchRequest{Collection: "c"}))
	must(watch.Recv())
	d.clock.Advance(time.Minute)
	equal(t, d.callJSON(d.root, "Put", putA), nil)
	for {
		page, err := watch.Recv()
		if equal(t, len(page.GetEvents()), 0); err != nil {
			equal(t, status.Code(err), codes.Unauthenticated)
			return
		}
	}
}

// The answer to a repeated request comes from a table, and may hold a record.
func TestRequestIDOfAnotherTokenGivesNothingAway(t *testing.T) {
	ctx, d := openLocked(t)
	id := fmt.Sprintf(`, "request_id": {"id": "MTIzNDU2Nzg=", "issued_at": %q}`, d.clock.Read().Wall.UTC().Format(time.RFC3339))
	equal(t, d.callJSON(d.root, "Put", putA), nil)
	equal(t, d.callJSON(d.root, "Take", "{"+onA+id+"}"), nil)
	// Any other answer would show that the first has been looked at.
	for _, collection := range []string{"d", "e"} {
		err := d.callJSON(d.holding(ctx, writer, collection), "Take", `{"collection": "`+collection+`", "key": "YQ=="`+id+"}")
		equal(t, status.Code(err), codes.NotFound)
	}
	equal(t, d.callJSON(d.root, "Take", "{"+onA+id+"}"), nil)
}

func TestAncestorIsNamedOnlyToATokenThatMayReadIt(t *testing.T) {
	ctx, d := openLocked(t)
	withParent := func(collection string) string {
		return withValue + `, "parent": {"collection": "` + collection + `", "key": "YQ=="}}`
	}
	equal(t, d.callJSON(d.root, "Put", `{"collection": "top", "key": "YQ==", "expiry": {"ttl": "60s"}`+withValue+"}"), nil)
	equal(t, d.callJSON(d.root, "Put", `{"collection": "mid", "key": "YQ=="`+withParent("top")), nil)
	equal(t, d.callJSON(d.root, "Put", "{"+onA+withParent("mid")), nil)
	narrow, wide, key := d.holding(ctx, writer, "c"), d.holding(ctx, writer, "c", "mid", "top"), []byte("a")
	all, why := &lapsev1.Selection{Collection: "c"}, &lapsev1.WhyRequest{Collection: "c", Key: key}
	for want, ctx := range map[string]context.Context{"mid": narrow, "top": wide} {
		touch := &lapsev1.TouchRequest{Collection: "c", Key: key}
		var exported []*lapsev1.Record
		for export := must(d.Export(ctx, &lapsev1.ExportRequest{Selection: all})); len(exported) == 0; {
			exported = must(export.Recv()).Records
		}
		for _, r := range []*lapsev1.Record{
			must(d.Get(ctx, &lapsev1.GetRequest{Collection: "c", Key: key})).Record,
			must(d.Scan(ctx, &lapsev1.ScanRequest{Selection: all})).Records[0],
			exported[0],
			must(d.Why(ctx, why)).GetRecord(),
			must(d.Touch(ctx, touch)).Record,
			must(d.Batch(ctx, &lapsev1.BatchRequest{Operations: []*lapsev1.Operation{{Kind: &lapsev1.Operation_Touch{Touch: touch}}}})).Records[0],
		} {
			equal(t, r.GetAncestor().GetCollection(), want)
		}
	}

	watches := map[string]lapsev1.LapseService_WatchClient{}
	for want, ctx := range map[string]context.Context{"": narrow, "mid": wide} {
		watches[want] = must(d.Watch(ctx, &lapsev1.WatchRequest{Collection: "c"}))
		must(watches[want].Recv())
	}
	equal(t, d.callJSON(d.root, "Delete", `{"collection": "mid", "key": "YQ=="}`), nil)
	for want, watch := range watches {
		var events []*lapsev1.Event
		for len(events) == 0 {
			events = must(watch.Recv()).Events
		}
		equal(t, events[0].Cause, lapsev1.Cause_CAUSE_CASCADE)
		equal(t, events[0].Ancestor.GetCollection(), want)
	}
	equal(t, must(d.Why(narrow, why)).GetRemoval().Ancestor.GetCollection(), "")
}

func TestExportAndBackupEndWithTheirToken(t *testing.T) {
	ctx, d := openLocked(t)
	// Far more than gRPC sends ahead of its reader, and it does not compress.
	body := make([]byte, 1<<20)
	for i := range byte(32) {
		must(rand.Read(body))
		must(d.Put(d.root, &lapsev1.PutRequest{Collection: "c", Key: []byte{i}, Value: &lapsev1.Value{Kind: &lapsev1.Value_Raw{Raw: body}}}))
	}
	id, secret := d.grant(&lapsev1.CreateTokenRequest{Role: admin, Ttl: durationpb.New(time.Minute)})
	ctx = bearing(ctx, id+":"+secret)
	export := must(d.Export(ctx, &lapsev1.ExportRequest{Selection: &lapsev1.Selection{Collection: "c"}}))
	backup := must(d.Backup(ctx, &lapsev1.BackupRequest{}))
	must(export.Recv())
	must(backup.Recv())
	d.clock.Advance(time.Minute)
	for _, next := range []func() error{func() error { return errOf(export.Recv()) }, func() error { return errOf(backup.Recv()) }} {
		var err error
		for err == nil {
			err = next()
		}
		equal(t, status.Code(err), codes.Unauthenticated)
	}
}
