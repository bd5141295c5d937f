package fsm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// applyChain applies commands as one chain, and says what became of each.
func (r *replica) applyChain(at ttl.Time, commands ...*pb.Command) string {
	head := commands[0].Chained().Command()
	for _, command := range commands[1:] {
		head.Chain = append(head.Chain, command.Chained())
	}
	results, err := r.try(r.entry(at, head))
	check(r.t, err)
	var words []string
	for _, result := range append(results, results[0].Chain...) {
		switch code := errcode.Code(result.Failure.GetCode()); {
		case result.EarlierReply != nil:
			words = append(words, "replayed")
		case code == 0:
			words = append(words, "ok")
		case code == errcode.Conflict:
			words = append(words, "conflict")
		default:
			words = append(words, "refused")
		}
	}
	return strings.Join(words, " ")
}

func TestAChainedWriteAppliesOnlyAfterOneThatHasJustApplied(t *testing.T) {
	r := newestReplica(t)
	put := func() *pb.Command { return writeOf(putOp("k", nil, ttl.Never)) }
	fromDoor := func(id string) *pb.Command {
		command := put()
		command.DoorReply = &pb.DoorReply{Id: []byte("request-" + id), Session: []byte("request-" + id), Reply: []byte(id)}
		return command
	}
	withID := func(id string) *pb.Command {
		command := put()
		command.RequestId = &pb.RequestId{Id: []byte("request-" + id), IssuedAt: int64(origin)}
		return command
	}
	revoked := put()
	revoked.Token = "revoked"

	same(t, "a whole chain", r.applyChain(origin, fromDoor("a"), fromDoor("b"), put()), "ok ok ok")
	same(t, "a retry", r.applyChain(origin, fromDoor("a"), fromDoor("b"), fromDoor("c")), "replayed replayed conflict")
	same(t, "a refusal in the middle", r.applyChain(origin, fromDoor("c"), revoked, withID("d"), put()), "ok refused conflict conflict")
	same(t, "a delayed copy of a refused write", r.applyChain(origin, withID("e"), withID("d")), "ok conflict")
	same(t, "after a retry under a request id", r.applyChain(origin, withID("f"))+" "+r.applyChain(origin, put(), withID("f"), put()), "ok ok ok conflict")
	r.read(func(v *state.View) { same(t, "the writes that have applied", v.Revision(), 7) })
}

func TestAChainedWriteConflictsIfWhatItReadHasExpired(t *testing.T) {
	for _, c := range []struct {
		name                    string
		deadline, fieldDeadline ttl.Time
		want                    string
	}{
		{"nothing", origin + 100, origin + 50, "ok ok"},
		{"the record", origin + 10, origin + 50, "ok conflict"},
		{"a field", origin + 100, origin + 10, "ok conflict"},
	} {
		r := newestReplica(t)
		r.apply(origin, defineOf(&pb.Define{SetRules: []*pb.Rule{
			{Name: "secret", Basis: pb.Rule_BASIS_FIELD, Path: "until", Unset: []string{"secret"}},
		}}))
		first := documentOp(t, "k", fmt.Sprintf(`{"secret": 1, "until": {"$date": {"$numberLong": "%d"}}}`, c.fieldDeadline))
		first.Expiry = &pb.Expiry{Kind: &pb.Expiry_At{At: int64(c.deadline)}}
		second := documentOp(t, "k", `{"copy": 1}`)
		r.read(func(v *state.View) {
			chain := apply.NewChainState(v, origin)
			same(t, "the first dry run", chain.Add(writeOf(first)), true)
			read, err := query.At(chain.View(), origin).Get("c", first.Key)
			check(t, err)
			second.Condition = query.Assume(read)
			same(t, "the second dry run", chain.Add(writeOf(second)), true)
		})
		r.apply(origin, writeOf(putOp("takes a revision", nil, ttl.Never)))
		same(t, c.name+" has expired", r.applyChain(origin+10, writeOf(first), writeOf(second)), c.want)
	}
}
