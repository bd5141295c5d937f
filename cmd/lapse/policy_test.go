package main

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lapse/lapse/rpc/lapsev1"
)

func TestPolicyCommandsForPeople(t *testing.T) {
	sh, n := newShell(t)
	sh.run("policy set s --name idle --idle 30m").shows()
	sh.run("policy set s --name end --field a.end --after 1d --format millis --on-invalid keep").shows()
	sh.run(`policy set s --lifetime 45m --when {"guest":true}`).prints(
		"collection    s",
		`rule default  45m after creation, when {"guest":true}`,
		"rule end      1d after the time in a.end (format millis, on invalid keep)",
		"rule idle     30m after the last write or touch",
		"records       0 live, 0 due and not yet swept",
		"invalid       0",
		"sweeper       running")
	sh.run(`put s k {"guest":true}`).prints("s/k  revision 4  expires in 30m (2030-01-01T00:30:00.000Z) by rule idle")
	n.Advance(20 * time.Minute)
	sh.run("get s k").shows("expires in 10m")
	sh.run("get s k --touch").shows("expires in 25m (2030-01-01T00:45:00.000Z) by rule default")
	sh.run("scan s").prints(`k                     revision 5      expires in 25m by rule default  {"guest":true}`)

	sh.run("policy clear s --name default").shows("rule end ", "rule idle ")
	sh.run("get s k --json").shows(`"ttl_ms":1800000,"rule":"idle"}`)
	sh.run("policy clear s --name default").fails(exitNo, `s has no rule "default"`)
	sh.run("policy clear s").shows("rules       none")
	sh.run("get s k").shows("never expires")
}

func TestPolicyInJSON(t *testing.T) {
	sh, _ := newShell(t)
	sh.run(`policy set c --field at --after 1s --when {"n":1} --json`).prints(`{"collection":"c","rules":[` +
		`{"name":"default","field":"at","after_ms":1000,"format":"auto","on_invalid":"reject","when":{"n":1}}],"version":1,` +
		`"since":"2030-01-01T00:00:00.000Z","rebuild":null,"paused":false,"sweep_rate":null,"records":0,"backlog":0,"invalid":0,"held":0}`)
	sh.run("policy pause c --json").shows(`"paused":true`)
	sh.run("policy resume c --sweep-rate 5 --json").shows(`"paused":false,"sweep_rate":5,`)
	sh.run("policy clear c --json").shows(`"rules":[],"version":2,`)
}

func TestChangeThatWouldExpireRecordsNeedsYes(t *testing.T) {
	sh, _ := newShell(t)
	sh.run(`put c old {"at":"2029-01-01T00:00:00Z"}`).shows()
	sh.run(`put c next {"at":"2030-01-01T12:00:00Z"}`).shows()
	sh.run(`put c odd {"at":true}`).shows()
	sh.run("put d child v --parent c/old").shows()

	sh.run("policy set c --field at --dry-run").shows(
		"now             1        old\n", "within a day    1        next\n", "never           1        odd\n", "invalid         1        odd\n",
		"odd: at is true; the rule", "1 record of other collections would go at once", "nothing was changed\n")
	sh.run("policy set c --field at --dry-run --yes --json").shows(
		`{"cascaded":1,"invalid":1,"later":0,"never":1,"now":1,`, `"now":[{"key":"old"}]`, `{"key":"odd","problem":"at is true;`, `"within_day":1,`)
	// An answer that is piped in is not a terminal's.
	sh.reading("y\n").run("policy set c --field at").
		fails(exitUsage, "would expire 1 record of c at once, such as old, and 1 record in other collections with them; nothing was changed")
	sh.run("policy show c --json").shows(`"rules":[],"version":0,`, `"records":3,`)

	sh.run("policy set c --field at --yes").shows("at the time in at", "2 live")
	sh.run("get d child").fails(exitNo, "no such record")
}

func TestDryRunOfAMistypedCollectionWarnsAndCreatesNothing(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("policy set c --idle 1h --dry-run").says(exitDone, "c has no live records, or does not exist").has("nothing was changed")
	for _, line := range []string{
		"policy resume c --sweep-rate 5", "policy pause c", "policy clear c", "policy invalid c", "hold c --list", "rescue c", "policy show c",
	} {
		sh.run(line).fails(exitNo, "there is no collection c")
	}
}

func TestInvalidValuesAreRefusedOrListed(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("policy set c --field at").shows()
	sh.run(`put c k {"at":"soon"}`).fails(exitUsage, `c/k: at is the text "soon"; the rule "default" needs an RFC 3339 time`)
	sh.run("policy invalid c").fails(exitDone, "no records")
	sh.run("policy set c --field at --on-invalid keep").shows()
	sh.run(`put c k {"at":"soon"}`).says(exitDone, "").has("never expires")
	sh.run("put c fine {}").shows()
	sh.run("policy show c").shows("1; list them with: lapse policy invalid")
	sh.run("policy invalid c").shows(`{"at":"soon"}` + "\n" + `  invalid: at is the text "soon"`)
	sh.run("policy invalid c --json").shows(`{"key":"k",`, `"problem":"at is the text \"soon\"`)
	sh.run("get c k").says(exitDone, `warning: at is the text "soon"`)
}

func TestBadRulesExit2AndChangeNothing(t *testing.T) {
	sh, _ := newShell(t)
	for line, message := range map[string]string{
		"policy set c":                             "needs --field, --lifetime or --idle",
		"policy set c --idle 1h --lifetime 1d":     "each under its own --name",
		"policy set c --idle 0":                    "above zero",
		"policy set c --idle 1h --after 1h":        "need --field",
		"policy set c --idle 1h --name=":           "cannot be empty",
		"policy set c --idle 1h --when=":           "the rule's condition",
		"policy set c --field a --field b":         "give it once",
		"policy set c --field a --format=":         "cannot be empty",
		"policy set c --field a --format iso":      "is not a format",
		"policy set c --field a --on-invalid drop": "reject or keep",
		"policy set c --field a --after -1h":       "cannot be negative",
		"policy set c --field a..b --yes":          "is not a path",
		"policy clear c --name a --name b":         "give it once",
		"collection set c --sweep-rate -1":         "or none",
	} {
		sh.run(line).fails(exitUsage, message)
	}
	sh.run("collection list --json").prints()
}

// forgetful accepts changes, and then finds no collection, as if it had been dropped.
type forgetful struct {
	lapsev1.UnimplementedLapseServiceServer
}

func (forgetful) Ping(context.Context, *lapsev1.PingRequest) (*lapsev1.PingResponse, error) {
	return &lapsev1.PingResponse{Ready: true}, nil
}

func (forgetful) Pause(context.Context, *lapsev1.PauseRequest) (*lapsev1.PauseResponse, error) {
	return &lapsev1.PauseResponse{}, nil
}

func (forgetful) GetCollection(context.Context, *lapsev1.GetCollectionRequest) (*lapsev1.GetCollectionResponse, error) {
	return nil, must(status.New(codes.NotFound, "gone").WithDetails(&lapsev1.ErrorDetail{Reason: lapsev1.Reason_REASON_NOT_FOUND})).Err()
}

func TestChangeThatCannotBeShownIsStillDone(t *testing.T) {
	t.Parallel()
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	lapsev1.RegisterLapseServiceServer(server, forgetful{})
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	shell{t: t, address: listener.Addr().String()}.run("policy pause c").fails(exitDone, "the change was made, but its result cannot be shown: gone")
	server.Stop()
	must(0, <-served)
}
