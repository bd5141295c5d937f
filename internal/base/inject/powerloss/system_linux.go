package powerloss

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification and response are struct seccomp_notif and struct
// seccomp_notif_resp, as described in seccomp_unotify(2).
type notification struct {
	id            uint64
	thread, flags uint32
	call, arch    uint32
	instruction   uint64
	args          [6]uint64
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// interceptSyncs makes every later fsync and fdatasync of this process wait for answerSync.
var interceptSyncs = sync.OnceValue(func() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // Load the number of the system call.
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// These flags apply the filter to every thread, and keep the Go runtime's signals from interrupting a sync
	// that is being answered.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_TSYNC |
		unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV

	runtime.LockOSThread() // The prctl and seccomp calls must come from one thread.
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot set no_new_privs: %w", err)
	}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("cannot intercept syncs, which needs seccomp user notification and Linux 5.19: %w", errno)
	}
	go listen(listener)
	return nil
})

// listen runs for as long as the process does, since no sync could return without it.
func listen(listener uintptr) {
	for {
		var n notification
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) {
			go answerSync(listener, n)
		}
	}
}

func answerSync(listener uintptr, n notification) {
	answer := response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	descriptor := fmt.Sprintf("/proc/%d/fd/%d", n.thread, int32(n.args[0]))
	if handle := handlerOf(descriptor); handle != nil {
		answer = response{id: n.id, errno: -int32(handle(descriptor))}
	}
	ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer))
}

// ioctl makes a request on the seccomp listener. It reports false if the thread that called the sync has been
// interrupted, in which case that thread will repeat the call.
func ioctl(listener, request uintptr, argument unsafe.Pointer) bool {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, request, uintptr(argument)); {
		case errno == 0:
			return true
		case errors.Is(errno, unix.ENOENT):
			return false
		case !errors.Is(errno, unix.EINTR):
			panic(fmt.Errorf("cannot answer a sync: %w", errno))
		}
	}
}

// identify returns a file's handle. Unlike an inode number, a handle is never reused for a later file.
func identify(path string) (fileID, error) {
	handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	if err != nil {
		return "", fmt.Errorf("cannot get a handle for %s, which needs a file system such as ext4 or tmpfs: %w", path, err)
	}
	return fileID(handle.Bytes()), nil
}
