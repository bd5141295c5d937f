package redis

import (
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// maxTransactionBytes bounds the total size of the commands that a transaction queues and of the keys that it watches.
const maxTransactionBytes = 2 * limit.BatchBytes

// transaction is what a connection has watched and queued for its next EXEC. Nothing is read or locked until then.
type transaction struct {
	// open is set after MULTI. rejected is set once a command could not be queued.
	open, rejected bool
	queued         []queuedCommand
	// database is the database of the next queued command. A queued SELECT changes it.
	database keyspace.Database
	watched  map[keyspace.Key]keyspace.Watch
	// account counts the memory of queued and watched. It is nil while both are empty.
	account *admission.Account
	// spansRequests is set if part of the transaction came in an earlier request.
	spansRequests bool
}

// queuedCommand is a call of a command on keys or, if session is set, of a sessionCommand.
type queuedCommand struct {
	command.Call
	session *sessionCommand
}

// idle is called before the connection waits for its client. If other requests need the transaction's memory during the
// wait, admission calls revoke.
func (t *transaction) idle(revoke func()) {
	if t.account != nil {
		t.account.Idle(revoke)
		t.spansRequests = true
	}
}

// resume ends the idle state that idle began, and reports whether the transaction still has its memory.
func (t *transaction) resume() bool { return t.account == nil || t.account.Resume() }

// reserveForTransaction counts the memory of arguments that the connection keeps until its transaction ends.
func (c *connection) reserveForTransaction(args []string) error {
	t, size := &c.transaction, keyspace.ElementBytes
	if t.account == nil {
		t.account = c.Node.Admission().OpenAccount(c.ctx)
	}
	for _, arg := range args {
		size += len(arg) + resp.ArgumentOverhead
	}
	if t.account.Used()+size > maxTransactionBytes {
		return errcode.New(errcode.Invalid, "a transaction's commands and watched keys come to more than %d MiB; split it", maxTransactionBytes>>20)
	}
	return t.account.Take(size)
}

func (c *connection) endTransaction() {
	if c.transaction.account != nil {
		c.transaction.account.Close()
	}
	c.transaction = transaction{}
}

func (c *connection) multi([]string) resp.Value {
	if c.transaction.open {
		return resp.Errorf("ERR MULTI calls can not be nested")
	}
	c.transaction.open, c.transaction.database = true, c.database
	return resp.OK
}

func (c *connection) execWithoutMulti([]string) resp.Value {
	return resp.Errorf("ERR EXEC without MULTI")
}

func (c *connection) discard([]string) resp.Value {
	if !c.transaction.open {
		return resp.Errorf("ERR DISCARD without MULTI")
	}
	c.endTransaction()
	return resp.OK
}

func (c *connection) watch(args []string) resp.Value {
	t, names := &c.transaction, args[1:]
	if t.open {
		return resp.Errorf("ERR WATCH inside MULTI is not allowed")
	}
	watches := make([]keyspace.Watch, len(names))
	err := c.reserveForTransaction(names)
	if err == nil {
		_, err = c.Node.Read(c.ctx, node.Linearizable, access.Read(c.database.Collection()), func(r *query.Reader) error {
			keys := keyspace.New(r)
			for i, name := range names {
				watches[i] = keys.Watch(keyspace.Key{Database: c.database, Name: name})
			}
			return keys.Err()
		})
	}
	if err != nil {
		// Make the next EXEC fail. A client may have pipelined its transaction behind the WATCH, and that must not run
		// without the watch.
		t.rejected = true
		return c.errorReply(err)
	}
	if t.watched == nil {
		t.watched = map[keyspace.Key]keyspace.Watch{}
	}
	for i, name := range names {
		key := keyspace.Key{Database: c.database, Name: name}
		if _, watching := t.watched[key]; !watching {
			t.watched[key] = watches[i]
		}
	}
	return resp.OK
}

func (c *connection) unwatch([]string) resp.Value {
	c.endTransaction()
	return resp.OK
}

// queue adds a command to the open transaction. session is nil for a command on keys.
func (c *connection) queue(session *sessionCommand, call command.Call) resp.Value {
	t := &c.transaction
	var err error
	if session != nil && !session.has(afterExec) {
		err = errcode.New(errcode.Invalid, "Lapse does not support '%s' inside MULTI", call.Args[0])
	} else if !t.rejected {
		err = c.reserveForTransaction(call.Args)
	}
	if t.rejected = t.rejected || err != nil; err != nil {
		return command.ErrorReply(err)
	}
	if call.Database = t.database; !t.rejected {
		t.queued = append(t.queued, queuedCommand{call, session})
	}
	if session == sessionCommands["select"] {
		if db, reply := command.ParseDatabase(call.Args[1]); !reply.IsError() {
			t.database = db
		}
	}
	return resp.Status("QUEUED")
}

// exec ends the open transaction, and turns its queued commands into one unit.
func (p *pipeline) exec() {
	t := p.transaction
	p.transaction = transaction{}
	if t.account != nil {
		defer t.account.Close()
	}
	if t.spansRequests {
		defer p.flush() // The memory of the commands from earlier requests is counted only by t.account, so they must run before it is closed.
	}
	if t.rejected {
		p.replyInOrder("exec", resp.Errorf("EXECABORT Transaction discarded because of previous errors."))
		return
	}
	unit := &command.Unit{Transaction: true, Watched: t.watched}
	for _, q := range t.queued {
		if q.session == nil {
			unit.Calls = append(unit.Calls, q.Call)
		}
	}
	if !p.prepare("exec", unit) {
		return
	}
	if len(unit.Calls) == len(t.queued) {
		p.addUnit("exec", unit)
	} else if p.flush(); !p.closing {
		p.execWithSessionCommands(unit, t.queued)
	}
}

// execWithSessionCommands runs a transaction's unit, and then its session commands, and writes all their replies in
// order.
func (c *connection) execWithSessionCommands(unit *command.Unit, queued []queuedCommand) {
	results := c.runUnits([]*command.Unit{unit})
	if results == nil {
		return
	}
	result := results[0]
	if result.Reply.Kind != resp.KindArray {
		c.writeResult("exec", unit, result)
		return
	}
	// Each reply is written as soon as it is made, since nothing has counted the memory of the session commands' replies.
	resp.BeginArray(c.out, len(queued))
	size := result.Reply.Size()
	for replies := result.Reply.Items; len(queued) > 0 && !c.closing; queued = queued[1:] {
		var reply resp.Value
		if q := queued[0]; q.session != nil {
			reply = q.session.run(c, q.Args)
		} else {
			reply, replies = replies[0], replies[1:]
		}
		c.writeLarge(size+reply.Size(), func() { c.write(reply) })
	}
	c.writeReply("exec", noReply)
}
