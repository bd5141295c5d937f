package value

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// Merger builds a document in which setting a field again replaces its value and keeps its position. It copies the
// values. The zero Merger is empty.
type Merger struct {
	names  []string
	values map[string]bson.RawValue
	size   int
}

// fieldOverhead is the approximate memory of a Merger's field, in addition to the bytes of its name and value.
const fieldOverhead = 128

// Set sets a field, or removes it if the value is missing.
func (m *Merger) Set(name string, v bson.RawValue) {
	old, found := m.values[name]
	if m.values == nil {
		m.values = map[string]bson.RawValue{}
	}
	if !found {
		m.names, m.size = append(m.names, name), m.size+fieldOverhead+len(name)
	}
	m.values[name], m.size = bson.RawValue{Type: v.Type, Value: bytes.Clone(v.Value)}, m.size+len(v.Value)-len(old.Value)
}

// Merge sets each field of a document, which may be nil.
func (m *Merger) Merge(doc bson.Raw) {
	for name, v := range document.Fields(doc) {
		m.Set(string(name), v)
	}
}

// Size estimates the Merger's memory, in bytes.
func (m *Merger) Size() int { return m.size }

// Value returns the document so far.
func (m *Merger) Value() bson.RawValue {
	var out Doc
	for _, name := range m.names {
		out.Add(name, m.values[name])
	}
	return out.Value()
}
