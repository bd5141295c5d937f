package nemesis

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/workload"
	"github.com/lapse/lapse/testkit/testcluster"
)

// keptCopies is how many of the latest backups and survivors are kept, and checked at the end of a run.
const keptCopies = 4

// dataCopy is a backup, or the data directory of a member that was killed.
type dataCopy struct {
	path, member string
	isBackup     bool
	// since is a time such that the copy must hold every write that was acknowledged before it.
	since time.Time
}

// copyPath returns an unused path beside a member's log.
func copyPath(m *testcluster.Member) string {
	return fmt.Sprint(m.LogPath, ".copy-", time.Now().UnixNano())
}

func (l *Local) keep(c dataCopy) (err error) {
	if l.copies = append(l.copies, c); len(l.copies) > keptCopies {
		err, l.copies = os.RemoveAll(l.copies[0].path), l.copies[1:]
	}
	return err
}

// backup takes a backup from a follower, and half of the time kills the leader meanwhile. It repeats a backup that fails.
func (l *Local) backup(ctx context.Context, r *Round) (string, error) {
	leader, followers, err := l.roles(ctx, r)
	if err != nil {
		return "", err
	}
	source, detail := followers[0], "from "+followers[0].Name
	if r.Rand.IntN(2) == 0 {
		delay := time.Duration(r.Rand.IntN(30)) * time.Millisecond
		detail += fmt.Sprintf(", and killed %s after %v", leader.Name, delay)
		killed := make(chan struct{})
		time.AfterFunc(delay, func() { leader.Kill(); close(killed) })
		defer func() { <-killed }()
	}
	backup := dataCopy{path: copyPath(source), member: source.Name, isBackup: true}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	for {
		file, err := os.Create(backup.path)
		if err != nil {
			return detail, err
		}
		backup.since = time.Now()
		_, err = r.Clients.Through(source.Name).Backup(ctx, file, nil)
		if err = errors.Join(err, file.Close()); err == nil {
			return detail, l.keep(backup)
		}
		if !isBenign(err) || !wait.For(ctx, 100*time.Millisecond) {
			return detail, errors.Join(err, os.Remove(backup.path))
		}
	}
}

// keepSurvivor kills a member, and copies its data directory, to recover from as if the others had been lost.
func (l *Local) keepSurvivor(ctx context.Context, r *Round) (string, error) {
	m := l.Members[r.Rand.IntN(len(l.Members))]
	survivor := dataCopy{path: copyPath(m), member: m.Name, since: time.Now()}
	reading, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	// A member answers a linearizable read only once it has applied every earlier write.
	if _, err := r.Clients.Through(m.Name).Collection("probes").Get(reading, "probe", nil); !errors.Is(err, client.ErrNotFound) {
		return m.Name, errors.Join(err, errMissed)
	}
	m.Kill()
	return m.Name, errors.Join(testcluster.CopyDir(survivor.path, m.DataDir), l.keep(survivor))
}

// CheckCopies restores each backup and recovers each survivor, with the commands of the manual. It starts each as a
// cluster of its own, and compares that with the feed of the run. It returns no verdict if there are no copies.
func (l *Local) CheckCopies(ctx context.Context, feed *workload.Feed, ops []history.Op) []history.Verdict {
	if len(l.copies) == 0 {
		return nil
	}
	v, backups, events := history.Verdict{Checker: "copies"}, 0, 0
	for _, c := range l.copies {
		if c.isBackup {
			backups++
		}
		err := l.open(ctx, c, func(ctx context.Context, db *client.DB) error {
			compared, err := feed.CheckCopy(ctx, &v, db, c.since, ops)
			events += compared
			return err
		})
		if err != nil {
			history.Fail(&v, []Fault(nil), "the copy of %s from %s: %v", c.member, history.Clock(c.since.UnixMilli()), err)
		}
	}
	survivors := len(l.copies) - backups
	l.copies = nil
	return []history.Verdict{v.Conclude(events > 0, "%d backups restored and %d survivors recovered; %d events compared", backups, survivors, events)}
}

// open makes a cluster of one member from a copy, calls use with a client of it, and then deletes both.
func (l *Local) open(ctx context.Context, c dataCopy, use func(context.Context, *client.DB) error) (err error) {
	if l.scratch == nil {
		l.scratch = map[string]*testcluster.Member{}
	}
	if l.scratch[c.member] == nil {
		l.scratch[c.member] = l.NewNode(c.member)
	}
	node := l.scratch[c.member]
	defer func() { err = errors.Join(err, node.Wipe(), os.RemoveAll(c.path)) }()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if c.isBackup {
		err = node.Run(ctx, "restore", c.path, "--data", node.DataDir)
	} else if err = os.Rename(c.path, node.DataDir); err == nil {
		err = node.Run(ctx, "recover", "--data", node.DataDir, "--yes")
	}
	if err == nil {
		err = errors.Join(node.Inject(ctx, func(f *inject.Faults) { f.ClockOffset = l.Timeline.Shift() }), node.Start())
	}
	if err != nil {
		return err
	}
	db, err := client.Dial(ctx, []string{node.Address}, l.Options()...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	// A survivor that was killed while its clock was set back doubts the present time.
	if _, err := db.AcceptClock(ctx); err != nil {
		return err
	}
	return use(ctx, db)
}
