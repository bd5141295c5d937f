//go:build smalldisk && linux

package failover

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/markers"
	"github.com/lapse/lapse/testkit/testcluster"
)

// A disk of this size has a reserve of 64 MiB, half of which is closed to all but removals.
const (
	mebibyte  = 1 << 20
	smallDisk = 160 * mebibyte
	valueSize = 32 << 10
)

var alone = testcluster.Config{Alone: true}

func TestSmallDiskThatThreeMembersShareIsNeverFilled(t *testing.T) {
	s := startOnDisks(t, testcluster.Config{}, 300*mebibyte)
	c := s.db.Collection("c")
	acknowledged := s.fill(c, 160, valueSize)
	s.keepsReserve(32 * mebibyte)
	s.holds(c, acknowledged)
	if stored := 3 * acknowledged * valueSize; stored < 100*mebibyte {
		t.Errorf("the members stored only %d bytes between them", stored)
	}
	s.expireAll(c)
	s.awaitWritable(140 * mebibyte)
	s.keepsReserve(16 * mebibyte)
	s.verify()
}

func TestSmallDiskOfAFollowerLimitsTheCluster(t *testing.T) {
	s := startOnDisks(t, testcluster.Config{}, smallDisk, 8<<30, 8<<30)
	s.must(s.db.TransferLead(s.ctx, "n2"))
	c := s.db.Collection("c")
	s.holds(c, s.fill(c, 8, 4_000_000))
	s.keepsReserve(16 * mebibyte)
	s.await("status names the disk, and what takes it", func() bool {
		warnings := strings.Join(need(s.db.Status(s.ctx))(t).Warnings, "\n")
		return strings.Contains(warnings, "the disk of n1 is nearly full") && strings.Contains(warnings, "records take")
	})
	need(c.Drop(s.ctx))(t)
	s.awaitWritable(80 * mebibyte)
	s.verify()
}

func TestSmallDiskTakesOverwritesOfItsOwnSize(t *testing.T) {
	const keys, writes = 1000, smallDisk / valueSize
	s := startOnDisks(t, alone, smallDisk)
	c := s.db.Collection("c")
	s.flood(16, writes, func(ctx context.Context, i int) error {
		// A compaction that is late may have a write refused, but never for long.
		for {
			if err := errOf(c.Put(ctx, key(i*7919%keys), incompressible(valueSize))); !errors.Is(err, client.ErrNoSpace) {
				return err
			}
		}
	})
	s.keepsReserve(32 * mebibyte)
	s.holds(c, keys)
}

func TestSmallDiskIsNotFilledByTouchesThatWriteToTheFeed(t *testing.T) {
	s := startOnDisks(t, testcluster.Config{Alone: true, Flags: []string{"--feed-size", "1GiB"}}, smallDisk)
	c := s.db.Collection("c")
	s.must(c.Configure(s.ctx, client.Feed(client.FeedValues)))
	need(c.Put(s.ctx, "large", incompressible(mebibyte)))(t)
	s.flood(160, math.MaxInt64, func(ctx context.Context, _ int) error { return errOf(c.Touch(ctx, "large", client.TTL(time.Hour))) })
	s.keepsReserve(16 * mebibyte)
	s.await("the refusal names the feed", func() bool {
		return strings.Contains(fmt.Sprint(errOf(c.Put(s.ctx, "new", "body"))), "the feed takes")
	})
	s.must(c.Configure(s.ctx, client.Feed(client.FeedOff)))
	s.awaitWritable(100 * mebibyte)
}

func TestSmallDiskPausesTheBuildOfAnIndex(t *testing.T) {
	// Each entry of the index repeats its record's key, which makes the index many times the size of the records.
	const records, tags, keySize = 1150, 100, 500
	s := startOnDisks(t, alone, smallDisk)
	c, other := s.db.Collection("c"), s.db.Collection("other")
	s.flood(16, 30*mebibyte/valueSize, func(ctx context.Context, i int) error {
		return errOf(other.Put(ctx, key(i), incompressible(valueSize)))
	})
	s.must(testcluster.Load(s.ctx, s.db, records, func(b *client.Batch, _ int) {
		values := make([]int32, tags)
		for i := range values {
			values[i] = rand.Int32()
		}
		b.Put("c", string(incompressible(keySize)), map[string]any{"tags": values})
	}))
	name := need(c.CreateIndex(s.ctx, client.Index{Fields: []string{"tags"}}))(t)
	s.await("status blames the index", func() bool {
		return strings.Contains(strings.Join(need(s.db.Status(s.ctx))(t).Warnings, ""), "indexes take")
	})
	s.keepsReserve(32 * mebibyte)
	need(other.Drop(s.ctx))(t)
	need(c.AwaitIndex(s.ctx, name))(t)
	s.must(c.DropIndex(s.ctx, name))
	s.awaitWritable(64 * mebibyte)
}

