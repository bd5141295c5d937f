package dynamo

import (
	"bytes"
	"fmt"
	"math/big"
	"testing"

	"pgregory.net/rapid"

	"github.com/lapse/lapse/model/limit"
)

// Few digits and near powers make for numbers that differ late, and across the stored types.
var literals = rapid.Custom(func(t *rapid.T) string {
	digits := rapid.StringMatching(`-?(0|1|10{14,35}[019]{0,2}|9{1,38}|[0-9]{1,38})`).Draw(t, "digits")
	return fmt.Sprintf("%se%d", digits, rapid.SampledFrom([]int{-130, -37, -20, -17, -1, 0, 1, 18, 87}).Draw(t, "power"))
})

func exactly(t *rapid.T, literal string) (Value, *big.Rat) {
	n, err := parseDecimal(literal)
	exact, ok := new(big.Rat).SetString(literal)
	if err != nil || !ok {
		t.Fatal(literal, err)
	}
	return n.Value(), exact
}

func TestNumbersAreExactAndSortAsNumbers(t *testing.T) {
	table, index := TableKey{{"h", String}, {"n", Number}}, IndexKey{{"n", Number}}
	rapid.Check(t, func(t *rapid.T) {
		var keys, entries [2][]byte
		var values [2]Value
		var exact [2]*big.Rat
		for i := range 2 {
			values[i], exact[i] = exactly(t, literals.Draw(t, "number"))
			if _, again := exactly(t, values[i].Decimal().String()); again.Cmp(exact[i]) != 0 {
				t.Fatalf("%v has come back as %v", exact[i], values[i].Decimal())
			}
			keys[i], entries[i] = table.AppendPart(nil, 1, values[i]), index.Entry(ItemOf([]Attribute{{"n", values[i]}}))
		}
		want := exact[0].Cmp(exact[1])
		if got, _ := values[0].Compare(values[1]); got != want || bytes.Compare(keys[0], keys[1]) != want || bytes.Compare(entries[0], entries[1]) != want {
			t.Fatalf("the order is %d, with the keys %q and the entries %q; want %d", got, keys, entries, want)
		}
		if sum, err := values[0].Decimal().Plus(values[1].Decimal()); err == nil {
			if _, got := exactly(t, sum.String()); got.Cmp(new(big.Rat).Add(exact[0], exact[1])) != 0 {
				t.Fatalf("the sum is %v", sum)
			}
		}
	})
}

func TestNoTwoItemsShareAKeyAndEveryKeyFits(t *testing.T) {
	key, seen := TableKey{{"h", Binary}, {"r", Binary}}, map[string]bool{}
	slashes := string(bytes.Repeat([]byte("/"), LongestHash))
	for _, parts := range [][2]string{{"a/b", "c"}, {"a", "b/c"}, {"a%2Fb", "c"}, {slashes, slashes[:LongestRange]}, {slashes[1:], slashes[:LongestRange]}} {
		record, err := key.Record(ItemOf([]Attribute{{"h", valueOf(binary(0, []byte(parts[0])))}, {"r", valueOf(binary(0, []byte(parts[1])))}}))
		if err != nil || seen[string(record)] || len(record) > limit.Key {
			t.Errorf("%.20q gives a key of %d bytes, %.20q, %v", parts, len(record), record, err)
		}
		seen[string(record)] = true
	}
}

func FuzzItemsComeBackTheSame(f *testing.F) {
	f.Add(`{"a":{"M":{"$set":{"L":[{"N":"1e-130"},{"BS":["AA=="]},{"NULL":true}]}}},"$map":{"NS":["1","12345678901234567890123456789012345678"]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := ParseItem([]byte(text))
		if err != nil {
			return
		}
		spelt := Item(doc).AppendJSON(nil)
		if again, err := ParseItem(spelt); err != nil || !bytes.Equal(again, doc) || !Item(again).Equal(Item(doc)) {
			t.Fatalf("%s has come back as %s, %v", text, spelt, err)
		}
	})
}
