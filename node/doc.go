// Package node is one running member. It wires Raft to the state machine and to
// the other members, and offers front doors the operations that they translate
// to: Do, Evaluate, Read, Watch, Status, Verify, ResetClock and ChangeMembers.
//
// Any node takes any request, and passes on to the leader what only that can
// do. Every error is a fault.Error, or that of a context.
//
// It is internal to the server and not for import: it may change in any release.
package node
