package powerloss

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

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

// Track begins to record the syncs of a file, and treats its present content as
// durable. The file need not exist yet, but its directory must.
func Track(path string) (*File, error) {
	if err := interceptSyncs(); err != nil {
		return nil, err
	}
	dir, err := realPath(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	f := &File{path: filepath.Join(dir, filepath.Base(path))}
	f.changed.L = &f.mu
	if err := f.durable.read(f.path); err != nil {
		return nil, err
	}
	syncHandlers.Store(f.path, syncHandler(func(string) syscall.Errno { return f.sync() }))
	return f, nil
}

// Close lets the held syncs go on, and stops tracking the file.
func (f *File) Close() {
	syncHandlers.Delete(f.path)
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
	f.read(&f.durable)
	return 0
}

// read reads the real file's content. The caller holds mu.
func (f *File) read(into *image) { f.err = errors.Join(f.err, into.read(f.path)) }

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

// CutPower cuts the power, after which nothing more reaches the disk. The syncs that
// are held, and all later ones, fail with EIO.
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
		var written image
		f.read(&written)
		f.durable.takeSome(&written, survival.chooser())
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
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	err = errors.Join(f.durable.write(file), file.Close())
	f.read(&f.durable)
	f.off, f.syncsLeft = false, 0
	return errors.Join(err, f.err)
}
