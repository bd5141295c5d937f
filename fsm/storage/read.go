package storage

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
)

// Peek calls use with the value under key, if there is one, and reports whether there is. The value is valid only during the call.
func Peek(r pebble.Reader, key []byte, use func(value []byte) error) (found bool, _ error) {
	value, closer, err := r.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, errors.Join(use(value), closer.Close())
}

// ValueSize returns the size of the value under key. It returns 0 if there is none, or if it cannot be read.
func ValueSize(r pebble.Reader, key []byte) (size int) {
	_, _ = Peek(r, key, func(value []byte) error {
		size = len(value)
		return nil
	})
	return size
}

// Load decodes the value under key into message, and reports whether there is one.
func Load(r pebble.Reader, key []byte, message proto.Message) (found bool, _ error) {
	return Peek(r, key, func(value []byte) error { return proto.Unmarshal(value, message) })
}

// ErrStop is what a Visitor returns to end a walk early. The walk then returns no error.
var ErrStop = errors.New("enough")

// IgnoreStop returns err, or nil if that is ErrStop.
func IgnoreStop(err error) error {
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

// Visitor is given a key and its value, which are valid only during the call.
type Visitor func(key, value []byte) error

// Decoding returns a Visitor that decodes each value as a message of type M, and passes it to visit.
func Decoding[M any, P interface {
	*M
	proto.Message
}](visit func(key []byte, message P) error) Visitor {
	return func(key, value []byte) error {
		message := P(new(M))
		if err := proto.Unmarshal(value, message); err != nil {
			return err
		}
		return visit(key, message)
	}
}

// VisitorWrapper is a pebble.Reader that has to see each value of a walk before the walk's Visitor does.
type VisitorWrapper interface {
	WrapVisitor(Visitor) Visitor
	// Unwrap returns the reader that holds the values.
	Unwrap() pebble.Reader
}

// Walk visits the keys of a span in ascending order, until visit returns an error.
func Walk(r pebble.Reader, s keys.Span, visit Visitor) error {
	return iterate(r, s, false, visit)
}

// WalkBack visits the keys of a span in descending order, until visit returns an error.
func WalkBack(r pebble.Reader, s keys.Span, visit Visitor) error {
	return iterate(r, s, true, visit)
}

// HasKeys reports whether a span has any key.
func HasKeys(r pebble.Reader, s keys.Span) (found bool, err error) {
	err = Walk(r, s, func(_, _ []byte) error {
		found = true
		return ErrStop
	})
	return found, err
}

func iterate(r pebble.Reader, s keys.Span, backward bool, visit Visitor) error {
	if bytes.Compare(s.Start, s.End) >= 0 {
		return nil
	}
	if wrapper, ok := r.(VisitorWrapper); ok {
		r, visit = wrapper.Unwrap(), wrapper.WrapVisitor(visit)
	}
	if overlay, ok := r.(*Overlay); ok {
		return overlay.walk(s, backward, visit)
	}
	it, err := r.NewIter(&pebble.IterOptions{LowerBound: s.Start, UpperBound: s.End})
	if err != nil {
		return err
	}
	start, next := (*pebble.Iterator).First, (*pebble.Iterator).Next
	if backward {
		start, next = (*pebble.Iterator).Last, (*pebble.Iterator).Prev
	} else if snapshot, ok := r.(*Snapshot); ok {
		start = func(it *pebble.Iterator) bool { return snapshot.seekFirst(it, s) }
	}
	for ok := start(it); ok; ok = next(it) {
		var value []byte
		if value, err = it.ValueAndErr(); err == nil {
			err = visit(it.Key(), value)
		}
		if err != nil {
			break
		}
	}
	return cmp.Or(IgnoreStop(err), it.Close())
}
