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

// dispatch answers a request's commands in order. Commands on keys that follow each other are run together, as are whole
// transactions, so that a pipeline's writes share log entries.
func (c *connection) dispatch(commands []resp.Command) {
	p := &pipeline{connection: c}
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
	// steps has the steps of those waiting that have one.
	steps []*command.Step
}

// waitingReply is a command whose reply has not been written. That reply is its step's if it has one.
type waitingReply struct {
	name  string
	step  *command.Step
	reply resp.Value
}

// add takes the request's next command. It is answered at once, or added to those waiting.
func (p *pipeline) add(next resp.Command) {
	if next.Refusal != nil {
		p.reject(unknownCommand, command.ErrorReply(next.Refusal))
		return
	}
	if len(next.Args) == 0 {
		return
	}
	name := strings.ToLower(next.Args[0])
	own, onKeys := sessionCommands[name], command.Lookup(name)
	if onKeys != nil && p.transaction.open {
		own = nil // A few commands are in both tables.
	}
	if refusal := p.check(name, own, onKeys, next.Args); refusal.IsError() {
		p.reject(name, refusal)
		return
	}
	call := command.Call{Spec: onKeys, Database: p.database, Args: next.Args}
	switch {
	case p.transaction.open && name == "exec":
		p.exec()
	case p.transaction.open && (own == nil || !own.has(notQueued)):
		p.answer(name, p.queue(own, call))
	case own != nil && own.has(onlyTransactionState):
		p.answer(name, own.run(p.connection, next.Args))
	case own != nil:
		if p.flush(); !p.closing {
			reply := own.run(p.connection, next.Args)
			p.writeLarge(reply.Size(), func() { p.finish(name, reply) })
		}
	case call.Has(command.Blocks):
		if p.flush(); !p.closing {
			p.block(call)
		}
	default:
		p.addStep(name, &command.Step{Calls: []command.Call{p.withScript(call)}})
	}
}

// check returns an error reply if a command is unknown, malformed or not allowed now. own and onKeys are its rows in the
// two tables, and may be nil.
func (c *connection) check(name string, own *sessionCommand, onKeys *command.Spec, args []string) resp.Value {
	switch {
	case own == nil && onKeys == nil:
		return command.ErrUnknown(args)
	case own != nil && !command.FitsArity(own.arity, len(args)), own == nil && !command.FitsArity(onKeys.Arity, len(args)):
		return command.ErrArity(name)
	case c.needsToken() && (own == nil || !own.has(withoutToken)):
		c.request.Authenticated(false)
		return command.ErrorReply(errNoToken)
	case c.onlySubscribes() && (own == nil || !own.has(whileSubscribed)):
		return resp.Errorf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", name)
	case own != nil && !own.has(withoutToken):
		// The token may have been revoked since the connection logged in. A step's token is checked when it runs.
		if err := c.Permit(c.ctx); err != nil {
			return command.ErrorReply(err)
		}
	}
	return resp.OK
}

// reject answers a command that cannot be run or queued. As in Redis, that dooms an open transaction.
func (p *pipeline) reject(name string, refusal resp.Value) {
	p.transaction.rejected = p.transaction.rejected || p.transaction.open
	p.answer(name, refusal)
}

// answer gives a command a reply that does not depend on the steps before it.
func (p *pipeline) answer(name string, reply resp.Value) {
	if len(p.waiting) == 0 {
		p.finish(name, reply)
		return
	}
	p.waiting = append(p.waiting, waitingReply{name: name, reply: reply})
}

func (p *pipeline) addStep(name string, step *command.Step) {
	p.waiting, p.steps = append(p.waiting, waitingReply{name: name, step: step}), append(p.steps, step)
}

// flush runs the waiting steps, and writes every waiting reply.
func (p *pipeline) flush() {
	for len(p.steps) > 0 {
		results := p.runSteps(p.steps)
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
	p.waiting, p.steps = nil, nil
}

// writeResults writes the replies of the first steps, and those that wait between and behind them.
func (p *pipeline) writeResults(results []batch.Result) {
	for p.steps = p.steps[len(results):]; len(p.waiting) > 0; p.waiting = p.waiting[1:] {
		switch next := p.waiting[0]; {
		case next.step == nil:
			p.finish(next.name, next.reply)
		case len(results) == 0:
			return
		default:
			p.finishStep(next.name, next.step, results[0])
			results = results[1:]
		}
	}
}

// runSteps runs the first of some steps, sends the messages that they have published, and returns their results.
//
// RESP has no reply for a write whose outcome is unknown. Then runSteps returns nil, and the connection is closed, as it
// would be by a Redis that has died.
func (c *connection) runSteps(steps []*command.Step) []batch.Result {
	results, err := c.runner.Run(c.ctx, c.token, steps)
	switch {
	case errcode.Is(err, errcode.OutcomeUnknown):
		c.methods[unknownCommand].Answered(outcomeOf(err), time.Since(c.receivedAt))
		c.closing = true
		return nil
	case err != nil:
		results = make([]batch.Result, len(steps))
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

// replyOf returns the reply to a step.
func (c *connection) replyOf(step *command.Step, result batch.Result) resp.Value {
	if result.Err == nil {
		return result.Reply
	}
	reply := c.failure(result.Err)
	if step.Transaction && strings.HasPrefix(reply.Text, "ERR ") {
		return resp.Errorf("EXECABORT Transaction discarded because of: %s", strings.TrimPrefix(reply.Text, "ERR "))
	}
	return reply
}

// failure returns the reply for an error. If the member cannot serve, it also closes the connection after that reply, so
// that a client which knows other members tries one of them.
func (c *connection) failure(err error) resp.Value {
	if errcode.Is(err, errcode.OutcomeUnknown) {
		c.closing = true
		return noReply
	}
	c.closing = c.closing || errcode.Is(err, errcode.Unavailable) || errors.Is(err, context.Canceled)
	return command.ErrorReply(err)
}

// noReply is returned by a command that has written its replies itself, or is to have none.
var noReply = resp.Value{Kind: resp.KindPush}

func (c *connection) finishStep(name string, step *command.Step, result batch.Result) {
	if result.Err == nil {
		c.finish(name, result.Reply)
		return
	}
	c.methods[name].Answered(outcomeOf(result.Err), time.Since(c.receivedAt))
	c.write(c.replyOf(step, result))
}

// finish records that a command has been answered, and writes its reply.
func (c *connection) finish(name string, reply resp.Value) {
	method, outcome := c.methods[name], metrics.OK
	if method == nil {
		method = c.methods[unknownCommand]
	}
	if reply.IsError() {
		outcome = metrics.Failed(command.CodeOf(reply))
	}
	if method.Answered(outcome, time.Since(c.receivedAt)); reply.Kind != noReply.Kind {
		c.write(reply)
	}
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