func TestSmallDiskThatAnotherProgramFillsStillExpires(t *testing.T) {
	s := startOnDisks(t, alone, smallDisk)
	m, kept, expiring := s.Members[0], s.db.Collection("kept"), s.db.Collection("expiring")
	need(kept.Put(s.ctx, "ada", "body"))(t)
	for _, restart := range []bool{false, true} {
		s.await("the member has a ballast", func() bool { return need(s.db.Status(s.ctx))(t).Members[0].Disk.Ballast > 0 })
		s.loadDue(expiring)
		if restart {
			m.Kill()
		}
		release := s.fillDisk()
		s.must(s.Start(s.ctx))
		s.must(expiring.Resume(s.ctx))
		s.awaitWritable(64 * mebibyte)
		s.holds(kept, 1)
		s.must(release())
	}
	s.verify()
}

// loadDue fills the disk with records that are due, in a collection whose sweep is paused.
func (s *diskScene) loadDue(c *client.Collection) {
	s.t.Helper()
	need(c.Put(s.ctx, "first", "body"))(s.t)
	s.must(c.Pause(s.ctx))
	s.fill(c, 16, valueSize, client.TTL(time.Millisecond))
}

func TestSmallDiskThatTheLastReleaseHasFilledIsRecovered(t *testing.T) {
	old := need(testcluster.LastRelease().Build(t.Context(), t.TempDir()))(t)
	s := startOnDisks(t, testcluster.Config{Alone: true, Binary: old, Flags: []string{"--min-free", "1"}}, smallDisk)
	m, kept, expiring := s.Members[0], s.db.Collection("kept"), s.db.Collection("expiring")
	need(kept.Put(s.ctx, "ada", "body"))(t)
	s.loadDue(expiring)
	m.Kill()
	need(m.AwaitExit(s.ctx))(t) // With so small a reserve it has most likely died by itself.
	s.fillDisk()

	m.SetProgram(testcluster.Program{Binary: binary})
	s.must(m.Start("--keep-format"))
	s.must(m.AwaitReady(s.ctx))
	s.must(expiring.Resume(s.ctx))
	// The log gives up to 48 MiB by itself, so more than that shows that the records have been compacted away.
	s.awaitWritable(96 * mebibyte)
	s.holds(kept, 1)

	s.must(m.Terminate())
	m.SetProgram(testcluster.Program{Binary: old})
	s.verify()
	s.holds(kept, 1)
}

func TestSmallDiskWithNothingToGiveUpIsWaitedFor(t *testing.T) {
	s := startOnDisks(t, alone, smallDisk)
	m, c := s.Members[0], s.db.Collection("c")
	need(c.Put(s.ctx, "ada", "body"))(t)
	s.await("the member has a ballast", func() bool { return need(s.db.Status(s.ctx))(t).Members[0].Disk.Ballast > 0 })
	var releases []func() error
	s.logs(m, "the ballast has been deleted", func() { releases = append(releases, s.fillDisk()) })
	releases = append(releases, s.fillDisk())

	// Settings are let through however full the disk is, so they use up the free pages of the log.
	var acknowledged time.Duration
	s.await("the log has no room", func() bool {
		brief, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		if c.Configure(brief, client.DefaultTTL(acknowledged+time.Hour)) == nil {
			acknowledged += time.Hour
		}
		return strings.Contains(m.Log(), "no room for the log")
	})
	for _, release := range releases {
		s.must(release())
	}
	s.awaitWritable(0)
	if ttl := need(c.Info(s.ctx))(t).DefaultTTL; ttl < acknowledged {
		t.Errorf("the default TTL is %v, and %v was acknowledged", ttl, acknowledged)
	}
	s.verify()
}

func TestSmallDiskWithNoRoomToStartSaysSo(t *testing.T) {
	s := startOnDisks(t, alone, smallDisk)
	m := s.Members[0]
	s.must(m.Wipe())
	s.fillDisk()
	s.must(m.Start())
	if status := need(m.AwaitExit(s.ctx))(t); status != 2 || !strings.Contains(m.LogTail(1), "is full") {
		t.Errorf("the member ended with %d, after %q", status, m.LogTail(1))
	}
}

func TestSmallDiskThatTakesNoNewDataStillErases(t *testing.T) {
	s := startOnDisks(t, alone, smallDisk)
	records, key, body := s.db.Collection("records"), markers.New(), markers.New()
	need(records.Put(s.ctx, key, body))(t)
	acknowledged := s.fill(records, 4, 64<<10)
	s.requireOnDisk(2, key, body)
	if receipt := need(records.Erase(s.ctx, key))(t); receipt.Erased != 1 {
		t.Errorf("the receipt is %+v", receipt)
	}
	s.requireOnDisk(0, key, body)
	s.holds(records, acknowledged)
	s.keepsReserve(mebibyte)
}
