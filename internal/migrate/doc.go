// Package migrate copies a live database of another system into Lapse, follows its changes, and compares the two.
// It owns the order of those steps and the checkpoint. The packages below it speak each system's protocol.
//
// These invariants make a migration safe to interrupt at any point:
//
//   - A Source has no method that writes.
//   - The position in a change stream is taken before a collection is copied.
//   - A change only names a key. The record is then read from the source, and written or deleted whole. So changes
//     can be repeated or reordered, and a record that has expired in Lapse comes back when the source renews it.
//   - A stream that cannot be resumed reports a gap. Both sides are then read in full, and the target is corrected.
//   - One goroutine writes each collection, so an older read never replaces a newer one.
//   - A collection is in the checkpoint before its first record is written to the target. The checkpoint records
//     only progress that the target already has.
//
// Start with source.go, which has what a source must provide, and then Run in run.go.
package migrate
