// Package state decodes the stored state, and holds the rules about it that reads and apply must agree on. It owns
// views, the catalog of collections and tokens, the effective deadline of a record, and the stream in which a
// whole state moves between members. It writes to Pebble only to import such a stream.
//
// Its invariants are:
//
//   - A View never changes, and has the catalog and the clock of the same log entry as its snapshot.
//   - Whether a record is due is decided by Resolver.Resolve, from the stored state alone.
//   - Apply depends on this package, so a change in what a function returns, or in the work that it counts, needs
//     a new format.
//
// Start with view.go, and then deadline.go. A record is stored as a pb.StoredRecord. Resolver.Describe, in
// record.go, turns that into the pb.Record that a client gets.
package state
