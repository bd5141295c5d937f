package dynamo

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
)

var (
	// kinds has the kind of JSON value that each attribute type takes.
	kinds = map[string]jsontext.Kind{
		"S": '"', "N": '"', "B": '"', "BOOL": 't', "NULL": 't', "M": '{', "L": '[', "SS": '[', "NS": '[', "BS": '[',
	}
	errNotTyped = errors.New(`it needs an object with one DynamoDB type, such as {"S": "text"}`)
)

// ErrUndecodable matches the error for an attribute whose JSON is of the wrong kind, or whose bytes are not base64.
// DynamoDB gives another error for these than for a value that it can decode and then refuses.
var ErrUndecodable = errors.New("the value cannot be decoded")

type undecodable struct{ error }

func (undecodable) Is(target error) bool { return target == ErrUndecodable }

// IsType reports whether name is that of a type of attribute, such as S.
func IsType(name string) bool { return kinds[name] != 0 }

// ParseItem reads one JSON object of typed attributes.
func ParseItem(text []byte) (bson.Raw, error) {
	var item Item
	err := item.read(jsontext.NewDecoder(bytes.NewBuffer(text)))
	return bson.Raw(item), err
}

func (item *Item) read(from *jsontext.Decoder) error {
	if from.PeekKind() != '{' {
		return undecodable{errors.New("an item must be a JSON object, {…}")}
	}
	doc, err := reader{from, from.StackDepth()}.attributes()
	if err != nil {
		return err
	}
	*item = Item(doc)
	return document.Validate(doc)
}

// UnmarshalJSONFrom reads an object of typed attributes, or null for none.
func (item *Item) UnmarshalJSONFrom(from *jsontext.Decoder) error {
	if from.PeekKind() == 'n' {
		return from.SkipValue()
	}
	return item.read(from)
}

// UnmarshalJSONFrom reads one typed attribute.
func (v *Value) UnmarshalJSONFrom(from *jsontext.Decoder) error {
	read, err := reader{from, from.StackDepth()}.attribute()
	*v = valueOf(read)
	return err
}

type reader struct {
	*jsontext.Decoder
	// outside is how deep the decoder was when the reader began.
	outside int
}

// each reads an object or an array, and calls read for each of its members.
func (r reader) each(end jsontext.Kind, read func(i int) error) error {
	// Each level of an item is two levels of JSON, because an object that names the type wraps each value.
	if r.StackDepth()-r.outside > 2*limit.Depth {
		return fmt.Errorf("it nests deeper than the limit of %d", limit.Depth)
	}
	_, err := r.ReadToken()
	for i := 0; err == nil && r.PeekKind() != end; i++ {
		err = read(i)
	}
	if err == nil {
		_, err = r.ReadToken()
	}
	return err
}

func (r reader) text() (string, error) {
	token, err := r.ReadToken()
	return token.String(), err
}

func (r reader) attributes() (bson.Raw, error) {
	outermost := r.StackDepth() == r.outside
	var fields []byte
	err := r.each('}', func(int) error {
		name, err := r.text()
		if err != nil {
			return err
		}
		if strings.Contains(name, "\x00") {
			return fmt.Errorf("the name %.80q holds a zero byte, which BSON cannot store", name)
		}
		v, err := r.attribute()
		if err != nil && outermost {
			return fmt.Errorf("the attribute %.80q: %w", name, err)
		}
		fields = bsoncore.AppendValueElement(fields, name, v)
		return err
	})
	return bsoncore.BuildDocument(nil, fields), err
}

func (r reader) attribute() (v bsoncore.Value, err error) {
	if next := r.PeekKind(); next == 'n' {
		return v, errNotTyped
	} else if next != '{' {
		return v, undecodable{errNotTyped}
	}
	err = r.each('}', func(int) error {
		kind, err := r.text()
		if err != nil {
			return err
		}
		if IsType(kind) && r.PeekKind() == 'n' { // Some clients send every type, with null for the unused ones.
			return r.SkipValue()
		}
		if v.Type != 0 || !IsType(kind) {
			return errNotTyped
		}
		v, err = r.value(kind)
		return err
	})
	if err == nil && v.Type == 0 {
		err = errNotTyped
	}
	return v, err
}

func (r reader) value(kind string) (bsoncore.Value, error) {
	if next := r.PeekKind(); next != kinds[kind] && (kind != "BOOL" || next != 'f') {
		wants := map[jsontext.Kind]string{'"': "text in quotes", 't': "true", '{': "an object", '[': "an array"}[kinds[kind]]
		if kind == "BOOL" {
			wants = "true or false"
		}
		err := fmt.Errorf("the type %s takes %s", kind, wants)
		if next == 'n' || kind == "NULL" && next == 'f' {
			return bsoncore.Value{}, err
		}
		return bsoncore.Value{}, undecodable{err}
	}
	switch kind {
	case "M":
		doc, err := r.attributes()
		return Item(doc).Value().core(), err
	case "L":
		return r.array(r.attribute)
	case "SS", "NS", "BS":
		return r.set(kind[:1])
	}
	text, err := r.text()
	if err != nil {
		return bsoncore.Value{}, err
	}
	return scalar(kind, text)
}

func (r reader) set(kind string) (bsoncore.Value, error) {
	seen := map[string]bool{}
	v, err := r.array(func() (bsoncore.Value, error) {
		member, err := r.value(kind)
		if err != nil {
			return member, err
		}
		identity := valueOf(member).identity()
		if seen[identity] {
			return member, errors.New("a set cannot hold duplicates")
		}
		seen[identity] = true
		return member, nil
	})
	if err == nil && len(seen) == 0 {
		err = errors.New("a set cannot be empty")
	}
	return wrap(setKey, v), err
}

func (r reader) array(element func() (bsoncore.Value, error)) (bsoncore.Value, error) {
	var elements []byte
	err := r.each(']', func(i int) error {
		v, err := element()
		elements = bsoncore.AppendValueElement(elements, strconv.Itoa(i), v)
		return err
	})
	return bsoncore.Value{Type: bsoncore.TypeArray, Data: bsoncore.BuildDocument(nil, elements)}, err
}

func wrap(name string, v bsoncore.Value) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, name, v))}
}

func scalar(kind, text string) (bsoncore.Value, error) {
	switch kind {
	case "S":
		return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, text)}, nil
	case "N":
		n, err := parseDecimal(text)
		return n.Value().core(), err
	case "B":
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return bsoncore.Value{}, undecodable{fmt.Errorf("%.40q is not base64", text)}
		}
		return binary(bson.TypeBinaryGeneric, data), nil
	case "BOOL":
		return bsoncore.Value{Type: bsoncore.TypeBoolean, Data: bsoncore.AppendBoolean(nil, text == "true")}, nil
	}
	return bsoncore.Value{Type: bsoncore.TypeNull}, nil
}

func binary(subtype byte, data []byte) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeBinary, Data: bsoncore.AppendBinary(nil, subtype, data)}
}
