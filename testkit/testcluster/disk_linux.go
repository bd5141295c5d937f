package testcluster

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/lapse/lapse/internal/base/fileblocks"
)

// Disk is a tmpfs of a fixed size. It is mounted in a namespace of its own, which ends
// with the program that made it, so nothing stays mounted. That needs the unshare, nsenter
// and mount commands, and either root or unprivileged user namespaces.
type Disk struct {
	// Path is its root, for this user's processes. Members keep their data on it by Member.UseDisk.
	Path string

	holder *exec.Cmd
	hold   io.Closer
	// mountPoint is an empty directory outside the namespace.
	mountPoint string
}

// NewDisk returns an empty disk of a size in bytes. It has to be closed.
func NewDisk(size int64) (*Disk, error) {
	mountPoint, err := os.MkdirTemp("", "lapse-disk-")
	if err != nil {
		return nil, err
	}
	// The shell keeps the namespace alive until its input is closed.
	const script = `mount -t tmpfs -o "size=$1" tmpfs "$2" && echo mounted && read -r _`
	args := []string{"--mount", "sh", "-c", script, "sh", fmt.Sprint(size), mountPoint}
	if os.Geteuid() != 0 {
		args = append([]string{"--map-root-user"}, args...)
	}
	d := &Disk{holder: exec.Command("unshare", args...), mountPoint: mountPoint}
	if err := d.mount(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot mount a small disk: %w", err), os.Remove(mountPoint))
	}
	d.Path = fmt.Sprintf("/proc/%d/root%s", d.holder.Process.Pid, mountPoint)
	return d, nil
}

func (d *Disk) mount() (err error) {
	var complaint bytes.Buffer
	d.holder.Stderr, d.holder.SysProcAttr = &complaint, &syscall.SysProcAttr{Setpgid: true}
	if d.hold, err = d.holder.StdinPipe(); err != nil {
		return err
	}
	output, err := d.holder.StdoutPipe()
	if err != nil {
		return err
	}
	if err := d.holder.Start(); err != nil {
		return err
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		return fmt.Errorf("%w: %s", d.holder.Wait(), bytes.TrimSpace(complaint.Bytes()))
	}
	return nil
}

// Close discards the disk. Its memory is freed once the members on it have ended.
func (d *Disk) Close() error {
	err := d.hold.Close()
	_ = d.holder.Wait() // The shell's read fails at the end of its input.
	return errors.Join(err, os.Remove(d.mountPoint))
}

// Free returns the bytes that are free.
func (d *Disk) Free() (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(d.Path, &stat)
	return int64(stat.Bavail) * stat.Bsize, err
}

// Fill takes all the free space, as another program might, and returns a function that gives it back.
func (d *Disk) Fill() (release func() error, _ error) {
	file, err := os.CreateTemp(d.Path, "filler-")
	if err != nil {
		return nil, err
	}
	// Allocating is quicker than writing. The writes below fill whatever space the allocation has left.
	free, err := d.Free()
	if err == nil && free > 0 && fileblocks.Allocate(file, free) == nil {
		_, err = file.Seek(0, io.SeekEnd)
	}
	for chunk := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(chunk) // The last write stores as much as fits.
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = nil
	}
	return func() error { return os.Remove(file.Name()) }, errors.Join(err, file.Close())
}

// UseDisk puts the member's data directory on a disk, which others may share. Call it before
// the first start. The paths of its binary and in its flags have to be absolute.
func (m *Member) UseDisk(d *Disk) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := filepath.Base(m.DataDir)
	m.DataDir = filepath.Join(d.Path, name)
	m.args[slices.Index(m.args, "--data")+1] = filepath.Join(d.mountPoint, name)
	// A member resolves the links in its directory's path, so it has to run inside the namespace.
	m.launcher = []string{"nsenter", "--target", fmt.Sprint(d.holder.Process.Pid), "--mount"}
	if os.Geteuid() != 0 {
		m.launcher = append(m.launcher, "--user", "--preserve-credentials")
	}
}
