// Package pb holds the messages that members store and exchange: log entries,
// stored state and the peer service. Field numbers are part of the data format.
//
// Start with log.proto for what a log entry holds, and state.proto for what is stored. No message or field of a
// released format may be renamed or renumbered, so a few keep names that the Go code does not use: a Tally is a
// collection's statistics, an Answer is a stored reply, a Departure is a task in a queue, and a Standing is the
// record of a member.
//
// Times are ttl.Time and durations are milliseconds.
package pb
