// Package powerloss lets a test cut the power to files, so that the writes which were not synced are lost. The released
// binary does not contain it.
//
// It works beneath the code under test, which opens, maps and writes real files as it always does. A seccomp filter hands
// each fsync and fdatasync of the process to this package, which then records the file's content as what is on the disk.
//
// File models the content and the length of one file, for a test in the same process. Schedule models a whole directory,
// with the names in it, and ends the process.
//
// It needs Linux 5.19 or later, and no privileges. The filter cannot be removed from a process, so the tests that install
// it are built only with the tag powerloss.
package powerloss
