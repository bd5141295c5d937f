// Package fsm is the replicated state machine. It owns the commands, the Pebble
// key layout, the feed, and the stream in which state moves between members.
//
// It knows nothing of Raft or the network, and no result depends on this
// machine's clock. Its caller applies committed entries in order, passes every
// command through Validate and checks it against the cluster's format before it
// enters the log, and calls Sync before it cuts the log.
//
// It is internal to the server and not for import: it may change in any release.
package fsm
