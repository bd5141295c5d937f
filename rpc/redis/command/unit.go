package command

import (
	"context"
	"slices"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// maxUnitBytes bounds the total size of one unit's replies and of the arguments of its writes.
const maxUnitBytes = 64 << 20

// Unit is what a client sends as one atomic request: a single call, or a transaction.
type Unit struct {
	Calls []Call
	// Transaction is set if Calls are the calls between MULTI and EXEC. The unit's reply is then an array of their
	// replies, or null if a key in Watched has changed.
	Transaction bool
	Watched     map[keyspace.Key]keyspace.Watch
}

// Linearizable reports whether Call.Linearizable is true of any of the unit's calls, or a watched key was absent.
func (u *Unit) Linearizable() bool {
	for _, watch := range u.Watched {
		if watch.WasAbsent() {
			return true
		}
	}
	return slices.ContainsFunc(u.Calls, Call.Linearizable)
}

// Member is what commands need of the member that runs them.
type Member interface {
	// Permit returns an error unless the caller's token has the given access.
	Permit(context.Context, ...access.Need) error
	// Subscriptions counts this member's subscriptions that a message on a channel would reach.
	Subscriptions(channel string) int
}

// Result is the outcome of a Unit.
type Result struct {
	Reply resp.Value
	// Messages are to be published once the unit's write has applied.
	Messages []*pb.Message
}

// execution is one run of a Unit.
type execution struct {
	ctx      context.Context
	keys     *keyspace.Keyspace
	member   Member
	messages []*pb.Message
	// reservedBytes counts towards maxUnitBytes. messageBytes is the part of it that the messages take.
	reservedBytes, messageBytes int
}

// Run runs the unit. The result is valid only if keys.Err returns nil afterwards.
//
// A command that gives an error reply has changed nothing. As in Redis, a transaction then goes on, and a script keeps
// what it has done so far. Only a failure of the Keyspace undoes a whole unit.
func (u *Unit) Run(ctx context.Context, keys *keyspace.Keyspace, member Member) Result {
	x := &execution{ctx: ctx, keys: keys, member: member}
	defer keys.EndUnit()
	if !u.Transaction {
		reply := x.runCall(u.Calls[0])
		x.reserve(reply.Size())
		return Result{reply, x.messages}
	}
	for key := range u.Watched {
		keys.Fail(member.Permit(ctx, access.Read(key.Database.Collection()))) // The connection may have changed its token since WATCH.
	}
	if keys.Err() != nil || keys.AnyChanged(u.Watched) {
		return Result{Reply: resp.NullArray}
	}
	replies := make([]resp.Value, len(u.Calls))
	for i := 0; i < len(u.Calls) && keys.Err() == nil; i++ {
		replies[i] = x.runCall(u.Calls[i])
		if x.reserve(replies[i].Size()); i > 0 {
			keys.Pace()
		}
	}
	return Result{resp.Array(replies...), x.messages}
}

// runCall checks the token's access, and runs one call.
func (x *execution) runCall(call Call) resp.Value {
	c := &invocation{execution: x, Call: call}
	if call.Has(Reads | Writes) {
		// A call that runs a script needs only read access here, since the script may only read. Each command that the
		// script calls is checked when it runs.
		c.permit(call.Database, call.Has(Writes) && !call.Has(RunsScript))
	}
	var reply resp.Value
	if !c.failed() {
		reply = call.run(c)
	}
	if c.failed() {
		return c.failure
	}
	if call.Has(Writes) && !call.Has(RunsScript) {
		for _, arg := range call.Args {
			x.reserve(len(arg) + resp.ArgumentOverhead)
		}
	}
	return reply
}

// reserve counts memory that the unit keeps until its end.
func (x *execution) reserve(bytes int) {
	if x.reservedBytes += bytes; x.reservedBytes > maxUnitBytes {
		x.keys.Fail(errcode.New(errcode.Invalid, "a command, a transaction or a script may write and return up to %d MiB; split it", maxUnitBytes>>20))
	}
	x.keys.Reserve(bytes)
}
