package node

import (
	"context"
	"sync/atomic"

	"github.com/lapse/lapse/model/errcode"
)

// gates bound the number of requests in progress. Package admission bounds their memory
// and processor time, and the leader's queue of writes has its own bounds.
type gates struct {
	requests, evaluations, watches *gate
	// frozen views keep deleted data on disk.
	frozen *gate
	// Each of these has its own, so that an operator gets through an overload,
	// and callers with no good token take no room from those with one.
	surveys, chores, strangers *gate
}

func newGates() gates {
	return gates{
		requests: newGate("requests", 16384, 0), evaluations: newGate("writes", 8192, 0), watches: newGate("watches", 4096, 0),
		frozen:  newGate("exports and backups", 4, 0),
		surveys: newGate("requests for the status", 16, 256), chores: newGate("audits and changes of members or the clock", 16, 0),
		strangers: newGate("requests with an unknown token", 1024, 0),
	}
}

// gate lets some through, has some more wait, and refuses the rest at once.
type gate struct {
	what    string
	inside  chan struct{}
	most    int32
	arrived atomic.Int32
}

func newGate(what string, inside, waiting int) *gate {
	return &gate{what: what, inside: make(chan struct{}, inside), most: int32(inside + waiting)}
}

// enter must be followed by leave, unless it fails.
func (g *gate) enter(ctx context.Context) error {
	if g.arrived.Add(1) > g.most {
		g.arrived.Add(-1)
		return errcode.New(errcode.Overloaded, "this member has %d %s in progress, which is the limit; slow down and try again", g.most, g.what)
	}
	select {
	case g.inside <- struct{}{}:
		return nil
	case <-ctx.Done():
		g.arrived.Add(-1)
		return ctx.Err()
	}
}

func (g *gate) leave() {
	<-g.inside
	g.arrived.Add(-1)
}
