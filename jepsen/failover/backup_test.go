package failover

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

// moveTo makes a node that is alone in its cluster the subject of the scene.
func (s *scene) moveTo(m *testcluster.Member) {
	s.t.Helper()
	s.Members = []*testcluster.Member{m}
	s.must(s.Start(s.ctx))
	s.db = s.dial(m.Address)
}

// refusesPosition demands that a watch from a revision of the old cluster is told why it cannot be.
func (s *scene) refusesPosition(collection string, revision uint64) {
	s.t.Helper()
	s.exits(1, fmt.Sprint("watch --no-follow ", collection, " --from ", revision), "restored or recovered")
}

func TestBackupUnderLoadIsRestoredAsANewCluster(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true})
	token := s.grant(client.Grant{Role: client.RoleRead, Collections: []string{"sessions"}})
	s.must(testcluster.Load(s.ctx, s.db, 5000, func(b *client.Batch, i int) { b.Put("m", key(i), strings.Repeat(key(i), 100)) }))
	session := need(s.db.Collection("sessions").Put(s.ctx, "ada", "body", client.TTL(time.Hour)))(t)
	s.dismiss(s.Members[2])

	// The two counters lie at either end of the records, and move together.
	step := func() error {
		_, err := s.db.Batch().Increment("m", "!", "n", 1).Increment("m", "~", "n", 1).Commit(s.ctx)
		return err
	}
	s.must(step())
	var writers errgroup.Group
	var done atomic.Bool
	for range 4 {
		writers.Go(func() (err error) {
			for err == nil && !done.Load() {
				err = step()
			}
			return err
		})
	}
	file := filepath.Join(t.TempDir(), "monday.lapse")
	s.lapse("backup "+file, "wrote "+file)
	done.Store(true)
	s.must(writers.Wait())
	lost := need(s.db.Collection("sessions").Put(s.ctx, "bob", "body"))(t)
	oldCluster := need(s.db.Status(s.ctx))(t).ClusterID

	for _, name := range []string{"m1", "m2"} {
		restored := s.NewNode(name)
		s.lapse(fmt.Sprint("restore ", file, " --json --data ", restored.DataDir), `"records":5003,"due":0`)
		s.moveTo(restored)
		var first, last struct{ N int }
		need(s.db.Collection("m").Get(s.ctx, "!", &first))(t)
		need(s.db.Collection("m").Get(s.ctx, "~", &last))(t)
		ada := need(s.db.Collection("sessions").Get(s.ctx, "ada", nil))(t)
		if first != last || !ada.ExpiresAt.Equal(session.ExpiresAt) || ada.Revision != session.Revision {
			t.Fatalf("the counters are %v and %v, and ada is %+v", first, last, ada)
		}
		s.exits(2, "get sessions bob --token "+token, "suspended")
		s.lapse("token resume " + token)
		s.exits(1, "get sessions bob --token "+token)
		s.exits(2, "get m ! --token "+token, "does not allow")
		s.refusesPosition("sessions", lost.Revision)
		next := need(s.db.Collection("sessions").Put(s.ctx, "cy", "body"))(t)
		if next.Revision <= lost.Revision || next.Revision >= 1<<53 || need(s.db.Status(s.ctx))(t).ClusterID == oldCluster {
			t.Fatalf("revision %d follows %d, or the cluster is still %s", next.Revision, lost.Revision, oldCluster)
		}
		s.lapse("watch sessions --from 0 --no-follow", "ada", "cy")
		lost = next
	}
	// The name that the old cluster kept out is free.
	s.Members = append(s.Members, s.Joiner("n3"))
	s.verify()
}

func TestPausedRestoreKeepsWhatFellDueForARescue(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true, Alone: true})
	token := s.grant(client.Grant{Role: client.RoleRead})
	file := filepath.Join(t.TempDir(), "monday.lapse")
	// The backup has to be taken while the record lives, however slow the machine.
	for life, live := 500*time.Millisecond, false; !live; life *= 2 {
		ada := need(s.db.Collection("sessions").Put(s.ctx, "ada", "body", client.TTL(life)))(t)
		s.lapse("backup --overwrite " + file)
		live = time.Now().Before(ada.ExpiresAt)
	}
	s.await("ada has expired", func() bool {
		return errors.Is(errOf(s.db.Collection("sessions").Get(s.ctx, "ada", nil)), client.ErrNotFound)
	})
	s.lapse("token revoke " + token)

	restored := s.NewNode("m1")
	s.lapse(fmt.Sprint("restore ", file, " --paused --json --data ", restored.DataDir), `"due":1`)
	s.moveTo(restored)
	s.exits(1, "get sessions ada")
	s.lapse("scan sessions --include-expired", "ada")
	s.lapse("rescue sessions --ttl 1h", "rescued 1 record")
	s.lapse("policy resume sessions")
	s.lapse("get sessions ada --raw", "body")
	// The token was revoked after the backup, and must not work again.
	s.exits(2, "get sessions ada --token "+token, "suspended")
	s.lapse("token revoke " + token)
	s.exits(2, "get sessions ada --token "+token, "revoked")
}

func TestKilledRestoreIsNotServedAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Alone: true})
	s.lapse("put c ada 1")
	file, restored := need(s.command("backup", "-").Output())(t), s.NewNode("m1")
	restore := s.command("restore", "-", "--data", restored.DataDir)
	in := need(restore.StdinPipe())(t)
	s.must(restore.Start())
	need(in.Write(file[:len(file)-1]))(t)
	s.await("the restore has begun", func() bool {
		_, err := os.Stat(filepath.Join(restored.DataDir, "restoring"))
		return err == nil
	})
	s.must(restore.Process.Kill())
	_ = restore.Wait() // It was killed.
	s.refusesToStart(restored, "run lapse restore again")

	restore = s.command("restore", "-", "--data", restored.DataDir)
	restore.Stdin = bytes.NewReader(file)
	s.must(restore.Run())
	s.moveTo(restored)
	s.lapse("get c ada --raw", "1")
	s.exits(2, "restore /dev/null --data "+restored.DataDir, "is locked by another lapse")
}
