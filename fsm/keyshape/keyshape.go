// Package keyshape remembers, for each collection, between which keys each mongoid.Shape occurs. A shape is a class of
// keys, such as the whole numbers of one length, the strings or the ObjectIds. Without these ranges, a read in the
// order of MongoDB's _ids would have to pass every key to learn that a shape is absent.
//
// The ranges are kept in one member's memory, and are not part of the replicated state. They may be too wide, and are
// never too narrow: apply widens them before it commits a new key, and the first read that needs them walks the keys
// that were stored before the member started. That walk is called a survey.
package keyshape

import (
	"bytes"
	"sync"

	"github.com/lapse/lapse/model/mongoid"
)

// Ranges has a range of keys for each shape. The keys must not be changed.
type Ranges [mongoid.Shapes]mongoid.KeyRange

// Add widens the range of a key's shape to hold the key.
func (r *Ranges) Add(key []byte) { widen(&r[mongoid.ShapeOf(key)], key) }

func widen(r *mongoid.KeyRange, key []byte) {
	switch {
	case r.Empty():
		r.First = bytes.Clone(key)
		r.Last = r.First
	case bytes.Compare(key, r.First) < 0:
		r.First = bytes.Clone(key)
	case bytes.Compare(key, r.Last) > 0:
		r.Last = bytes.Clone(key)
	}
}

// Tracker has the ranges of one store. Its zero value is ready, and it is safe for concurrent use. In its methods,
// id is a collection's id, and index is the index of a log entry, or of the view after that entry.
type Tracker struct {
	mu          sync.Mutex
	collections map[uint64]*collection
	// droppedAt is the index of the last drop.
	droppedAt uint64
}

type collection struct {
	shapes map[mongoid.Shape]*shape
	// surveyed is set once every key is covered. Until then, resume is the last key that the survey has passed.
	surveyed bool
	resume   []byte
	// surveyedAt is the index of the latest view that the survey has read. An earlier view may have keys that the
	// survey did not see.
	surveyedAt uint64
}

type shape struct {
	// widest covers the shape's keys in every view, and narrowed covers them in the views from the index narrowedAt on.
	// addedAt is the latest index at which a key was added.
	widest, narrowed    mongoid.KeyRange
	addedAt, narrowedAt uint64
}

func (t *Tracker) collection(id uint64) *collection {
	if t.collections == nil {
		t.collections = map[uint64]*collection{}
	}
	if t.collections[id] == nil {
		t.collections[id] = &collection{shapes: map[mongoid.Shape]*shape{}}
	}
	return t.collections[id]
}

func (c *collection) add(of mongoid.Shape, key []byte, index uint64) {
	s := c.shapes[of]
	if s == nil {
		s = &shape{}
		c.shapes[of] = s
	}
	widen(&s.widest, key)
	widen(&s.narrowed, key)
	s.addedAt = max(s.addedAt, index)
}

// Create notes a new collection, which needs no survey.
func (t *Tracker) Create(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.collection(id).surveyed = true
}

// Drop forgets a collection.
func (t *Tracker) Drop(id, index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.collections, id)
	t.droppedAt = index
}

// Add notes a key that an entry is about to store.
func (t *Tracker) Add(id uint64, key []byte, index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.collection(id).add(mongoid.ShapeOf(key), key, index)
}

// Survey is what is known of a collection's keys in one view.
type Survey struct {
	Ranges
	// Complete is set if Ranges covers every key. Otherwise it covers those up to Resume.
	Complete bool
	Resume   []byte
	// reportable is false if the view is too old for its survey to be added to the Tracker. Report then ignores the
	// survey.
	reportable bool
}

// Survey returns the known ranges of a collection's keys in the view at index. If the result is not Complete,
// the caller adds the keys after Resume, and calls Report.
func (t *Tracker) Survey(id, index uint64) *Survey {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The collection may have been dropped since the view, and must not be added to the Tracker again.
	if t.collections[id] == nil && index < t.droppedAt {
		return &Survey{}
	}
	c := t.collection(id)
	if index < c.surveyedAt {
		return &Survey{}
	}
	survey := &Survey{Complete: c.surveyed, Resume: c.resume, reportable: true}
	for of, s := range c.shapes {
		if survey.Ranges[of] = s.narrowed; index < s.narrowedAt {
			survey.Ranges[of] = s.widest
		}
	}
	return survey
}

// Report adds the ranges that a survey has found to the Tracker, with the key at which the survey stopped, so
// that a later read can continue from there.
func (t *Tracker) Report(id, index uint64, survey *Survey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.collections[id]
	if c == nil || c.surveyed || !survey.reportable || !survey.Complete && bytes.Compare(survey.Resume, c.resume) <= 0 {
		return
	}
	for of, keys := range survey.Ranges {
		if !keys.Empty() {
			c.add(mongoid.Shape(of), keys.First, index)
			c.add(mongoid.Shape(of), keys.Last, index)
		}
	}
	c.surveyed, c.resume, c.surveyedAt = survey.Complete, survey.Resume, max(c.surveyedAt, index)
}

// Narrow notes that a view has keys of a shape only within a range, since the others have been removed. It does
// nothing if a key of that shape has been added since.
func (t *Tracker) Narrow(id, index uint64, of mongoid.Shape, keys mongoid.KeyRange) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.collections[id]; c != nil && c.surveyed {
		if s := c.shapes[of]; s != nil && s.addedAt <= index && s.narrowedAt <= index {
			s.narrowed, s.narrowedAt = keys, index
		}
	}
}
