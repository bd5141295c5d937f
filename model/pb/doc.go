// Package pb holds the messages that members store and exchange: log entries,
// stored state and the peer service. Field numbers are part of the data format.
//
// Times are ttl.Time and durations are milliseconds.
package pb
