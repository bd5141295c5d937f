package redis

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/redis/batch"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script"
)

// dispatch answers a request's commands in order. Consecutive commands on keys are run together, as are whole
// transactions, so that a pipeline's writes share log entries.
func (c *connection) dispatch(commands []resp.Command) {
	p := &pipeline{connection: c}
	defer c.usedScripts.release()
	for _, next := range commands {
		if !c.closing {
			p.add(next)
		}
	}
	p.flush()
}

// pipeline has the commands of a request that have yet to be answered.
type pipeline struct {
	*connection
	waiting []waitingReply
	// units has the unit of each waiting reply that has one, in order. A unit (command.Unit) is a command on keys, or a
	// whole transaction.
	units []*command.Unit
}

// waitingReply is a command whose reply has not been written. If unit is set, the reply comes from running the unit.
// Otherwise it is already in reply.
type waitingReply struct {
	name  string
	unit  *command.Unit
	reply resp.Value
}

// add handles the request's next command. It either answers the command at once, or adds it to p.waiting.
func (p *pipeline) add(next resp.Command) {
	if next.Refusal != nil {
		// The command was refused before it was read, so its name is unknown, and the connection is closed. If it was
		// WATCH, MULTI or SELECT, running the later commands without it would do what the client did not intend.
		if p.flush(); !p.closing {
			p.writeReply(unknownCommand, command.ErrorReply(next.Refusal))
		}
		p.closing = true
		return
	}
	if len(next.Args) == 0 {
		return
	}
	name := strings.ToLower(next.Args[0])
	session, onKeys := sessionCommands[name], command.Lookup(name)
	if onKeys != nil && p.transaction.open {
		session = nil // A few commands, such as PING, are in both tables. In a transaction they run as part of its unit.
	}
	if refusal := p.check(name, session, onKeys, next.Args); refusal.IsError() {
		p.reject(name, refusal)
		return
	}
	call := command.Call{Spec: onKeys, Database: p.database, Args: next.Args}
	switch {
	case p.transaction.open && name == "exec":
		p.exec()
	case p.transaction.open && (session == nil || !session.has(notQueued)):
		p.replyInOrder(name, p.queue(session, call))
	case session != nil && session.has(onlyTransactionState):
		p.replyInOrder(name, session.run(p.connection, next.Args))
	case session != nil:
		if p.flush(); !p.closing {
			reply := session.run(p.connection, next.Args)
			p.writeLarge(reply.Size(), func() { p.writeReply(name, reply) })
		}
	case call.Has(command.Blocks):
		if p.flush(); !p.closing {
			p.block(call)
		}
	default:
		if unit := (&command.Unit{Calls: []command.Call{call}}); p.prepare(name, unit) {
			p.addUnit(name, unit)
		}
	}
}

// check returns an error reply if a command is unknown, malformed or not allowed now. session is the command's entry in
// sessionCommands, and onKeys its entry in package command's table. Either may be nil.
func (c *connection) check(name string, session *sessionCommand, onKeys *command.Spec, args []string) resp.Value {
	switch {
	case session == nil && onKeys == nil:
		return command.ErrUnknown(args)
	case session != nil && !command.FitsArity(session.arity, len(args)), session == nil && !command.FitsArity(onKeys.Arity, len(args)):
		return command.ErrArity(name)
	case c.needsToken() && (session == nil || !session.has(withoutToken)):
		c.request.Authenticated(false)
		return command.ErrorReply(errNoToken)
	case c.onlySubscribes() && (session == nil || !session.has(whileSubscribed)):
		return resp.Errorf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", name)
	case session != nil && !session.has(withoutToken):
		// The token may have been revoked since the connection logged in. A unit's token is checked when it runs.
		if err := c.Permit(c.ctx); err != nil {
			return command.ErrorReply(err)
		}
	}
	return resp.OK
}

// reject answers a command that cannot be run or queued. As in Redis, the EXEC of an open transaction then fails.
func (p *pipeline) reject(name string, refusal resp.Value) {
	p.transaction.rejected = p.transaction.rejected || p.transaction.open
	p.replyInOrder(name, refusal)
}

// replyInOrder gives a command a reply that is already known. The reply is written at once if no earlier reply is
// waiting, and otherwise waits behind the earlier ones.
func (p *pipeline) replyInOrder(name string, reply resp.Value) {
	if len(p.waiting) == 0 {
		p.writeReply(name, reply)
		return
	}
	p.waiting = append(p.waiting, waitingReply{name: name, reply: reply})
}

