// Package node is one running member. It connects Raft (package consensus), the state machine (fsm) and the other
// members (cluster). It offers the operations that the doors translate their protocols into: Do, Evaluate, Read,
// Watch, Status, Verify, ResetClock and ChangeMembers. Any member takes any request, and forwards to the leader
// the part that only the leader can do.
//
// Invariants:
//
//   - Only the leader puts a time into the log, and only while a majority of voters agrees with its clock.
//   - A linearizable read hides every record that is due, and no later read shows such a record again, whoever
//     leads then. The comment at the top of read.go says why.
//   - A command that fails as Unavailable can never apply. If it still might, the error is OutcomeUnknown.
//   - Every error of a request is an errcode.Error or the error of a context.
//
// Start reading at Start in node.go. Then follow a write from Do (write.go) through atLeader (leader.go) to the
// log (package proposer), and a read from Read (read.go). term.go starts everything that only a leader does.
//
// The package is internal to the server and not for import: it may change in any release.
package node
