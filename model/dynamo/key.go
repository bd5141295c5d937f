package dynamo

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
)

// DynamoDB's bounds on the values of keys, in bytes.
const (
	LongestHash  = 2048
	LongestRange = 1024
)

// KeyAttribute is one part of a key.
type KeyAttribute struct {
	Name string
	Type Type
}

// Check refuses a value that the attribute cannot have. maxBytes is LongestHash or LongestRange.
func (a KeyAttribute) Check(v Value, maxBytes int) error {
	const invalid = "One or more parameter values were invalid: "
	switch kind := v.Type(); {
	case kind == Missing:
		return Invalid(invalid+"Missing the key %s in the item", a.Name)
	case kind != a.Type:
		return Invalid(invalid+"Type mismatch for key %s expected: %s actual: %s", a.Name, a.Type, kind)
	case kind == Number:
	case len(v.Bytes()) == 0:
		return Invalid(invalid+"The AttributeValue for a key attribute cannot be empty. Key: %s", a.Name)
	case len(v.Bytes()) > maxBytes:
		return Invalid(invalid+"the key %s has %d bytes, and the limit is %d", a.Name, len(v.Bytes()), maxBytes)
	}
	return nil
}

// TableKey is a table's hash attribute, followed by its range attribute if it has one.
//
// Without a range attribute, a record's key is the hash value, as text if it is a number. With one, it is the hash
// value with % and / escaped, then a /, and then the range value in bytes that sort as DynamoDB does. So the
// records of one query are adjacent.
type TableKey []KeyAttribute

// Record returns the key of the record that holds an item.
func (k TableKey) Record(item Item) (key []byte, _ error) {
	for i, a := range k {
		v := item.Get(a.Name)
		if err := a.Check(v, [...]int{LongestHash, LongestRange}[i]); err != nil {
			return nil, err
		}
		key = k.AppendPart(key, i, v)
	}
	return key, nil
}

// ItemIn returns a record's body as an item, or nil if it is not an item with the record's key. Another door can
// write such a record.
func (k TableKey) ItemIn(key, body []byte, isDocument bool) Item {
	if !isDocument {
		return nil
	}
	if own, err := k.Record(body); err != nil || !bytes.Equal(own, key) {
		return nil
	}
	return body
}

// AppendPart appends the value of one key attribute to a record's key. position is 0 for the hash attribute,
// and 1 for the range attribute.
func (k TableKey) AppendPart(dst []byte, position int, v Value) []byte {
	if position > 0 {
		return append(dst, v.sortable()...)
	}
	var hash []byte
	if k[0].Type == Number {
		hash = []byte(v.Decimal().String())
	} else {
		hash = v.Bytes()
	}
	if len(k) == 1 {
		return append(dst, hash...)
	}
	escaped := bytes.ReplaceAll(bytes.ReplaceAll(hash, []byte("%"), []byte("%25")), []byte("/"), []byte("%2F"))
	if len(escaped) > LongestHash {
		// The hash value is too long to leave room for the range value, so its digest is used. No escaped value
		// starts like this.
		escaped = fmt.Appendf(nil, "%%#%x", sha256.Sum256(hash))
	}
	return append(append(dst, escaped...), '/')
}

// HashIn returns the hash value in a record's key, encoded as by AppendEntryPart. It returns nil if the key holds only
// a digest of the value, or is not that of an item. In a table with a range attribute, prefix is the length of the
// leading part of key that all the keys with this hash value share. In any other table, prefix is 0.
func (k TableKey) HashIn(key []byte) (encoded []byte, prefix int) {
	if len(k) > 1 {
		end := bytes.IndexByte(key, '/')
		if end < 0 || bytes.HasPrefix(key, []byte("%#")) {
			return nil, 0
		}
		if key, prefix = key[:end], end+1; bytes.IndexByte(key, '%') >= 0 {
			key = bytes.ReplaceAll(bytes.ReplaceAll(key, []byte("%2F"), []byte("/")), []byte("%25"), []byte("%"))
		}
	}
	if k[0].Type == Number {
		n, err := parseDecimal(string(key))
		if err != nil {
			return nil, 0
		}
		key = n.sortable()
	}
	return append(appendEscaped(nil, key), 0, 0), prefix
}

// IndexKey is the attributes of a secondary index. An entry is their values, each with a terminator, in bytes that
// sort as DynamoDB does.
type IndexKey []KeyAttribute

// Entry returns an item's entry. It returns nil if the item lacks one of the attributes, or its value there has
// the wrong type, is empty, or is longer than LongestHash. So no item can make the build of an index fail.
func (k IndexKey) Entry(item Item) (entry []byte) {
	for _, a := range k {
		v := item.Get(a.Name)
		if v.Type() != a.Type || a.Check(v, LongestHash) != nil {
			return nil
		}
		entry = AppendEntryPart(entry, v)
	}
	return entry
}

// AppendEntryPart appends one value of an entry.
func AppendEntryPart(dst []byte, v Value) []byte { return append(AppendEntryStart(dst, v), 0, 0) }

// AppendEntryStart appends v without its terminator. That is a prefix of the encoding of every value that begins
// with v.
func AppendEntryStart(dst []byte, v Value) []byte { return appendEscaped(dst, v.sortable()) }

// LeadingEntryParts returns the first count values of an entry, with their terminators, or nil if it has fewer.
func LeadingEntryParts(entry []byte, count int) []byte {
	end := 0
	for range count {
		length := bytes.Index(entry[end:], []byte{0, 0})
		if length < 0 {
			return nil
		}
		end += length + 2
	}
	return entry[:end]
}

// appendEscaped appends bytes with 0xff after each zero, so that two zeros can end them.
func appendEscaped(dst, sortable []byte) []byte {
	dst = slices.Grow(dst, len(sortable)+2)
	for _, b := range sortable {
		if dst = append(dst, b); b == 0 {
			dst = append(dst, 0xff)
		}
	}
	return dst
}
