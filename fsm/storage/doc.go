// Package storage runs Pebble for the state machine. It owns Pebble's options, the state's directory, flushes and
// compactions, and helpers to read keys and write batches. It knows what the keys mean only as far as their key
// spaces.
//
// Its invariants are:
//
//   - Pebble has no write-ahead log. A flush holds whole batches, so after a crash a store is as some earlier log
//     entry left it, and the Raft log supplies the rest.
//   - A marker file names the current store, and changes in one rename.
//   - A full disk makes flushes and compactions fail or wait, and does not stop the member. Any other failure is
//     permanent.
//   - Nothing here changes what can be read, so members may tune it differently.
//
// Start with directory.go and store.go. filesystem.go handles a full disk. partition.go and compactor.go replace
// Pebble's choice of compactions on a small disk. erase.go and manifest.go remove deleted data from the files.
package storage
