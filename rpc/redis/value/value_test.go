package value

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lapse/lapse/model/document"
)

var texts = rapid.OneOf(
	rapid.SampledFrom([]string{"", "%", "%25", "$list", "$set", "_id", "%5Fid", "a.b", "a,b", "\x00", "\uFFFD"}),
	rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
)

// contents returns what a client can see of a value.
func contents(v Value) any {
	switch v := v.(type) {
	case *Hash:
		var pairs []string
		for f := range v.Fields() {
			pairs = append(pairs, f.Name, f.Text())
		}
		return pairs
	case *List:
		return v.Elements()
	case *Set:
		return v.Members()
	case *SortedSet:
		return v.Members()
	}
	return v
}

func TestEveryValueIsStoredAsItIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hash, list, set, sorted := &Hash{}, &List{}, &Set{}, &SortedSet{}
		for i, text := range rapid.SliceOfN(texts, 1, 20).Draw(t, "texts") {
			hash.Set(text, texts.Draw(t, "value"))
			list.Push(End(i%2), text)
			set.Add(text)
			sorted.Set(Member{text, rapid.Float64().Draw(t, "score")})
		}
		for _, v := range []Value{hash, list, set, sorted} {
			put := v.Encode()
			if err := document.Validate(put.Body); err != nil || len(put.Body) > v.Size() {
				t.Fatalf("a %s of the size %d is stored in %d bytes: %v", v.Type(), v.Size(), len(put.Body), err)
			}
			if again := Decode(put.Body, true, nil); again.Type() != v.Type() || again.Size() != v.Size() || !reflect.DeepEqual(contents(again), contents(v)) {
				t.Fatalf("%q came back as %q", contents(v), contents(again))
			}
		}
	})
}

func TestASortedSetKeepsItsOrderThroughAnyRunOfChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		z, scores := &SortedSet{}, map[string]float64{}
		for range 3 {
			for _, n := range rapid.SliceOfN(rapid.IntRange(-200, 200), rapid.SampledFrom([]int{0, 2 * maxInsertions}).Draw(t, "least"), -1).Draw(t, "changes") {
				if name := strings.Repeat("a", max(n, -n)%40); n < -100 {
					z.Delete(name)
					delete(scores, name)
				} else {
					z.Set(Member{name, float64(n % 7)})
					scores[name] = float64(n % 7)
				}
			}
			want := slices.SortedFunc(maps.Keys(scores), func(a, b string) int { return cmp.Or(cmp.Compare(scores[a], scores[b]), cmp.Compare(a, b)) })
			if !slices.EqualFunc(z.Members(), want, func(m Member, name string) bool { return m == Member{name, scores[name]} }) {
				t.Fatalf("got %v, want %v", z.Members(), want)
			}
		}
	})
}

// FuzzDecode checks that any document of another door can be read, and written again without loss of an element.
func FuzzDecode(f *testing.F) {
	for _, text := range []string{
		`{"a.b": 1, "a%2Eb": [2], "": null}`, `{"$list": [1, {"a": 2}]}`, `{"$set": []}`, `{"$sortedSet": [["b", 2], ["a", 1], ["a", 3], [], 4]}`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := document.FromJSON([]byte(text))
		if err != nil {
			return
		}
		v := Decode(doc, true, nil)
		put := v.Encode()
		if err := document.Validate(put.Body); err != nil || len(put.Body) > v.Size() || !reflect.DeepEqual(contents(Decode(put.Body, true, nil)), contents(v)) {
			t.Fatalf("%s is stored again as %s: %v", text, document.ToJSON(put.Body), err)
		}
	})
}
