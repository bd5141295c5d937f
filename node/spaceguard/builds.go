package spaceguard

import (
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/ttl"
)

// Building an index adds data in the sweeper's rounds, and a round cannot wait for room on the disk without
// delaying expiry. So the sweeper reads the expiry index through the Guard, which hides a build's work from it
// for as long as a large write would be delayed or refused.

// CollectionIDs implements ttl.Index.
func (g *Guard) CollectionIDs() []uint64 { return g.config.Machine.CollectionIDs() }

// Head implements ttl.Index.
func (g *Guard) Head(q ttl.Query) (ttl.Head, error) {
	machine := g.config.Machine
	head, err := machine.Head(q)
	if head.Upkeep == 0 || !machine.OnlyBuildsIndexes(q.Collection) {
		return head, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if decision := g.decideOnBuilds(); decision != diskspace.Admit {
		head.Upkeep, g.pausedBuilds[q.Collection] = 0, q.Now
		if decision == diskspace.Delay {
			g.wantReports()
		}
	}
	return head, err
}

// decideOnBuilds returns whether there is room for a round of an index's build. The caller holds mu.
func (g *Guard) decideOnBuilds() diskspace.Decision {
	const round = 1 << 20 // Any large cost would do, since each round is debited by its own estimate.
	decision, _ := g.decide(diskspace.Cost{Class: diskspace.NewData, State: round})
	return decision
}

// resumeBuilds tells the sweeper of the paused builds, if there is room for them again. The caller holds mu.
func (g *Guard) resumeBuilds() {
	if len(g.pausedBuilds) == 0 || g.decideOnBuilds() != diskspace.Admit {
		return
	}
	for collection, since := range g.pausedBuilds {
		g.config.NotifySweeper(collection, since)
	}
	clear(g.pausedBuilds)
}
