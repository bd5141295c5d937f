package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lapse/lapse/client"
)

const (
	// parallelism is how many collections are copied at once, and separately how many apply changes at once.
	// It bounds the records that are in memory.
	parallelism = 4
	// refreshIntervals is the time between two listings of the source while it is followed, in units of Interval.
	refreshIntervals = 10
)

// migration is the state of one call of Run.
type migration struct {
	Options
	db         *client.DB
	target     Target
	checkpoint *checkpoint
	// discard has the IDs of the target's collections that Recopy is to drop, by their names in the source.
	discard map[string]string

	copySlots, changeSlots *semaphore.Weighted
	read, changes          atomic.Int64
	// stoppedAt is when the migration was told to stop following; nil until then.
	stoppedAt atomic.Pointer[time.Time]

	// mu serializes the calls of the options' reporting functions, and guards phase and collections. Only the
	// goroutine of Run changes those two fields.
	mu          sync.Mutex
	phase       Phase
	collections []*collection
}

// Run migrates a source into the cluster of db. If ctx ends while changes are being followed, it applies those that
// are pending and goes on to the comparison. At any other time it saves the checkpoint and returns ErrInterrupted.
func Run(ctx context.Context, db *client.DB, o Options) error {
	status, err := db.Status(ctx)
	if errors.Is(err, client.ErrForbidden) {
		return fmt.Errorf("%w; a migration needs an admin token that is not limited to some collections", err)
	} else if err != nil {
		return err
	}
	m := &migration{
		Options: o, db: db, discard: map[string]string{}, phase: Checking,
		copySlots: semaphore.NewWeighted(parallelism), changeSlots: semaphore.NewWeighted(parallelism),
	}
	m.checkpoint, err = openCheckpoint(o.Checkpoint, savedState{Source: o.Source.String(), Cluster: status.ClusterID, Into: o.Into}, o.DryRun)
	if err != nil {
		return err
	}
	defer m.checkpoint.close()
	if m.target, err = o.Source.Target(o.Door, o.Into); err != nil {
		return err
	}
	defer m.target.Close()

	work, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	background.Go(func() { cancel(m.supervise(work, ctx.Done())) })
	if err = m.run(work, status.ClusterID, ctx.Done()); err != nil && work.Err() != nil {
		err = context.Cause(work)
	}
	cancel(nil)
	background.Wait()
	return errors.Join(err, m.checkpoint.save())
}

// supervise reports progress and saves the checkpoint until ctx ends. It returns an error, which aborts the migration,
// if a save fails, or if stop is closed without Follow or before the copy has ended.
func (m *migration) supervise(ctx context.Context, stop <-chan struct{}) error {
	ticker := time.NewTicker(m.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-stop:
			var following bool
			if m.locked(func() { following = m.Follow && m.phase != Checking && m.phase != Copying }); !following {
				return ErrInterrupted
			}
			stop = nil
		case <-ticker.C:
			m.locked(func() { m.Progress(m.progress()) })
			if err := m.checkpoint.save(); err != nil {
				return err
			}
		}
	}
}

func (m *migration) run(ctx context.Context, clusterID string, stop <-chan struct{}) error {
	if err := m.checkDoor(ctx, clusterID); err != nil {
		return err
	}
	definitions, err := m.definitions(ctx)
	if err != nil {
		return err
	}
	if m.Source.IsLapse(ctx) {
		m.locked(m.FromLapse)
	}
	if err := m.resume(ctx, definitions); err != nil {
		return err
	}
	if len(definitions) == 0 && len(m.discard) == 0 {
		return fmt.Errorf("%s does not exist, or has no collections to migrate", m.Source)
	}
	if len(m.checkpoint.state.Collections) > len(m.discard) {
		m.remark("resuming from %s", m.Checkpoint)
		// Following again can overwrite what the application has written to the target since.
		if m.Follow && m.checkpoint.state.Compared {
			if err := m.confirm("an earlier run was ready for the cutover, and following again can discard what was written to Lapse since. " +
				"Never do this after the cutover"); err != nil {
				return err
			}
		}
	}
	if _, err := m.addCollections(ctx, definitions); err != nil || m.DryRun {
		return err
	}
	all := slices.SortedFunc(maps.Values(m.checkpoint.state.Collections), func(a, b *savedCollection) int {
		return strings.Compare(a.Source.Name, b.Source.Name)
	})
	all = slices.DeleteFunc(all, func(s *savedCollection) bool { return m.excludes(s.Source.Name) })
	if _, err := m.openAll(ctx, all); err != nil {
		return err
	}
	if err := m.transfer(ctx, stop); err != nil {
		return err
	}
	if err := m.checkpoint.save(); err != nil {
		return err
	}
	return m.compare(ctx)
}

// transfer copies every collection, and with Follow applies their changes until stop is closed. Each collection has a
// goroutine, so that it is followed as soon as it has been copied.
func (m *migration) transfer(parent context.Context, stop <-chan struct{}) error {
	m.enter(Copying)
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	var workers sync.WaitGroup
	// start starts the goroutines of collections, and returns once they have been copied or have failed.
	start := func(all []*collection) {
		var copying sync.WaitGroup
		for _, c := range all {
			copying.Add(1)
			workers.Go(func() {
				if err := c.migrate(ctx, sync.OnceFunc(copying.Done)); err != nil {
					cancel(err)
				}
			})
		}
		copying.Wait()
	}
	refresh := func() {
		if added, err := m.refresh(ctx); err != nil {
			cancel(err)
		} else {
			start(added)
		}
	}
	start(m.collections) // This waits for the copies. Afterwards allCopied is false only if one has failed.
	if m.Follow && m.allCopied() {
		m.enter(Following)
		for m.stoppedAt.Load() == nil && ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-stop:
				m.stoppedAt.Store(new(time.Now()))
				m.enter(Draining)
			case <-time.After(refreshIntervals * m.Interval):
				refresh()
			}
		}
	}
	if ctx.Err() == nil && m.allCopied() {
		refresh() // A collection that has been created meanwhile is copied before the comparison.
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (m *migration) allCopied() bool {
	m.checkpoint.mu.Lock()
	defer m.checkpoint.mu.Unlock()
	return !slices.ContainsFunc(m.collections, func(c *collection) bool { return !c.saved.Complete })
}

// locked runs f with mu held. It is needed to call one of the options' reporting functions, to change phase or
// collections, and to read those outside the goroutine of Run.
func (m *migration) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *migration) remark(format string, args ...any) {
	m.locked(func() { m.Remark(fmt.Sprintf(format, args...)) })
}

func (m *migration) enter(phase Phase) {
	m.read.Store(0)
	m.locked(func() {
		m.phase = phase
		m.Progress(m.progress())
	})
}

// progress sums up the collections. The caller holds mu.
func (m *migration) progress() Progress {
	p := Progress{Phase: m.phase, Read: m.read.Load(), Changes: m.changes.Load()}
	m.checkpoint.mu.Lock()
	defer m.checkpoint.mu.Unlock()
	for _, c := range m.collections {
		p.Copied, p.Total, p.Waiting = p.Copied+c.saved.Copied, p.Total+max(c.saved.Total, c.saved.Copied), p.Waiting+len(c.saved.Waiting)
		p.LagMillis = max(p.LagMillis, c.lag().Milliseconds())
	}
	return p
}
