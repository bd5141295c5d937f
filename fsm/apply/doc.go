// Package apply executes the commands of one log entry. A Txn holds the entry's changes in memory, and commits them as
// one Pebble batch. Package fsm owns the store, and runs one Txn at a time. Its invariants are:
//
//   - What a command does depends on the state and the entry alone. No result depends on this machine's clock, on
//     the order of a map, or on how a query would be planned.
//   - A command is applied all or nothing. One that is refused is undone, and has the refusal as its result.
//   - Behaviour that a format has introduced runs only if Txn.hasFormat reports that format.
//
// # Where to start
//
// A write passes through these files:
//
//   - entry.go advances the clock, recognises retries, and dispatches each command.
//   - write.go finds the record of each operation, checks its condition, and computes the new body.
//   - save.go decides the record's deadline, from the operation, the default TTL and the collection's rules.
//   - record.go puts the record and its event in the transaction, which is in txn.go.
//   - commit.go derives the index entries and the statistics, and writes the batch.
//
// An expiry starts in sweep.go. It continues in record.go and commit.go, and in cascade.go if the record has children.
// Each of the other files has one feature, and they all share the transaction.
package apply
