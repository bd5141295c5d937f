package powerloss

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
)

// Failure is a power failure that is yet to happen.
type Failure struct {
	// At is when the power fails. If AtSync is positive, the power fails sooner if the sync with that number begins
	// first. Syncs are counted from 1.
	At     time.Time
	AtSync int
	Survival
}

// survivorPath returns the path at which a power failure stores what would have survived of the directory dir.
func survivorPath(dir string) string { return dir + ".after-power-failure" }

// Schedule arranges a power failure for a directory. It treats the directory's present contents as durable, and records
// the syncs below it from then on. When the power fails, it writes the contents that would have survived to a directory
// next to dir, and kills the process. Another process then calls Restore.
func Schedule(dir string, f Failure) error {
	dir, err := realPath(dir)
	if err != nil {
		return err
	}
	s := &scheduled{Failure: f, dir: dir}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := interceptSyncs(); err != nil {
		return err
	}
	syncHandlers.Store(dir, syncHandler(s.sync))
	if s.durable, err = readTree(dir); err != nil {
		panic(fmt.Errorf("cannot read the files that are to lose power: %w", err)) // An error cannot be returned, because syncs may already be waiting for the handler.
	}
	time.AfterFunc(time.Until(f.At), func() {
		s.mu.Lock()
		s.fail()
	})
	return nil
}

// scheduled is a directory whose power is going to fail.
type scheduled struct {
	Failure
	dir string

	// mu is held during a sync, and from the failure on.
	mu      sync.Mutex
	durable *tree
	syncs   int
}

func (s *scheduled) sync(descriptor string) syscall.Errno {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.syncs++; s.syncs == s.AtSync {
		s.fail()
	}
	if err := s.durable.record(descriptor); err != nil {
		panic(fmt.Errorf("cannot record a sync: %w", err))
	}
	return 0
}

// fail cuts the power: it writes out what survives, and kills the process. It does not return. The caller holds mu.
func (s *scheduled) fail() {
	written, err := readTree(s.dir)
	partial := survivorPath(s.dir) + ".partial"
	if err == nil {
		err = s.durable.writeOut(partial, s.durable.root, written, s.chooser())
	}
	if err == nil {
		err = os.Rename(partial, survivorPath(s.dir))
	}
	if err == nil {
		err = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	if err != nil {
		panic(fmt.Errorf("cannot cut the power: %w", err))
	}
	select {}
}

// Restore replaces a directory with the contents that survived its power failure. It returns an error if no power
// failure has ended the process that used the directory.
func Restore(dir string) error {
	if _, err := os.Stat(survivorPath(dir)); err != nil {
		return fmt.Errorf("the power has not failed: %w", err)
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(survivorPath(dir), dir)
}
