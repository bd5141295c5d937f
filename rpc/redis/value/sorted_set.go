package value

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
)

const (
	// memberBytes is the greatest encoded size of a member of a sorted set, apart from its name.
	memberBytes = 36
	// maxInsertions is how many consecutive changes update a sorted set's ordered slice in place, each by shifting
	// part of it. After that many, it is cheaper to sort all the members again when their order is next needed.
	maxInsertions = 128
)

// Member is a member of a SortedSet.
type Member struct {
	Name  string
	Score float64
}

func compareMembers(a, b Member) int {
	if byScore := cmp.Compare(a.Score, b.Score); byScore != 0 {
		return byScore
	}
	return strings.Compare(a.Name, b.Name)
}

// SortedSet is a set of names, in order of their scores and then of their bytes. The zero value is empty.
type SortedSet struct {
	scores map[string]float64
	// sorted has the members in order, unless changes exceeds maxInsertions. changes counts the insertions and
	// deletions since Members was last called.
	sorted  []Member
	changes int
	size    int
}

// decodeSortedSet returns an empty set unless every element is a name and a score.
func decodeSortedSet(array bson.Raw) *SortedSet {
	z := &SortedSet{scores: map[string]float64{}}
	for _, v := range document.Fields(array) {
		if v.Type != bson.TypeArray {
			return &SortedSet{}
		}
		score, isNumber := document.Field(v.Value, "1").AsFloat64OK()
		if !isNumber || math.IsNaN(score) {
			return &SortedSet{}
		}
		name := textOf(document.Field(v.Value, "0"))
		if _, repeated := z.scores[name]; !repeated {
			z.scores[name], z.sorted, z.size = score, append(z.sorted, Member{name, score}), z.size+len(name)
		}
	}
	slices.SortFunc(z.sorted, compareMembers) // The members can be out of order only if another door wrote them.
	return z
}

// Type implements Value.
func (*SortedSet) Type() string { return "zset" }

// Size implements Value.
func (z *SortedSet) Size() int { return documentBytes + z.size + z.Len()*memberBytes }

// Len implements Container.
func (z *SortedSet) Len() int { return len(z.scores) }

// Encode implements Value.
func (z *SortedSet) Encode() *pb.Put {
	return encodeArray(sortedSetField, z.Size(), slices.All(z.Members()), func(dst []byte, name string, m Member) []byte {
		start, dst := bsoncore.AppendArrayElementStart(dst, name)
		return closeDocument(bsoncore.AppendDoubleElement(appendText(dst, "0", m.Name), "1", m.Score), start)
	})
}

// Members returns the members in order. The slice is valid until the next change, and the caller must not change it.
func (z *SortedSet) Members() []Member {
	if z.changes > maxInsertions {
		z.sorted = z.sorted[:0]
		for name, score := range z.scores {
			z.sorted = append(z.sorted, Member{name, score})
		}
		slices.SortFunc(z.sorted, compareMembers)
	}
	z.changes = 0
	return z.sorted
}

// Score returns a member's score.
func (z *SortedSet) Score(name string) (score float64, found bool) {
	score, found = z.scores[name]
	return score, found
}

// Rank returns the position of a member in Members.
func (z *SortedSet) Rank(name string) (rank int, found bool) {
	score, found := z.scores[name]
	if !found {
		return 0, false
	}
	return slices.BinarySearchFunc(z.Members(), Member{name, score}, compareMembers)
}

// Set adds a member, or changes its score.
func (z *SortedSet) Set(m Member) {
	if z.Delete(m.Name); z.scores == nil {
		z.scores = map[string]float64{}
	}
	z.scores[m.Name], z.size = m.Score, z.size+len(m.Name)
	if z.changes++; z.changes <= maxInsertions {
		position, _ := slices.BinarySearchFunc(z.sorted, m, compareMembers)
		z.sorted = slices.Insert(z.sorted, position, m)
	}
}

// Delete removes a member, and reports whether there was one.
func (z *SortedSet) Delete(name string) bool {
	score, found := z.scores[name]
	if !found {
		return false
	}
	delete(z.scores, name)
	z.size -= len(name)
	if z.changes++; z.changes <= maxInsertions {
		position, _ := slices.BinarySearchFunc(z.sorted, Member{name, score}, compareMembers)
		z.sorted = slices.Delete(z.sorted, position, position+1)
	}
	return true
}

// DeleteRange removes the members in Members()[from:to].
func (z *SortedSet) DeleteRange(from, to int) {
	for _, m := range z.Members()[from:to] {
		delete(z.scores, m.Name)
		z.size -= len(m.Name)
	}
	z.sorted = slices.Delete(z.sorted, from, to)
}
