// Package lua runs Lua 5.1 code that is not trusted, within limits on work, memory and depth. It owns the values,
// the evaluator and the base, string, table and math libraries. It knows no Redis command.
//
// gopher-lua parses the source, and Compile turns the syntax tree into Go closures. gopher-lua's virtual machine is
// not used, because it allocates, hashes, compares and converts inside its instructions, where nothing can count the
// cost. Nearly every operator would have to be rewritten as a function call, and every library replaced.
//
// These invariants hold:
//   - Code whose time depends on its input calls State.Charge, code that allocates calls State.Allocate first, and
//     code that recurses calls State.Enter.
//   - A Lua error is a panic with an *Error, which pcall recovers. A stop (State.Stop), such as for a limit, is a
//     panic that only Run recovers.
//   - Runs share only Programs and frozen tables, and neither ever changes. All else belongs to one State.
//
// Start reading at limits.go and state.go, then compile.go.
//
// It is internal to the server and not for import: it may change in any release.
package lua
