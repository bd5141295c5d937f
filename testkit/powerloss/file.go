//go:build powerloss

package powerloss

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"syscall"
)

// tracked holds each *File by its path.
var tracked sync.Map

// Survival says which unsynced writes reach the disk before the power fails.
// The zero value is that none does.
type Survival struct {
	// Share is the probability, from 0 to 1, that an unsynced sector survives.
	Share float64
	Seed  uint64
}

// File is a file whose power can be cut.
type File struct {
	path string

	mu sync.Mutex
	// changed is signalled when syncs are no longer held.
	changed sync.Cond
	// durable is what the disk holds.
	durable      image
	off, holding bool
	held         int
	// syncsLeft, if positive, counts down to the sync during which the power fails.
	syncsLeft int
	survival  Survival
	// err is a failure to read the real file.
	err error
}

// Track begins to record the syncs of a file, and takes what it holds now as
// durable. The file need not exist yet, but its directory must.
func Track(path string) (*File, error) {
	if err := interceptSyncs(); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, err
	}
	f := &File{path: filepath.Join(dir, filepath.Base(path))}
	f.changed.L = &f.mu
	if f.durable, err = readImage(f.path); err != nil {
		return nil, err
	}
	tracked.Store(f.path, f)
	return f, nil
}

// Close lets the held syncs go on, and stops tracking the file.
func (f *File) Close() {
	tracked.Delete(f.path)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.holding = false
	f.changed.Broadcast()
}

// sync stands in for the system call, and returns its result.
func (f *File) sync() syscall.Errno {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.held++; f.holding; {
		f.changed.Wait()
	}
	f.held--
	if f.syncsLeft--; f.syncsLeft == 0 {
		f.cut(f.survival)
	}
	if f.off {
		return syscall.EIO
	}
	f.durable = f.read()
	return 0
}

// read returns the real file's content. The caller holds mu.
func (f *File) read() image {
	content, err := readImage(f.path)
	f.err = errors.Join(f.err, err)
	return content
}

// HoldSyncs makes each sync wait, and write nothing, until the power is cut.
func (f *File) HoldSyncs() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.holding = true
}

// HeldSyncs counts the syncs that are waiting.
func (f *File) HeldSyncs() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.held
}

// CutPower freezes what the disk holds. The syncs that are held, and all later ones, fail with EIO.
func (f *File) CutPower(survival Survival) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cut(survival)
}

// CutPowerAtSync cuts the power as the nth sync from now begins, counting from 1.
func (f *File) CutPowerAtSync(n int, survival Survival) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.syncsLeft, f.survival = n, survival
}

// cut cuts the power, and decides which unsynced writes survive. The caller holds mu.
func (f *File) cut(survival Survival) {
	if !f.off {
		f.durable.takeSome(f.read(), survival.Share, rand.New(rand.NewPCG(survival.Seed, 0)))
	}
	f.off, f.holding = true, false
	f.changed.Broadcast()
}

// Off reports whether the power is cut.
func (f *File) Off() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.off
}

// RestorePower replaces the file's content with what the disk held when the
// power was cut. Whatever had the file open must have closed it.
func (f *File) RestorePower() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.off {
		return errors.New("the power has not been cut")
	}
	err := f.durable.write(f.path)
	f.durable, f.off, f.syncsLeft = f.read(), false, 0
	return errors.Join(err, f.err)
}
