package node

import (
	"cmp"
	"context"
	"sync"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Gets and writes that arrive together share what they can, and are otherwise
// as if each had come alone. One that has an error already is passed over.

// Lookup is one get, and its answer.
type Lookup struct {
	Collection string
	Key        []byte

	Record *pb.Record
	Err    error
}

// GetEach is linearizable, and returns the time by which the records were
// judged. Once their bodies come to some bytes, it leaves the rest unanswered.
func (n *Node) GetEach(ctx context.Context, lookups []Lookup, bytes int) ttl.Time {
	var sound []*Lookup
	for i := range lookups {
		if lookups[i].Err == nil {
			sound = append(sound, &lookups[i])
		}
	}
	if len(sound) == 0 {
		return n.Now()
	}
	now, err := n.Read(ctx, Linearizable, access.Need{}, func(r *fsm.Reader) error {
		room := bytes
		for _, l := range sound {
			if l.Record, l.Err = nil, n.Permit(ctx, access.Read(l.Collection)); l.Err == nil && room > 0 {
				l.Record, l.Err = r.Get(l.Collection, l.Key)
				room -= len(l.Record.GetBody())
			}
		}
		return nil
	})
	for _, l := range sound {
		l.Err = cmp.Or(err, l.Err)
	}
	return now
}

// Change is one command, and what Do would return for it.
type Change struct {
	Command *pb.Command

	Result *pb.Result
	Err    error
}

// DoEach applies commands in no order. The leader queues them together; unlike
// Do, it leaves it to the caller to follow the lead if that moves meanwhile.
func (n *Node) DoEach(ctx context.Context, changes []Change) {
	var commands []*pb.Command
	for i := range changes {
		if c := &changes[i]; c.Err == nil {
			if c.Err = n.checkCommand(ctx, c.Command); c.Err == nil {
				commands = append(commands, c.Command)
			}
		}
	}
	done, refusal := n.admitWrites(ctx, commands...)
	if refusal == nil {
		defer done()
	}
	t := n.leaderState.Load().term
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	queued := make([]*proposal, len(changes))
	for i := range changes {
		c := &changes[i]
		switch c.Err = cmp.Or(c.Err, refusal); {
		case c.Err != nil:
		case t == nil || t.checkUsable() != nil || n.checkNotClaimed() != nil:
			forwarding.Go(func() { c.Result, c.Err = n.doAdmitted(ctx, c.Command) })
		default:
			queued[i], c.Err = t.proposer.enqueue(ctx, c.Command)
		}
	}
	for i, next := range queued {
		if c := &changes[i]; next != nil {
			if c.Result, c.Err = t.proposer.await(ctx, next); c.Err == nil {
				c.Err = errcode.Decode(c.Result.Failure)
			}
			if c.Err == nil {
				c.Err = n.awaitHolds(ctx, c.Command, c.Result.Index)
			}
		}
	}
}
