package erasure

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/markers"
	"github.com/lapse/lapse/testkit/testcluster"
)

// byErase is the value of release.how for the markers that lapse erase has removed.
const byErase = "an erase"

// Check is the state of the check in one run. It fails if a member's files hold a marker that was released before the
// member's erased_through, or that an erase has given a receipt for. Once the faults are over, it also fails if the
// files hold a released marker for longer than Within. The members' clocks must not change meanwhile.
type Check struct {
	DB      *client.DB
	Members []*testcluster.Member
	// Within is the members' --erase-within. It also sets the pace of the check.
	Within time.Duration
	// ClockOffset is how far the members' clocks are ahead of this machine's.
	ClockOffset time.Duration

	live   []string
	rounds int

	mu       sync.Mutex
	released map[string]release
	// recoveredAt is when the cluster had recovered from the last fault; zero before that.
	recoveredAt time.Time
	verdict     history.Verdict
	// These count the searches of a member, and the markers that had to be gone at the last search: because the member
	// had reported them erased (dueByReport), or because Within had passed (dueByBound).
	searches, dueByReport, dueByBound int
	// sawLog is set once a marker has been found in a log.
	sawLog bool
}

// release says how a marker was released, and a time by which that had happened.
type release struct {
	how string
	by  time.Time
}

func (c *Check) release(how string, by time.Time, markers []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released == nil {
		c.released = map[string]release{}
	}
	for _, marker := range markers {
		c.released[marker] = release{how, by}
	}
}

// Watch searches the members' files again and again, until ctx ends.
func (c *Check) Watch(ctx context.Context) {
	for wait.For(ctx, c.Within/7) {
		_, _ = c.searchAll(ctx) // A fault can keep it from getting the status, or from reading a member's files.
	}
}

// searchAll searches each member's files, and returns whether it has found every live marker in the tables of each.
func (c *Check) searchAll(ctx context.Context) (sawLive bool, _ error) {
	status, err := c.DB.Status(ctx)
	if err != nil {
		return false, err
	}
	sawLive = true
	for _, m := range c.Members {
		var through time.Time
		if i := slices.IndexFunc(status.Members, func(listed client.Member) bool { return listed.Name == m.Name }); i >= 0 && status.Members[i].Reachable {
			through = status.Members[i].ErasedThrough
		}
		if status.Erasure.Through.After(through) {
			through = status.Erasure.Through
		}
		c.mu.Lock()
		began, released := time.Now(), maps.Clone(c.released)
		c.mu.Unlock()
		found, err := markers.Search(vfs.Default, m.DataDir)
		if err != nil {
			return false, err
		}
		c.checkSearch(m.Name, found, released, through.Add(-c.ClockOffset), began)
		sawLive = sawLive && !slices.ContainsFunc(c.live, func(marker string) bool { return !found.In(marker, ".sst") })
	}
	return sawLive, nil
}

// checkSearch checks what a search of one member has found. The search began after the member had reported the time
// through as its erased_through, and after the markers in released were released.
func (c *Check) checkSearch(member string, found markers.Found, released map[string]release, through, began time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.searches, c.dueByReport, c.dueByBound = c.searches+1, 0, 0
	for marker, r := range released {
		c.sawLog = c.sawLog || found.In(marker, "raft.db")
		var broken string
		if !c.recoveredAt.IsZero() && r.by.After(c.recoveredAt) && began.Sub(r.by) > c.Within {
			c.dueByBound, broken = c.dueByBound+1, fmt.Sprintf("%v after that", began.Sub(r.by).Round(time.Millisecond))
		}
		if r.how == byErase {
			broken = "after its receipt"
		} else if r.by.Before(through) {
			c.dueByReport, broken = c.dueByReport+1, fmt.Sprintf("although erased_through is %v later", through.Sub(r.by).Round(time.Millisecond))
		}
		if broken != "" && found[marker] != nil {
			history.Fail[time.Time](&c.verdict, nil, "%s holds a marker that %s released, %s, in %v", member, r.how, broken, found[marker])
		}
	}
}

// AfterFaults runs once the faults are over, while the workloads and Plant go on. It waits for the members to catch up with
// their erasure, and then checks the bound on a busy cluster.
func (c *Check) AfterFaults(ctx context.Context) error {
	if err := c.awaitErasedThrough(ctx, time.Now()); err != nil {
		return err
	}
	c.mu.Lock()
	c.recoveredAt = time.Now()
	c.mu.Unlock()
	wait.For(ctx, c.Within*8/5)
	return c.eraseOne(ctx)
}

// Finish runs once everything else has stopped. It checks the bound on a cluster that has become idle.
func (c *Check) Finish(ctx context.Context) history.Verdict {
	// This search checks the erase that AfterFaults has made, before the wait below gives the members more time.
	_, searchErr := c.searchAll(ctx)
	c.removeInEveryWay(ctx)
	wait.For(ctx, c.Within)
	sawLive, err := c.searchAll(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.verdict.Checker = "erasure"; err != nil || searchErr != nil {
		return c.verdict.Conclude(false, "the files could not be searched: %v", errors.Join(searchErr, err))
	}
	return c.verdict.Conclude(sawLive && c.sawLog && c.dueByReport > 0 && c.dueByBound > 0,
		"%d searches of a member's files for %d released markers, of which %d had to be gone by erased_through and %d by the bound of %v; "+
			"live markers found in every member's tables: %v, and released ones in a log: %v",
		c.searches, len(c.released), c.dueByReport, c.dueByBound, c.Within, sawLive, c.sawLog)
}

func (c *Check) awaitErasedThrough(ctx context.Context, t time.Time) error {
	catchUpBound := c.Within + time.Minute
	ctx, cancel := context.WithTimeout(ctx, catchUpBound)
	defer cancel()
	var last client.Erasure
	for wait.For(ctx, c.Within/50) {
		if status, err := c.DB.Status(ctx); err == nil {
			if last = status.Erasure; last.Through.After(t.Add(c.ClockOffset)) {
				return nil
			}
		}
	}
	return fmt.Errorf("erasure has not caught up %v after the last fault: %+v", catchUpBound, last)
}

// Fail records that the cluster did not do what the check asked of it.
func (c *Check) Fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	history.Fail[time.Time](&c.verdict, nil, "%v", err)
}