// prepare finds and compiles the script of each call in a unit that runs one. If that fails, it answers the unit with
// the error, and reports false.
func (p *pipeline) prepare(name string, unit *command.Unit) bool {
	for i, call := range unit.Calls {
		var err error
		if unit.Calls[i], err = p.withScript(call); err == nil {
			continue
		}
		if p.flush(); !p.closing {
			p.writeResult(name, unit, batch.Result{Err: err})
		}
		return false
	}
	return true
}

// addUnit adds a unit to those waiting.
func (p *pipeline) addUnit(name string, unit *command.Unit) {
	p.waiting, p.units = append(p.waiting, waitingReply{name: name, unit: unit}), append(p.units, unit)
}

// flush runs the waiting units, and writes every waiting reply.
func (p *pipeline) flush() {
	for len(p.units) > 0 {
		results := p.runUnits(p.units)
		if results == nil {
			break
		}
		size := 0
		for _, result := range results {
			size += result.Reply.Size()
		}
		if p.writeLarge(size, func() { p.writeResults(results) }); p.closing {
			break
		}
	}
	p.waiting, p.units = nil, nil
}

// writeResults writes the replies of the first len(results) units. It also writes the replies without a unit that wait
// between and after them, up to the next unit that has not run.
func (p *pipeline) writeResults(results []batch.Result) {
	for p.units = p.units[len(results):]; len(p.waiting) > 0; p.waiting = p.waiting[1:] {
		switch next := p.waiting[0]; {
		case next.unit == nil:
			p.writeReply(next.name, next.reply)
		case len(results) == 0:
			return
		default:
			p.writeResult(next.name, next.unit, results[0])
			results = results[1:]
		}
	}
}

// runUnits runs one or more units from the start of units, sends the messages that they have published, and returns
// their results.
//
// RESP has no reply for a write whose outcome is unknown. Then runUnits returns nil, and the connection is closed, as
// it would be by a Redis that has died.
func (c *connection) runUnits(units []*command.Unit) []batch.Result {
	results, err := c.runner.Run(c.ctx, c.token, units)
	switch {
	case errcode.Is(err, errcode.OutcomeUnknown):
		c.methods[unknownCommand].Answered(outcomeOf(err), time.Since(c.receivedAt))
		c.closing = true
		return nil
	case err != nil:
		results = make([]batch.Result, len(units))
		for i := range results {
			results[i].Err = err
		}
	}
	for _, result := range results {
		if len(result.Messages) > 0 {
			c.Node.Publish(c.ctx, result.Messages)
		}
	}
	return results
}

// replyOf returns the reply to a unit.
func (c *connection) replyOf(unit *command.Unit, result batch.Result) resp.Value {
	if result.Err == nil {
		return result.Reply
	}
	reply := c.errorReply(result.Err)
	if unit.Transaction && strings.HasPrefix(reply.Text, "ERR ") {
		return resp.Errorf("EXECABORT Transaction discarded because of: %s", strings.TrimPrefix(reply.Text, "ERR "))
	}
	return reply
}

// errorReply returns the reply for an error. If the member cannot serve, it also closes the connection after that reply, so
// that a client which knows other members tries one of them.
func (c *connection) errorReply(err error) resp.Value {
	if errcode.Is(err, errcode.OutcomeUnknown) {
		c.closing = true
		return noReply
	}
	c.closing = c.closing || errcode.Is(err, errcode.Unavailable) || errors.Is(err, context.Canceled)
	return command.ErrorReply(err)
}

// noReply is returned by a command that has written its replies itself, or that must get no reply.
var noReply = resp.Value{Kind: resp.KindNone}

// writeResult is writeReply for the result of a unit.
func (c *connection) writeResult(name string, unit *command.Unit, result batch.Result) {
	if result.Err == nil {
		c.writeReply(name, result.Reply)
		return
	}
	c.methods[name].Answered(outcomeOf(result.Err), time.Since(c.receivedAt))
	c.write(c.replyOf(unit, result))
}

// writeReply records that a command has been answered, and writes its reply.
func (c *connection) writeReply(name string, reply resp.Value) {
	method, outcome := c.methods[name], metrics.OK
	if method == nil {
		method = c.methods[unknownCommand]
	}
	if reply.IsError() {
		outcome = metrics.Failed(command.CodeOf(reply))
	}
	method.Answered(outcome, time.Since(c.receivedAt))
	c.write(reply)
}

func outcomeOf(err error) metrics.Outcome {
	if _, stopped := errors.AsType[script.LimitError](err); stopped {
		return metrics.Failed(errcode.Invalid)
	}
	if errors.Is(err, context.Canceled) {
		return metrics.Canceled
	}
	return metrics.Failed(errcode.As(err).Code)
}
