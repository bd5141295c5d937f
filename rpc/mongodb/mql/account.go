package mql

import (
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/mongodb/code"
)

// queryMemory bounds the memory of one query, in bytes.
const queryMemory = 64 << 20

// Account counts the memory of one query. That memory also counts towards the member's limit.
type Account struct{ *admission.Account }

// Take adds bytes that the query now holds, or subtracts them if they are negative.
func (a *Account) Take(bytes int) error {
	if bytes > 0 && a.Used()+bytes > queryMemory {
		return code.QueryExceededMemoryLimitNoDiskUseAllowed.Errorf(
			"the query has exceeded its memory limit of %d MiB, and Lapse does not use the disk for it; index the field to sort by, narrow the filter, or give a limit", queryMemory>>20)
	}
	return a.Account.Take(bytes)
}

// Give subtracts bytes that the query no longer holds.
func (a *Account) Give(bytes int) { _ = a.Take(-bytes) } // Take fails only when it adds bytes.
