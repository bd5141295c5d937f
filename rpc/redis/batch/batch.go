// Package batch runs the Redis door's units against a node. A unit is a command, a transaction or a script.
//
// Units that only read are answered from one linearizable read. Units that write are evaluated as the other doors'
// updates are (node.Evaluation): read, compute, write on the condition that nothing read has changed, and otherwise
// start again. A round is one such evaluation. It holds the units of a pipeline, and also those of other connections
// that are waiting for the same key. So a hot key costs one write for each Raft round trip, however many clients use
// it.
//
// Invariants:
//
//   - A round has the effect of its units run one after another, at the instant at which its write applies.
//   - No unit fails because of what another unit does. A round is cut short before a unit that cannot be written, and
//     that unit then has a round of its own. Only a failure of the member, such as the lack of a leader, fails all the
//     waiting units.
//   - All the units of a round have the same token.
//
// Start with Runner.Run, and then round.go.
//
// It is internal to the server and not for import: it may change in any release.
package batch

import (
	"context"
	"slices"
	"sync"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
)

// maxUnits is how many units a round has at most.
const maxUnits = 500

// Runner runs the units of one member's connections.
type Runner struct {
	node   *node.Node
	member command.Member

	mu sync.Mutex
	// queues has the jobs that write, in order of arrival. The first job of each queue runs a round for itself and for
	// the jobs behind it.
	queues map[queueName][]*job
}

// queueName is what the jobs of one queue have in common: their token, and the first key that they write.
type queueName struct {
	token string
	key   keyspace.Key
}

// job is one call of Run that writes.
type job struct {
	units []*command.Unit
	// woken is closed once another job's round has set results or err, or once this job is the first of its queue.
	woken   chan struct{}
	results []Result
	err     error
}

// Result is the outcome of one unit.
type Result struct {
	command.Result
	// Err is set, and Result is empty, if the unit has failed as a whole and changed nothing.
	Err error
}

// NewRunner returns a Runner.
func NewRunner(n *node.Node, member command.Member) *Runner {
	return &Runner{node: n, member: member, queues: map[queueName][]*job{}}
}

// Run runs one or more units from the start of units, in order, and returns their results. token is the id of the token
// in ctx. ctx must not end when its client disconnects, since other clients' units may share the round.
//
// After an error none of the units has applied, unless the error is errcode.OutcomeUnknown.
func (r *Runner) Run(ctx context.Context, token string, units []*command.Unit) ([]Result, error) {
	units = units[:min(len(units), maxUnits)]
	if key, writes := firstWrittenKey(units); writes {
		j := &job{units: units, woken: make(chan struct{})}
		r.write(ctx, queueName{token, key}, j)
		return j.results, j.err
	}
	reading := &round{Runner: r, ctx: ctx, units: units}
	_, err := r.node.Read(ctx, node.Linearizable, access.Need{}, func(reader *query.Reader) error {
		_, err := reading.plan(reader)
		return err
	})
	return reading.results, err
}

// firstWrittenKey returns the first key of the first call that may write. The key's Name is empty for a script without
// keys.
func firstWrittenKey(units []*command.Unit) (key keyspace.Key, writes bool) {
	for _, unit := range units {
		if i := slices.IndexFunc(unit.Calls, command.Call.MayWrite); i >= 0 {
			if key.Database = unit.Calls[i].Database; len(unit.Calls[i].NamedKeys()) > 0 {
				key.Name = unit.Calls[i].NamedKeys()[0]
			}
			return key, true
		}
	}
	return key, false
}

// write queues a job, and returns once it has its results or its error.
func (r *Runner) write(ctx context.Context, name queueName, j *job) {
	r.mu.Lock()
	r.queues[name] = append(r.queues[name], j)
	waiting := r.queues[name]
	r.mu.Unlock()
	if waiting[0] != j {
		admission.From(ctx).Suspend()
		if <-j.woken; j.results != nil || j.err != nil {
			return
		}
		r.mu.Lock()
		waiting = r.queues[name]
		r.mu.Unlock()
	}
	finished := r.runRound(ctx, waiting)

	r.mu.Lock()
	defer r.mu.Unlock()
	// Wake the finished jobs, and then the job that is now first in the queue. Go's scheduler runs the goroutine that
	// was woken last first, so the next round starts without delay.
	waiting = r.queues[name]
	for _, other := range waiting[1:min(finished+1, len(waiting))] {
		close(other.woken)
	}
	if r.queues[name] = slices.Clone(waiting[finished:]); finished == len(waiting) {
		delete(r.queues, name)
	}
}

// runRound runs one round for as many of the leading jobs as fit. It returns the number of jobs, from the start, for
// which it has set the results or the error.
func (r *Runner) runRound(ctx context.Context, jobs []*job) (finished int) {
	writing := &round{Runner: r, ctx: ctx}
	for i, j := range jobs {
		if len(writing.units)+len(j.units) > maxUnits {
			jobs = jobs[:i]
			break
		}
		writing.units = append(writing.units, j.units...)
	}
	results, err := writing.write()
	for _, j := range jobs {
		// Stop at the first job that the round has not reached. But if the round has failed and nothing has applied,
		// all its jobs get the error. They would otherwise get the same error one after another, each perhaps after a
		// long wait.
		if len(results) == 0 && (err == nil || finished > 0 && errcode.Is(err, errcode.OutcomeUnknown)) {
			break
		}
		share := results[:min(len(results), len(j.units))]
		if results, finished = results[len(share):], finished+1; err == nil {
			j.results = share
		}
		j.err = err
	}
	return finished
}
