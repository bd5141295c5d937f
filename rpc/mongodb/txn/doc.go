// Package txn keeps the multi-document transactions of the MongoDB door.
//
// A transaction lives in the memory of one member until it commits. It reads a snapshot, with its own writes laid
// over the snapshot, and takes no locks. These must hold:
//
//   - It commits as one write of the log, on the condition that each record which it changes is still as the
//     transaction read it.
//   - It never shows a record that has expired, although its snapshot may still hold one.
//   - It does not commit a change if a record that it has read has expired meanwhile.
//   - The outcome of a commit is stored as a reply, whether or not it succeeds. A member that is asked to commit a
//     transaction which it does not have stores "no such transaction" as the outcome, unless one is stored already.
//     So an attempt to commit that is still in flight from another member cannot apply after the driver has been
//     told to start again.
//
// Start with Registry, and then Transaction.Read and Registry.Commit.
//
// It is internal to the server and not for import: it may change in any release.
package txn
