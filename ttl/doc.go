// Package ttl owns time: deadlines, the cluster's clock and the sweeper.
//
// Invariants:
//
//   - A record is absent from its deadline on. Due is the only comparison of a deadline with the time.
//   - The cluster's time does not go backwards, unless an operator resets it, and a leader uses its wall clock
//     only after a majority has agreed with it.
//   - The sweeper keeps no state of its own that a new leader would need.
//
// Start with deadline.go, then Clock and Sweeper. The package does no I/O and imports nothing else of Lapse. It
// reaches storage, the log and the machine's clocks through the interfaces Index, Leader and Source.
//
// It is internal to the server and not for import: it may change in any release.
package ttl
