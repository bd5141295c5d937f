package node

import (
	"bytes"
	"context"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lapse/lapse/ttl"
)

// probeTrap is a clock that makes probes hang, since a member reads its clock to
// answer one. A probe that arrives while it is set is not answered during the test.
type probeTrap struct {
	ttl.Source
	set    atomic.Bool
	caught atomic.Int64
	test   context.Context
}

// trapProbes gives members one probeTrap from their next start on.
func trapProbes(t *testing.T, members ...*testMember) *probeTrap {
	trap := &probeTrap{Source: ttl.System(), test: t.Context()}
	for _, s := range members {
		s.config.Time = trap
	}
	return trap
}

func (p *probeTrap) Read() ttl.Reading {
	if p.set.Load() && bytes.Contains(debug.Stack(), []byte("peerService.Probe")) {
		p.caught.Add(1)
		<-p.test.Done()
	}
	return p.Source.Read()
}

func TestVoterIsAskedAgainWhenAReadProbeHangs(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 2, func(c *Config) { c.ElectionTimeout = time.Second })
	trap := trapProbes(t, r.members...)
	r.start(r.members...)
	term := r.makeLeader(r.leader())
	trap.set.Store(true)
	eventually(t, "a probe hangs", func() bool {
		if err := term.Confirm(within(t, 200*time.Millisecond)); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("without an answer from the other voter, a read gave %v", err)
		}
		return trap.caught.Load() > 0
	})
	trap.set.Store(false)
	if err := term.Confirm(within(t, forever)); err != nil {
		t.Fatalf("once the voter answered again, a read gave %v", err)
	}
}
