package value

import (
	"fmt"
	"iter"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Hash is a map from names to texts, in the order in which the names were added. The zero value is empty.
type Hash struct {
	byName map[string]*Field
	// order has the fields in the order in which they were added. It still has those that have been deleted, which
	// Fields skips.
	order []*Field
	size  int
}

// Field is one field of a Hash.
type Field struct {
	Name string
	// Deadline is ttl.Never if the field has none of its own. FromTTL is set if the deadline was given as a TTL.
	Deadline ttl.Time
	FromTTL  bool

	// text is the field's value. If stored has the value, text is computed from it on first use, which sets hasText.
	text    string
	hasText bool
	// storedName is the field's name in the document.
	storedName string
	// stored is the field's value in the document, until the field is set. So a write of one field keeps the BSON
	// types that another door has given to the other fields.
	stored bson.RawValue
}

// Text returns the field's value.
func (f *Field) Text() string {
	if !f.hasText {
		f.text, f.hasText = textOf(f.stored), true
	}
	return f.text
}

func (f *Field) size() int {
	if f.stored.Type != 0 {
		return len(f.storedName) + len(f.stored.Value) + storedFieldBytes
	}
	return len(f.storedName) + len(f.text) + storedFieldBytes + textBytes
}

// storedFieldBytes is the size of a BSON field apart from its name and its value. textBytes is the size of a BSON
// string or binary value apart from its text.
const storedFieldBytes, textBytes = 2, 5

func decodeHash(doc bson.Raw, deadlines []*pb.OwnFieldDeadline) *Hash {
	h := &Hash{}
	for stored, v := range document.Fields(doc) {
		f := &Field{Deadline: ttl.Never, storedName: string(stored), stored: v}
		f.Name = unescapeName(f.storedName)
		// Another door can store both a name and its escaped form. The second of the two is then listed under a name that
		// is not in use.
		for h.Get(f.Name) != nil {
			f.Name += "%"
		}
		h.add(f)
	}
	for _, d := range deadlines {
		if f := h.Get(unescapeName(d.Name)); f != nil {
			f.Deadline, f.FromTTL = ttl.Time(d.Deadline), d.FromTtl
		}
	}
	return h
}

// Type implements Value.
func (*Hash) Type() string { return "hash" }

// Size implements Value.
func (h *Hash) Size() int { return documentBytes + h.size }

// Len implements Container.
func (h *Hash) Len() int { return len(h.byName) }

// Encode implements Value.
func (h *Hash) Encode() *pb.Put {
	put := &pb.Put{Document: true}
	start, body := bsoncore.AppendDocumentStart(make([]byte, 0, h.Size()))
	for f := range h.Fields() {
		if f.stored.Type == 0 {
			body = appendText(body, f.storedName, f.text)
		} else {
			body = append(bsoncore.AppendHeader(body, bsoncore.Type(f.stored.Type), f.storedName), f.stored.Value...)
		}
		if f.Deadline != ttl.Never {
			put.FieldDeadlines = append(put.FieldDeadlines, &pb.OwnFieldDeadline{Name: f.storedName, Deadline: int64(f.Deadline), FromTtl: f.FromTTL})
		}
	}
	put.Body = closeDocument(body, start)
	return put
}

// Get returns a field, or nil.
func (h *Hash) Get(name string) *Field { return h.byName[name] }

// Fields yields the fields in order.
func (h *Hash) Fields() iter.Seq[*Field] {
	return func(yield func(*Field) bool) {
		for _, f := range h.order {
			if h.byName[f.Name] == f && !yield(f) {
				return
			}
		}
	}
}

// Set gives a field a value, and returns the field. A field that exists keeps its deadline.
func (h *Hash) Set(name, text string) *Field {
	f := h.Get(name)
	if f == nil {
		f = &Field{Name: name, Deadline: ttl.Never, storedName: escapeName(name)}
		h.add(f)
	}
	h.size -= f.size()
	f.text, f.hasText, f.stored = text, true, bson.RawValue{}
	h.size += f.size()
	return f
}

func (h *Hash) add(f *Field) {
	if h.byName == nil {
		h.byName = map[string]*Field{}
	}
	h.byName[f.Name], h.order, h.size = f, append(h.order, f), h.size+f.size()
}

// Delete removes a field, and reports whether there was one.
func (h *Hash) Delete(name string) bool {
	f := h.Get(name)
	if f != nil {
		delete(h.byName, name)
		h.size -= f.size()
	}
	return f != nil
}

// LastDeadline returns the latest deadline of the fields. It is ttl.Never if any of them has none.
func (h *Hash) LastDeadline() (last ttl.Time) {
	for f := range h.Fields() {
		last = max(last, f.Deadline)
	}
	return last
}

// emptyName is the stored name of a field whose name is empty.
const emptyName = "%"

// escapeName returns the name under which a field is stored. It writes as %XX each byte that a BSON name cannot have,
// or that has a meaning in a path or in a list of paths. It also escapes _id, which MongoDB takes for the key.
func escapeName(name string) string {
	switch name {
	case "":
		return emptyName
	case "_id":
		return "%5Fid"
	}
	var escaped strings.Builder
	for rest := name; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		if r == utf8.RuneError || unicode.IsControl(r) || strings.ContainsRune("%.,", r) || r == '$' && rest == name {
			for _, b := range []byte(rest[:size]) {
				fmt.Fprintf(&escaped, "%%%02X", b)
			}
		} else {
			escaped.WriteString(rest[:size])
		}
		rest = rest[size:]
	}
	return escaped.String()
}

// unescapeName is the inverse of escapeName. A name that escapeName could not have produced is returned as it is.
func unescapeName(stored string) string {
	switch {
	case stored == emptyName:
		return ""
	case !strings.Contains(stored, "%"):
		return stored
	}
	if name, err := url.PathUnescape(stored); err == nil && escapeName(name) == stored {
		return name
	}
	return stored
}
