// Package validate has the checks of a request that need no state: names, sizes, documents, filters, rules and
// settings. Each function returns nil or the reason to refuse the request. Package kinds says which checks each
// kind of command and operation gets, and kinds.Validate runs them all. A door calls these functions directly to
// check its reads.
//
// These checks run before a command enters the log, so they may differ between releases. But apply also calls
// BodySize and ParseFilter, so a change in what those two accept needs a new format.
//
// names.go checks names and ids, operation.go the parts of a write, and command.go the other commands, apart from
// those that have a file of their own: action.go, audit.go, erase.go and hold.go.
package validate
