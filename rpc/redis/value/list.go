package value

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
)

// End is one end of a List.
type End int

// These are the two ends.
const (
	Left End = iota
	Right
)

// List is a sequence of texts. The zero value is empty.
type List struct {
	// The elements are buffer[first:]. The space before them is for pushes on the left.
	buffer []string
	first  int
	size   int
}

func decodeList(array bson.Raw) *List {
	l := &List{}
	for _, v := range document.Fields(array) {
		l.Push(Right, textOf(v))
	}
	return l
}

// Type implements Value.
func (*List) Type() string { return "list" }

// Size implements Value.
func (l *List) Size() int { return documentBytes + l.size + l.Len()*elementBytes }

// Len implements Container.
func (l *List) Len() int { return len(l.buffer) - l.first }

// Encode implements Value.
func (l *List) Encode() *pb.Put {
	return encodeArray(listField, l.Size(), slices.All(l.Elements()), appendText)
}

// Elements returns the elements from left to right. The caller must not change them.
func (l *List) Elements() []string { return l.buffer[l.first:] }

// Push adds an element at one end.
func (l *List) Push(end End, element string) {
	if l.size += len(element); end == Right {
		l.buffer = append(l.buffer, element)
		return
	}
	if l.first == 0 {
		l.first = len(l.buffer) + 1
		l.buffer = append(make([]string, l.first, 2*l.first), l.buffer...)
	}
	l.first--
	l.buffer[l.first] = element
}

// Pop removes and returns the element at one end. The list must not be empty.
func (l *List) Pop(end End) (element string) {
	if last := len(l.buffer) - 1; end == Right {
		element, l.buffer = l.buffer[last], l.buffer[:last]
	} else {
		element, l.first = l.buffer[l.first], l.first+1
	}
	l.size -= len(element)
	return element
}

// Replace replaces Elements()[from:to] with the given elements.
func (l *List) Replace(from, to int, elements ...string) {
	for _, removed := range l.Elements()[from:to] {
		l.size -= len(removed)
	}
	for _, added := range elements {
		l.size += len(added)
	}
	l.buffer = slices.Replace(l.buffer, l.first+from, l.first+to, elements...)
}
