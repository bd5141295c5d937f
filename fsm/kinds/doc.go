// Package kinds holds the properties of each kind of command and of each kind of operation, apart from what
// applying it does: how it is validated, what access it needs, which records it names, what it costs on disk, what
// class its reply has, and what the audit log records of it. Code elsewhere reads these facts from here, and keeps
// no lists of kinds of its own.
//
// There are two tables: commands, in command.go, and operations, in operation.go. An operation is one element of a
// write or of an import. To add a kind:
//
//  1. Add its field to the oneof in model/pb/log.proto, marked with the unreleased format.
//  2. Add its row to the table here. TestEveryKindHasACompleteRow fails until there is one.
//  3. Add its case to Txn.execute or recordOp.apply in package apply. TestEveryKindIsApplied fails until there is one.
//  4. Use it in fsm/testdata/golden/scenario. TestGoldenLogs fails until a golden log has it.
//
// Apply reads Command.ReplyClass, Command.Undoable, Command.Audit and Operation.Effect, so every member must agree on
// those. A change to one of them for an existing kind needs a new format.
package kinds
