package logstore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hashicorp/raft"
)

func payload(index uint64) []byte { return fmt.Appendf(nil, "payload-%06d;", index) }

func (f *fixture) appendPayloads(from, through uint64, repeats int) {
	f.t.Helper()
	var entries []*raft.Log
	for index := from; index <= through; index++ {
		entries = append(entries, &raft.Log{Index: index, Term: 1, Data: bytes.Repeat(payload(index), repeats)})
	}
	f.must(f.StoreLogs(entries))
}

// onDisk returns the contents of every file in the store's directory.
func (f *fixture) onDisk() (all []byte) {
	f.must(filepath.WalkDir(filepath.Dir(f.path), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all = append(all, data...)
		return err
	}))
	return all
}

func TestRewriteRemovesDeletedEntriesFromTheDisk(t *testing.T) {
	f := open(t)
	f.state.format, f.state.applied = 2, 400
	f.appendPayloads(1, 1, largeEntry/10)
	f.appendPayloads(2, 500, 40)
	f.must(f.SetUint64([]byte("CurrentTerm"), 7))
	f.must(f.SetUint64([]byte(voteTermKey), 7))
	f.must(f.Set([]byte(voteCandidateKey), []byte("n2")))
	f.must(f.snapshotAt(400, 1))
	f.must(f.CutBefore(400))
	f.must(f.DeleteRange(491, 500))
	if !bytes.Contains(f.onDisk(), payload(200)) {
		t.Fatal("a deleted entry left the file by itself, so this test shows nothing")
	}

	f.must(f.Rewrite(t.Context()))
	files := f.onDisk()
	for index := uint64(1); index <= 500; index++ {
		if kept := index >= 400 && index <= 490; bytes.Contains(files, payload(index)) != kept {
			t.Errorf("entry %d: want it on the disk: %v", index, kept)
		}
	}
	f.appendPayloads(491, 495, 1)
	f.expect(400, 495, 1)
	term, _ := f.GetUint64([]byte("CurrentTerm"))
	candidate, _ := f.Get([]byte(voteCandidateKey))
	if snapshots, _ := f.List(); term != 7 || string(candidate) != "n2" || snapshots[0].Index != 400 {
		t.Errorf("after the rewrite: term %d, vote for %q, snapshot %+v", term, candidate, snapshots[0])
	}
}

func TestRewriteKeepsWhatIsAppendedAndVotedMeanwhile(t *testing.T) {
	const last, kept = 600, 100
	f := open(t)
	f.state.applied = last
	f.appendPayloads(1, 200, 1000)
	var writer sync.WaitGroup
	done := make(chan struct{})
	writer.Go(func() {
		defer close(done)
		for index := uint64(201); index <= last; index++ {
			err := f.Stage([]*raft.Log{{Index: index, Term: 1, Data: bytes.Repeat(payload(index), 1000)}}, func() {})
			if index%50 == 0 {
				err = errors.Join(err, f.SetUint64([]byte("CurrentTerm"), index), f.snapshotAt(index, 1), f.CutBefore(index-kept))
			}
			if err != nil {
				t.Error(err)
				return
			}
		}
	})
	for writing := true; writing; {
		select {
		case <-done:
			writing = false
		default:
			if err := f.Rewrite(t.Context()); err != nil {
				t.Error(err)
			}
		}
	}
	writer.Wait()
	f.expect(last-kept, last, 1) // Opening the store reads every entry.
	if term, _ := f.GetUint64([]byte("CurrentTerm")); term != last {
		t.Errorf("the term is %d, want %d", term, last)
	}
}

func TestCopyOfATruncatedLogIsNotUsed(t *testing.T) {
	f := open(t)
	f.appendPayloads(1, 10, 1)
	db, err := openBolt(f.path + copySuffix)
	f.must(err)
	c := &logCopy{from: f.bolt, to: db}
	_, err = c.copyEntries()
	f.must(err)
	f.must(f.DeleteRange(6, 10))
	f.grow(6, 10, 2, 1)
	if err := f.switchTo(c, 0); !errors.Is(err, errTruncated) {
		t.Errorf("switched to a copy with replaced entries: %v", err)
	}
	// This leaves the copy behind, as a crash would.
	f.must(db.Close())
	f.expect(1, 10, 2)
	if _, err := os.Stat(f.path + copySuffix); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a start left the copy in place: %v", err)
	}
}
