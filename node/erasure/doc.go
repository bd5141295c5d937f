// Package erasure removes released data from one member's files within a bound, and keeps track of how far it has
// got. Data is released when the state machine no longer has it: the record is removed or overwritten, and no event
// or stored reply holds it. It is then still in the Raft log and in Pebble's tables.
//
// Each member erases by itself, in passes. A pass changes nothing that can be read, so it needs no log entry of its
// own and no format. The invariants are:
//
//   - The member keeps a time, progress.through. Everything that was released before that time is gone from the
//     member's files, durably. The time advances only when a pass has ended, or while nothing has been released
//     since the last pass.
//   - A crash can only make that time earlier. After a start, the member assumes that there is something to erase.
//   - A member does no work while no data has been released.
//
// Start with progress.go, which has that time, and then eraser.go, which runs the passes. The work of a pass is in
// fsm/storage/erase.go and internal/consensus/logstore/rewrite.go.
package erasure
