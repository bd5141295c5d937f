package value

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
)

// Set is a set of texts, in no particular order. The zero value is empty.
type Set struct {
	members []string
	// positions has the position of each of the members.
	positions map[string]int
	size      int
}

func decodeSet(array bson.Raw) *Set {
	s := &Set{}
	for _, v := range document.Fields(array) {
		s.Add(textOf(v))
	}
	return s
}

// Type implements Value.
func (*Set) Type() string { return "set" }

// Size implements Value.
func (s *Set) Size() int { return documentBytes + s.size + s.Len()*elementBytes }

// Len implements Container.
func (s *Set) Len() int { return len(s.members) }

// Encode implements Value.
func (s *Set) Encode() *pb.Put {
	return encodeArray(setField, s.Size(), slices.All(s.members), appendText)
}

// Members returns the members. The caller must not change them.
func (s *Set) Members() []string { return s.members }

// Has reports whether a text is a member.
func (s *Set) Has(member string) bool {
	_, found := s.positions[member]
	return found
}

// Add adds a member, and reports whether it is new.
func (s *Set) Add(member string) bool {
	if s.Has(member) {
		return false
	}
	if s.positions == nil {
		s.positions = map[string]int{}
	}
	s.positions[member] = len(s.members)
	s.members, s.size = append(s.members, member), s.size+len(member)
	return true
}

// Delete removes a member, and reports whether there was one.
func (s *Set) Delete(member string) bool {
	position, found := s.positions[member]
	if !found {
		return false
	}
	last := s.members[len(s.members)-1]
	s.members[position], s.positions[last] = last, position
	delete(s.positions, member)
	s.members, s.size = s.members[:len(s.members)-1], s.size-len(member)
	return true
}
