package storage

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
)

// Overlay is a snapshot with changes in memory laid over it. Get, Walk and WalkBack show the changes, and NewIter
// cannot. Pebble's indexed batch is no substitute, since it reads the latest state and not a snapshot.
//
// An Overlay must not be used concurrently, or changed during a walk.
type Overlay struct {
	pebble.Reader
	// changes is sorted by key.
	changes []overlaidKey
	// firstKeys has, by the origin of each earlier walk, the first key that the walk found in the snapshot. A later walk
	// from the same origin starts at that key, and so does not step over the tombstones before it again. A span that is
	// used as a queue has many of those.
	firstKeys map[walkOrigin][]byte
	refused   bool
}

// overlaidKey is a key and its new value, which is nil if the key is deleted.
type overlaidKey struct{ key, value []byte }

// walkOrigin is the bound of its span at which a walk starts.
type walkOrigin struct {
	bound    string
	backward bool
}

// OverlayOf returns an Overlay of a snapshot, without changes. If the snapshot is an Overlay already, it returns that.
func OverlayOf(snapshot pebble.Reader) *Overlay {
	if o, ok := snapshot.(*Overlay); ok {
		return o
	}
	return &Overlay{Reader: snapshot, firstKeys: map[walkOrigin][]byte{}}
}

// Set sets a key to a value, or deletes the key if the value is nil. It keeps both slices.
func (o *Overlay) Set(key, value []byte) {
	if i, found := o.search(key); found {
		o.changes[i].value = value
	} else {
		o.changes = slices.Insert(o.changes, i, overlaidKey{key, value})
	}
}

func (o *Overlay) search(key []byte) (int, bool) {
	return slices.BinarySearchFunc(o.changes, key, func(c overlaidKey, key []byte) int { return bytes.Compare(c.key, key) })
}

// Get implements pebble.Reader.
func (o *Overlay) Get(key []byte) ([]byte, io.Closer, error) {
	i, found := o.search(key)
	switch {
	case !found:
		return o.Reader.Get(key)
	case o.changes[i].value == nil:
		return nil, nil, pebble.ErrNotFound
	}
	return o.changes[i].value, io.NopCloser(nil), nil
}

// NewIter fails if there are changes, because a Pebble iterator would not show them.
func (o *Overlay) NewIter(options *pebble.IterOptions) (*pebble.Iterator, error) {
	if err := RefuseOverlay(o); err != nil {
		return nil, err
	}
	return o.Reader.NewIter(options)
}

// RefuseOverlay returns an error if r is, or wraps, an Overlay that has changes. A read that cannot see an Overlay's
// changes calls it first.
func RefuseOverlay(r pebble.Reader) error {
	if wrapper, ok := r.(VisitorWrapper); ok {
		r = wrapper.Unwrap()
	}
	o, ok := r.(*Overlay)
	if !ok || len(o.changes) == 0 {
		return nil
	}
	o.refused = true
	return errors.New("this read cannot see writes that have not been applied")
}

// Refused reports whether RefuseOverlay has failed a read of the Overlay.
func (o *Overlay) Refused() bool { return o.refused }

// walk visits the keys of a span, merging the changes with the snapshot's keys.
func (o *Overlay) walk(s keys.Span, backward bool, visit Visitor) error {
	from, _ := o.search(s.Start)
	to, _ := o.search(s.End)
	changes, direction := o.changes[from:to], 1
	if backward {
		changes, direction = slices.Clone(changes), -1
		slices.Reverse(changes)
	}
	// visitErr is kept apart from the error of the snapshot's walk, which does not report ErrStop.
	var visitErr error
	visitNextChange := func() {
		if changes[0].value != nil {
			visitErr = visit(changes[0].key, changes[0].value)
		}
		changes = changes[1:]
	}
	err := o.walkSnapshot(s, backward, func(key, value []byte) error {
		replaced := false
		for visitErr == nil && len(changes) > 0 && direction*bytes.Compare(changes[0].key, key) <= 0 {
			replaced = bytes.Equal(changes[0].key, key)
			visitNextChange()
		}
		if visitErr == nil && !replaced {
			visitErr = visit(key, value)
		}
		return visitErr
	})
	for err == nil && visitErr == nil && len(changes) > 0 {
		visitNextChange()
	}
	return cmp.Or(err, IgnoreStop(visitErr))
}

// walkSnapshot visits the snapshot's keys in a span, and maintains firstKeys.
func (o *Overlay) walkSnapshot(s keys.Span, backward bool, visit Visitor) error {
	origin := walkOrigin{string(s.Start), backward}
	if backward {
		origin.bound = string(s.End)
	}
	first, known := o.firstKeys[origin]
	if known && backward {
		s.End = append(slices.Clip(first), 0)
	} else if known {
		s.Start = first
	}
	return iterate(o.Reader, s, backward, func(key, value []byte) error {
		if !known {
			o.firstKeys[origin], known = bytes.Clone(key), true
		}
		return visit(key, value)
	})
}
