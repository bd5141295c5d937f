// Package humantime reads durations and times as people type them, for the
// flags of the command line and for the columns of an import.
//
// Text that can mean two things is refused, with an error that says why. The
// state machine must not use this package: what it accepts may grow from one
// release to the next, and replicas have to agree.
package humantime
