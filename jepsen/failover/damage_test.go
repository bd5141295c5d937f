package failover

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

// flip changes a bit wherever the files of a pattern hold a body.
func (s *scene) flip(pattern string, body []byte) {
	s.t.Helper()
	found, damaged := false, bytes.Clone(body)
	damaged[len(damaged)/2] ^= 1
	for _, path := range need(filepath.Glob(pattern))(s.t) {
		data := need(os.ReadFile(path))(s.t)
		found = found || bytes.Contains(data, body)
		s.must(os.WriteFile(path, bytes.ReplaceAll(data, body, damaged), 0o600))
	}
	if !found {
		s.t.Fatalf("no file %s holds the record", pattern)
	}
}

// putNoise writes records that no compression changes, and returns the body of one.
func (s *scene) putNoise(count, one int) (chosen []byte) {
	s.t.Helper()
	s.must(testcluster.Load(s.ctx, s.db, count, func(b *client.Batch, i int) {
		body := make([]byte, 1000)
		_, _ = rand.Read(body)
		if b.Put("c", key(i), body); i == one {
			chosen = body
		}
	}))
	return chosen
}

func (s *scene) holds(key string, want []byte) {
	s.t.Helper()
	var got []byte
	if need(s.db.Collection("c").Get(s.ctx, key, &got))(s.t); !bytes.Equal(got, want) {
		s.t.Fatalf("%s holds %x, want %x", key, got, want)
	}
}

// The damaged member is the only one that could give the entry to the member that lacks it.
func TestDamagedLogStopsItsMemberAndSpreadsToNoOther(t *testing.T) {
	t.Parallel()
	s := start(t)
	damaged := s.leader()
	behind, sound := s.Others(damaged)[0], s.Others(damaged)[1]
	behind.Kill()
	body := s.putNoise(20, 10)
	damaged.Kill()
	sound.Kill()
	s.flip(filepath.Join(damaged.DataDir, "raft.db"), body)
	s.must(behind.Start())
	s.refusesToStart(damaged, "is damaged", "raft.db", "fails its checksum", "move the directory away")
	s.exits(2, "recover --yes --data "+damaged.DataDir, "fails its checksum", "recover another member")

	s.must(damaged.Wipe())
	s.verify()
	s.holds(key(10), body)
}

func TestLoneMemberWithADamagedLogIsRecoveredFromItsState(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Alone: true})
	m, body := s.Members[0], s.putNoise(20, 10)
	s.must(m.Terminate())
	log := filepath.Join(m.DataDir, "raft.db")
	s.flip(log, body)
	s.refusesToStart(m, "is damaged", "raft.db")
	s.exits(2, "recover --yes --data "+m.DataDir, "move "+log+" away")

	s.must(os.Rename(log, filepath.Join(t.TempDir(), "raft.db")))
	s.lapse("recover --yes --data "+m.DataDir, "is missing")
	s.moveTo(m)
	s.holds(key(10), body)
	s.verify()
}

// inner is in the middle of a batch, so it shares no block of a table with what a start reads.
const inner = 625

// leadWithADamagedTable has n1 lead with a flipped bit in the body of the inner record, which it returns.
func (s *scene) leadWithADamagedTable() (damaged *testcluster.Member, body []byte) {
	body, damaged = s.putNoise(1000, inner), s.Members[0]
	s.verify()
	s.must(damaged.Terminate())
	s.flip(filepath.Join(damaged.DataDir, "state", "*", "*.sst"), body[100:132])
	s.must(s.Start(s.ctx))
	s.lapse("member transfer n1")
	return damaged, body
}

func TestDamagedTableIsNotSentToANewMember(t *testing.T) {
	t.Parallel()
	s := start(t, "--trailing-log", "16KiB")
	damaged, body := s.leadWithADamagedTable()
	s.count(func(progress func()) {
		// Until the log has been cut, it would serve in place of the state.
		for joiner := 0; damaged.Running(); joiner++ {
			progress()
			m := s.Joiner("r"+key(joiner), "--replica")
			s.admit(m)
		}
		s.ends(damaged, 1, "is damaged", ".sst", "checksum mismatch", "move the directory away")
		s.must(damaged.Wipe())
	})
	s.holds(key(inner), body)
}

func TestReadOfADamagedTableIsServedByAnotherMember(t *testing.T) {
	t.Parallel()
	s := start(t)
	damaged, body := s.leadWithADamagedTable()
	s.await("the client has turned to n1", func() bool { return need(s.db.Status(s.ctx))(t).Member == "n1" })
	s.holds(key(inner), body)
	s.ends(damaged, 1, "is damaged", ".sst", "checksum mismatch")
}
