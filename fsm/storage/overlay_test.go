package storage

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/keys"
)

func TestAnOverlayReadsLikeAMapWithTheSameChanges(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem()})
	must(err)
	defer func() { must(db.Close()) }()
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	letter := func() []byte { return []byte{byte('a' + random.IntN(12))} }
	for range 8 {
		key := letter()
		model[string(key)] = "stored"
		must(db.Set(key, []byte("stored"), nil))
	}
	for range 100 {
		overlay, want := OverlayOf(db), maps.Clone(model)
		for range 50 {
			if key, value := letter(), letter(); random.IntN(2) == 0 {
				overlay.Set(key, value)
				want[string(key)] = string(value)
			} else {
				overlay.Set(key, nil)
				delete(want, string(key))
			}
			key, value := letter(), ""
			_, err := Peek(overlay, key, func(v []byte) error { value = string(v); return nil })
			if must(err); value != want[string(key)] {
				t.Fatalf("%s is %q, want %q", key, value, want[string(key)])
			}

			span, limit, walk := keys.Span{Start: letter(), End: letter()}, 1+random.IntN(8), Walk
			var got, expected []string
			for _, key := range slices.Sorted(maps.Keys(want)) {
				if string(span.Start) <= key && key < string(span.End) {
					expected = append(expected, key+"="+want[key])
				}
			}
			if random.IntN(2) == 0 {
				walk = WalkBack
				slices.Reverse(expected)
			}
			must(walk(overlay, span, func(key, value []byte) error {
				if got = append(got, string(key)+"="+string(value)); len(got) == limit {
					return ErrStop
				}
				return nil
			}))
			if expected = expected[:min(limit, len(expected))]; !slices.Equal(got, expected) {
				t.Fatalf("the walk of %q gave %q, want %q", span, got, expected)
			}
		}
	}
}
