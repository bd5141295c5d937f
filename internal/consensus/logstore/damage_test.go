package logstore

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
)

// contents is all that Raft can learn from the store.
func contents(s *Store) string {
	first, last := s.bounds()
	term, termErr := s.GetUint64([]byte("CurrentTerm"))
	voteTerm, candidate, voteErr := s.readNumber([]byte(voteKey))
	text := fmt.Sprintln(first, last, term, termErr, voteTerm, string(candidate), voteErr, s.snapshot)
	for index := first; index <= last; index++ {
		var e raft.Log
		err := s.GetLog(index, &e)
		text += fmt.Sprintln(e.Index, e.Term, e.Type, string(e.Data), string(e.Extensions), err)
	}
	return text
}

func (f *fixture) flip(offset int, mask byte) {
	file, err := os.OpenFile(f.path, os.O_RDWR, 0)
	f.must(err)
	b := []byte{0}
	_, err = file.ReadAt(b, int64(offset))
	f.must(err)
	_, err = file.WriteAt([]byte{b[0] ^ mask}, int64(offset))
	f.must(err)
	f.must(file.Close())
}

// The head of each page is its structure, and the rest is sampled.
func TestFlippedBitIsRefusedOrChangesNothing(t *testing.T) {
	f := open(t)
	f.grow(1, 12, 1, 700)
	f.grow(13, 13, 1, 9000)
	f.grow(14, 14, 2, 10)
	f.state.applied = 3
	f.must(f.snapshotAt(3, 1))
	f.must(f.SetUint64([]byte("CurrentTerm"), 2))
	f.must(f.SetUint64([]byte(voteTermKey), 2))
	f.must(f.Set([]byte(voteCandidateKey), []byte("n2")))
	want := contents(f.Store)
	f.must(f.Close())
	sound, err := os.ReadFile(f.path)
	f.must(err)
	used, refused := len(bytes.TrimRight(sound, "\x00")), 0
	sound = sound[:used+4*os.Getpagesize()]
	for offset := range used {
		if inPage := offset % os.Getpagesize(); inPage >= 96 && (sound[offset] == 0 || offset%11 != 0) {
			continue
		}
		mask := byte(1) << (offset / os.Getpagesize() * offset % 7)
		f.flip(offset, mask)
		if s, err := Open(f.path, f.state, nil); err != nil {
			refused++
		} else if got := contents(s); s.Close() != nil || got != want {
			t.Fatalf("with %#x at %d flipped, the store holds:\n%.300s\nwant:\n%.300s", mask, offset, got, want)
		}
		f.must(os.WriteFile(f.path, sound, 0o600))
	}
	if refused < 300 {
		t.Fatalf("only %d flips were refused", refused)
	}
}

func TestEntryThatIsDamagedUnderARunningMemberIsNotGivenOut(t *testing.T) {
	f := open(t)
	f.must(f.StoreLog(&raft.Log{Index: 1, Term: 1, Data: []byte("a write of ada's")}))
	f.reopen()
	file, err := os.ReadFile(f.path)
	f.must(err)
	f.flip(bytes.Index(file, []byte("ada's")), 1)
	if err := f.GetLog(1, &raft.Log{}); err == nil || f.Err() == nil || !strings.Contains(f.Err().Error(), "entry 1 fails its checksum") {
		t.Fatalf("the read gave %v, and the store has failed with %v", err, f.Err())
	}
}
