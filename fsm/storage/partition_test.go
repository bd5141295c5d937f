package storage

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"
)

func TestNarrowestRangeOverlapsEveryTable(t *testing.T) {
	for want, bounds := range map[string][]string{
		"c-e":             {"ac", "ez"},
		"c-c\x00":         {"ac", "cz"},
		"c\x00-c\x00\x00": {"ax", "cz"},
	} {
		var tables []table
		for _, b := range bounds {
			var next table
			next.Smallest, next.Largest = pebble.InternalKey{UserKey: []byte(b[:1])}, pebble.InternalKey{UserKey: []byte(b[1:])}
			tables = append(tables, next)
		}
		first, last := narrowestRange(tables)
		if got := fmt.Sprintf("%s-%s", first, last); got != want {
			t.Errorf("the range is %q, want %q", got, want)
		}
	}
}
