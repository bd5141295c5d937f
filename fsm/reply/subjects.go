package reply

import (
	"bytes"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// An erase has to find the stored replies that hold a record's key or body. Each reply is stored with the hashes of
// the records that it is about. For a door's reply, which is in that door's own encoding, the door says which those are.
// The reply to a request id is also decoded, and searched for the names of parents and for texts.

// SubjectsOf encodes the names of the records that a door's reply is about, for pb.DoorReply.Subjects. A name without a
// key stands for any record of its collection.
func SubjectsOf(names []*pb.Name) (subjects []byte) {
	for _, name := range names {
		subjects = appendSubject(subjects, name.Collection, name.Key)
	}
	return subjects
}

func appendSubject(subjects []byte, collection string, key []byte) []byte {
	if hash := recordHash(collection, key); !bytes.HasSuffix(subjects, hash) {
		return append(subjects, hash...)
	}
	return subjects
}

type hashSet map[[recordHashBytes]byte]struct{}

func (s hashSet) add(hash []byte) { s[[recordHashBytes]byte(hash)] = struct{}{} }

func (s hashSet) has(hash []byte) bool {
	_, found := s[[recordHashBytes]byte(hash)]
	return found
}

// Subjects is the set of records that an erase is about. It holds hashes, so its size does not depend on the
// length of the keys.
type Subjects struct {
	// names has the recordHash of each record, and of each of their collections with no key. keys has the hash of
	// each key with no collection, since a reply that format 1 has stored does not name collections.
	names, keys hashSet
	collections []string
}

// NewSubjects returns an empty set.
func NewSubjects() *Subjects { return &Subjects{names: hashSet{}, keys: hashSet{}} }

// Add adds a record.
func (s *Subjects) Add(collection string, key []byte) {
	if !s.HasCollection(collection) {
		s.collections = append(s.collections, collection)
		s.names.add(recordHash(collection, nil))
	}
	s.names.add(recordHash(collection, key))
	s.keys.add(recordHash("", key))
}

// Has reports whether a record is in the set. key is not empty.
func (s *Subjects) Has(collection string, key []byte) bool {
	return s.HasCollection(collection) && s.names.has(recordHash(collection, key))
}

// HasCollection reports whether the set has any record of a collection.
func (s *Subjects) HasCollection(collection string) bool {
	return slices.Contains(s.collections, collection)
}

// Empty reports whether the set has no record.
func (s *Subjects) Empty() bool { return len(s.collections) == 0 }

// FindReplies visits the stored replies, and the bases, that may hold a key or a body of one of the records. Where
// it cannot tell, it visits the reply.
func (s *Subjects) FindReplies(v *state.View, visit func(*pb.Redact_Reply) error) error {
	for _, space := range keys.ReplySpaces {
		err := storage.Walk(v.Snapshot, keys.SpaceSpan(space), func(key, value []byte) error {
			whole, texts, err := s.mentionedIn(key, value)
			if err != nil || !whole && !texts {
				return err
			}
			return visit(&pb.Redact_Reply{Key: bytes.Clone(key), TextsOnly: !whole})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// mentionedIn reports whether a stored reply or base, given by its Pebble key and value, has to be redacted as a whole,
// or only in its texts.
func (s *Subjects) mentionedIn(key, value []byte) (whole, texts bool, _ error) {
	switch key[0] {
	case keys.IDReplySpace, keys.UndatedReplySpace:
		stored := &pb.StoredReply{}
		if err := proto.Unmarshal(value, stored); err != nil {
			return false, false, err
		}
		return s.inRecords(stored), s.inTexts(stored.Result), nil
	case keys.DoorReplySpace:
		for subjects := range fieldValues(value, subjectsField) {
			whole = s.hasAny(subjects)
		}
		return whole, false, nil
	case keys.Format1DoorReplySpace:
		return string(value) != erasedFormat1Reply, false, nil // Format 1 stored no subjects.
	}
	return isBaseKey(key) && len(value) > 0 && s.names.has(key[1+8:][:recordHashBytes]), false, nil
}

var subjectsField = fieldNumber(&pb.StoredDoorReply{}, "subjects")

// hasAny reports whether the set has one of the records that SubjectsOf has encoded.
func (s *Subjects) hasAny(subjects []byte) bool {
	return slices.ContainsFunc(slices.Collect(slices.Chunk(subjects, recordHashBytes)), s.names.has)
}

// inRecords reports whether the reply to a request id holds the key or the body of one of the records.
func (s *Subjects) inRecords(stored *pb.StoredReply) bool {
	hasKey := func(key []byte) bool { return len(key) > 0 && s.keys.has(recordHash("", key)) }
	hasName := func(name *pb.Name) bool { return name != nil && s.Has(name.Collection, name.Key) }
	result := stored.Result
	return s.hasAny(stored.Subjects) || hasKey(result.GetRescued().GetCursor()) || slices.ContainsFunc(result.GetRecords(), func(r *pb.Record) bool {
		// Format 1 stored no subjects, and also stored a record's parent as the state has it.
		inFormat1 := len(stored.Subjects) == 0 && hasKey(r.Key) || hasKey(r.GetParent().GetKey()) //nolint:staticcheck // See above.
		return inFormat1 || hasName(r.ParentName) || hasName(r.Ancestor)
	})
}

// inTexts reports whether a text of a result may quote one of the records. An error about a record names its
// collection, but the problem of a record or of a row need not.
func (s *Subjects) inTexts(result *pb.Result) (found bool) {
	if result == nil {
		return false
	}
	if f := result.Failure; f != nil {
		return f.Message != erasedText && slices.ContainsFunc(s.collections, func(name string) bool { return strings.Contains(f.Message, name) })
	}
	editTexts(result, func(text string) string {
		found = found || text != erasedText
		return text
	})
	return found
}
