// Package consensus runs hashicorp/raft for one member, and holds every guard that Lapse puts around that
// library. No other package imports the library, apart from logstore below this one, and none of its types is in
// this package's interface. The package knows nothing of records, deadlines or clients.
//
// The interface is Run, which takes a Config, and two types. A Raft is one running instance of the library. A
// Leadership is a period with one leader; while that is this member, it offers Propose, Confirm, Transfer and
// the changes of members. Start reading at Run in raft.go, and then read leadership.go.
//
// # Invariants
//
//   - No entry commits before it is durable on a majority of voters, although the leader writes its own log
//     while it replicates.
//   - Confirm succeeds only if a majority of voters, each asked after the call began, knew no later term.
//   - The goroutines of one Leadership have all returned before those of the next begin.
//   - Every wait for the library ends with a context or with the instance, and leaves no goroutine behind.
//   - After a failure of the log store, the library is never told that the operation succeeded.
//
// # Guards
//
// Each item says what the library does, and what this package does about it. docs/architecture.md names the
// tests.
//
// In raft.go, leadership.go and election.go:
//
//   - Bootstrapping is two writes, and cannot be repeated after a crash between them. See bootstrap.
//   - LeaderCh drops changes. trackLeader reads Raft's state at each observation instead.
//   - Raft remembers a tail of the log that a snapshot has replaced. trackLeader restarts Raft.
//   - A follower takes up to three timeouts to notice a silent leader. watchLeaderTimeout makes it check on
//     time.
//
// In apply.go, confirm.go and future.go:
//
//   - A transfer of the lead can stay in progress for good. Propose notices, and has Raft restarted.
//   - AppliedIndex counts entries that are only queued. The state machine keeps its own index; see applier.
//   - VerifyLeader counts non-voters and old responses. Confirm asks the voters itself.
//   - A future can block for ever. Raft.await interrupts the wait.
//
// In store.go and stall.go:
//
//   - Raft panics if the store fails. failStopStore ends the calling goroutine, and the member stops.
//   - Committed entries wait in memory without a bound in bytes. pacedLog delays appends.
//   - The leader writes its log before it replicates. pacedLog does the write in the background
//     (logstore.Store.Stage), and transport.append holds back the followers' responses until it is durable.
//   - A leader whose disk hangs goes on sending heartbeats. DiskTimers detects that, and the transport stops
//     sending.
//
// In transport.go, replicate.go, heartbeat.go and split.go:
//
//   - The heartbeat fast path races with the main loop. SetHeartbeatHandler does not offer it.
//   - Heartbeats then wait behind a large append. transport.heartbeat reports a late heartbeat as answered, for
//     up to 2 s after such an append.
//   - A pipeline would bypass the checks in AppendEntries. AppendEntriesPipeline refuses to make one.
//   - An append has no bound in bytes, and a follower commits up to the end of its own log. cutPiece bounds
//     both.
//   - A failed append backs off for up to 10 s. AppendEntries retries by itself.
//   - Followers learn of a commit only with the next append. announceCommit tells them at once.
//   - A candidate whose pre-vote is refused waits a whole election timeout. RequestPreVote asks again.
//   - A pooled connection fails once after the other member restarts. transport.call repeats the call.
//   - Closing the transport leaves connections open. stream closes them.
//   - Decoding an entry takes time that grows with the square of its size. split sends a large one in parts.
//   - The log could be cut while a follower installs a snapshot. OldestNeeded says how much to keep.
//
// Package logstore has the guards on what Raft stores: a vote is one write, a snapshot is recorded only once the
// state is durable, the log agrees with the snapshot, and damage is detected. The handshake in package cluster
// ensures that a Raft connection reaches the member that it is meant for.
package consensus
