package reply

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func randomBytes(seed uint64, size int) []byte {
	random, data := rand.New(rand.NewPCG(seed, 0)), make([]byte, size)
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return data
}

func TestADeltaGivesItsTargetAndCostsAboutWhatHasChanged(t *testing.T) {
	// Bytes beside an edit can be written out too: those of a run too short to be found, or whose block has lost its place in the index.
	const perEdit = 16 * deltaBlock
	rapid.Check(t, func(t *rapid.T) {
		base := randomBytes(rapid.Uint64().Draw(t, "seed"), rapid.IntRange(0, 20_000).Draw(t, "size"))
		period := rapid.SampledFrom([]int{len(base), len(base), 1, 7, 100}).Draw(t, "period")
		for i := period; i < len(base); i++ {
			base[i] = base[i-period]
		}
		target, allowed := bytes.Clone(base), perEdit
		for range rapid.IntRange(0, 5).Draw(t, "edits") {
			from := rapid.IntRange(0, len(target)).Draw(t, "from")
			to := rapid.IntRange(from, min(from+300, len(target))).Draw(t, "to")
			inserted := rapid.SliceOfN(rapid.Byte(), 0, 50).Draw(t, "inserted")
			target, allowed = slices.Replace(target, from, to, inserted...), allowed+len(inserted)+perEdit
		}
		delta := makeDelta(base, target)
		got, err := applyDelta(base, delta, len(target))
		if err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(got, target) || len(delta) > allowed {
			t.Fatalf("a delta of %d bytes, where %d are allowed, gives\n%x\nand not\n%x", len(delta), allowed, got, target)
		}
	})
}

func FuzzDelta(f *testing.F) {
	base := randomBytes(1, 200)
	f.Add(base, makeDelta(base, slices.Concat(base[100:], []byte("new"), base[:50])))
	f.Add(base, appendEdit(nil, nil, 200, 1))
	f.Add([]byte{}, []byte{0x80})
	f.Fuzz(func(t *testing.T, base, other []byte) {
		const atMost = 1000
		if got, _ := applyDelta(base, other, atMost); len(got) > atMost {
			t.Fatalf("it gives %d bytes", len(got))
		}
		if got, err := applyDelta(base, makeDelta(base, other), len(other)); err != nil || !bytes.Equal(got, other) {
			t.Fatalf("got %x and %v, want %x", got, err, other)
		}
	})
}

func BenchmarkDelta(b *testing.B) {
	base := randomBytes(1, 300_000)
	for name, target := range map[string][]byte{"alike": slices.Concat([]byte("new"), base), "unlike": randomBytes(2, len(base))} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(target)))
			for b.Loop() {
				makeDelta(base, target)
			}
		})
	}
}
