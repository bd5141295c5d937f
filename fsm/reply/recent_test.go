package reply

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
)

func TestRecentIDsMissNoStoredOneAndRuleOutNewOnes(t *testing.T) {
	const before, count = 1000, 5 * recentGeneration
	r, random := NewRecentIDs(before), rand.New(rand.NewPCG(1, 2))
	key := func(i int) []byte { return binary.AppendUvarint(nil, uint64(i)) }
	issued := make([]int64, count)
	for i := range issued {
		// Clients' clocks differ.
		if issued[i] = int64(before + 1 + i + random.IntN(500)); r.mayContain(key(i), issued[i]) {
			t.Fatalf("the new id %d is taken for a repeat", i)
		}
		r.add(key(i), issued[i])
	}
	for i, at := range issued {
		if !r.mayContain(key(i), at) {
			t.Fatalf("the id %d is ruled out", i)
		}
	}
	if !NewRecentIDs(before).mayContain(key(0), before) || len(r.young.hashes)+len(r.old.hashes) > 2*recentGeneration {
		t.Fatal("an id from before the start is ruled out, or the memory has no bound")
	}
}
