package expression

import (
	_ "embed" // For the list.
	"strings"
)

// reservedWords are DynamoDB's, with its misspellings. Lapse has no need to reserve
// them, but a test that passes here should not fail there.
//
//go:embed reserved.txt
var reservedWords string

var reserved = func() map[string]bool {
	words := map[string]bool{}
	for word := range strings.FieldsSeq(reservedWords) {
		words[word] = true
	}
	return words
}()
