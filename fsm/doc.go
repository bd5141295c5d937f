// Package fsm is the replicated state machine. It applies the commands of committed log entries to Pebble, and
// publishes a read-only view of the state after each entry. It knows nothing of Raft or the network, and no result
// depends on this machine's clock. The comment on Machine lists the invariants.
//
// # Where to start
//
// apply.go decodes an entry, runs it in a transaction of package apply, and publishes the new view. That package has
// what each command does, and its documentation follows a write and an expiry through its files. expiry_index.go
// is how the leader's sweeper finds due records.
//
// Whether a record is due, counting its policy, its ancestors and holds, is decided in one place for reads and writes
// alike: state.Resolver.Resolve, in state/deadline.go.
//
// # Why an expired record never comes back
//
//   - A record is absent from the moment that it is due, whether or not it has been swept. The sweep only frees
//     its space and writes its event.
//   - Apply compares deadlines with the replicated clock, which is the highest stamp in the log. A new leader
//     whose clock is slower cannot lower it (apply/entry.go). The only command that lowers it first removes every due
//     record (apply/clock.go).
//   - A read may use the leader's time, which is ahead of the log. If the read has hidden a record by that time
//     alone, query.Reader.AheadOfClock says so, and the node commits a tick before it answers.
//   - A change of policy does not apply to a record that was due under an earlier policy
//     (policy.History.ApplyLaterVersions).
//   - A sweep can only remove, and each removal is checked again when it is applied (apply/sweep.go). So a late sweep
//     from an old leader can neither restore a record nor remove one that has been renewed.
//
// # Packages
//
// The packages under this one are layers. Each imports only those that are listed after it, and this package
// imports none of the first three.
//
//   - query reads a view: gets, scans, feeds and summaries.
//   - verify checks a view against itself, and hashes it.
//   - estimate says what a command will cost, before it is proposed.
//   - apply executes the commands of one entry.
//   - readahead fetches an entry's records in parallel, if the disk is slow.
//   - reply stores the replies that retries get.
//   - kinds has one table row for each kind of command and of operation, and says how to add one.
//   - auditlog stores the audit log, and keeps it within its bound.
//   - keyfilter has the Bloom filters by which a search for a key skips most of a feed.
//   - validate has the checks of a command that need no state.
//   - state decodes what is stored: views, the catalog, effective deadlines, the state stream.
//   - storage runs Pebble, and keeps it working on a full disk.
//   - keys is the layout of Pebble's keys.
//   - keyshape remembers, in memory, where a collection has keys for each kind of MongoDB _id.
//
// # What the caller must do
//
// The caller applies committed entries in order. Before a client's command enters the log, the caller passes it to
// kinds.Validate and checks it against the cluster's format. It calls Machine.Sync before it cuts the log.
//
// These packages are internal to the server and not for import: they may change in any release.
package fsm
