package nemesis

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/wait"
)

// syncDelays are what a slow disk adds to each sync. The longest is more than ten election timeouts, after which a
// member takes its disk to hang.
var syncDelays = []time.Duration{20 * time.Millisecond, 150 * time.Millisecond, 700 * time.Millisecond, 3500 * time.Millisecond}

// slowDisk delays the syncs of the leader or of a follower.
func (l *Local) slowDisk(ctx context.Context, r *Round) (string, error) {
	victim, err := l.pickVictim(ctx, r, 3)
	if err != nil {
		return "", err
	}
	delay := syncDelays[r.Rand.IntN(len(syncDelays))]
	err = victim.Inject(ctx, func(f *inject.Faults) { f.SyncDelay = delay })
	wait.For(ctx, delay)
	return fmt.Sprintf("%s by %v", victim.Name, delay), err
}

// Disk is a small file system that holds a member's data.
type Disk interface {
	// Fill takes all the free space, and returns a function that gives it back.
	Fill() (release func() error, _ error)
	Close() error
}

// fillDisk takes all the free space of the leader's or a follower's disk. Healing gives it back.
func (l *Local) fillDisk(ctx context.Context, r *Round) (string, error) {
	victim, err := l.pickVictim(ctx, r, 2)
	if err != nil {
		return "", err
	}
	before := len(victim.Log())
	if l.emptyDisk, err = l.Disks[victim].Fill(); err != nil {
		return victim.Name, err
	}
	return victim.Name, landedIf(await(ctx, 3*time.Second, func() bool { return strings.Contains(victim.Log()[before:], "the disk is nearly full") }))
}
