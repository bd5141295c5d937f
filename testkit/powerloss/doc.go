// Package powerloss lets a test cut the power to a file, so that the writes which
// were not synced are lost. It is for tests only.
//
// It works beneath the code under test, which opens, maps and writes a real file
// as it always does. A seccomp filter hands each fsync and fdatasync of the process
// to this package, which then records the file's content as what is on the disk.
// After a power failure, that content is put back in the file.
//
// It models the content and the length of a file, and not its directory entry. It
// needs Linux 5.19 or later, and no privileges. The filter cannot be removed from a
// process, so the package is built only with the tag powerloss.
package powerloss
