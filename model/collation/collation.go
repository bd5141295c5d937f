// Package collation compares text by the rules of a language, as MongoDB's option "collation" asks for.
//
// It works by replacing each string with its sort key, after which document.Compare orders the values correctly. An
// index stores those keys, so they are part of the stored format: TestKeysAreStable fails if a new release of
// golang.org/x/text changes them.
//
// It is internal to Lapse and not for import: it may change in any release.
package collation

import (
	"bytes"
	"fmt"
	"regexp"
	"sync"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/text/collate"

	"github.com/lapse/lapse/model/document"
)

// byteCost is how many times as much work it is to make the key of a string as to compare its bytes.
const byteCost = 32

// Collation is a way to compare strings. A nil Collation compares their bytes. It is safe for concurrent use.
type Collation struct {
	options options
	spec    bson.Raw
	// collators holds values of *collator, since a collator must not be used concurrently.
	collators sync.Pool
}

type collator struct {
	*collate.Collator
	buffer collate.Buffer
}

// Spec returns the collation as a document that has every option, or nil for a nil Collation.
func (c *Collation) Spec() bson.Raw {
	if c == nil {
		return nil
	}
	return c.spec
}

// Equal reports whether two collations have the same options.
func (c *Collation) Equal(other *Collation) bool { return bytes.Equal(c.Spec(), other.Spec()) }

// Key returns a value in which each string, at any depth, is replaced by its sort key. Two values are in the same
// order under the collation as their keys are under document.Compare. A sort key need not be UTF-8.
func (c *Collation) Key(v bson.RawValue) bson.RawValue {
	if c == nil || !HasText(v) {
		return v
	}
	if isText(v) {
		return bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, c.textKey(document.Text(v)))}
	}
	var fields []byte
	for name, field := range document.Fields(v.Value) {
		field = c.Key(field)
		fields = append(bsoncore.AppendHeader(fields, bsoncore.Type(field.Type), string(name)), field.Value...)
	}
	return bson.RawValue{Type: v.Type, Value: bsoncore.BuildDocument(nil, fields)}
}

var digits = regexp.MustCompile(`[0-9]+`)

// textKey applies the options numericOrdering and caseLevel itself. The library's numeric order puts "0b" after "1",
// and its caseLevel also distinguishes accents, which it should not.
func (c *Collation) textKey(text []byte) string {
	if c.options.NumericOrdering {
		// Each number is prefixed with its length in three digits, so that numbers of up to 999 digits sort correctly
		// as text.
		text = digits.ReplaceAllFunc(text, func(number []byte) []byte {
			number = bytes.TrimLeft(number, "0")
			return fmt.Appendf(nil, "%03d%s", min(len(number), 999), number)
		})
	}
	one := c.collators.Get().(*collator)
	defer c.collators.Put(one)
	defer one.buffer.Reset()
	key := one.Key(&one.buffer, text)
	if c.options.CaseLevel && c.options.Strength < 3 {
		// Below strength 3 the key ignores case. Add a separator, and then a byte for the case of each letter, with
		// lower case first.
		key = append(key, 0, 0)
		for _, r := range string(text) {
			if unicode.IsUpper(r) {
				key = append(key, 2)
			} else if unicode.IsLetter(r) {
				key = append(key, 1)
			}
		}
	}
	return string(key)
}

// Compare is document.Compare under the collation.
func (c *Collation) Compare(a, b bson.RawValue) int { return document.Compare(c.Key(a), c.Key(b)) }

// Identity returns a map key that is the same for two values if and only if they are equal under the collation.
func (c *Collation) Identity(v bson.RawValue) string {
	return string(document.AppendOrdered(nil, c.Key(v)))
}

// Work returns the work, in the unit of filter.Work, of calling Key on values with that many bytes. It leaves
// out the work of reading them.
func (c *Collation) Work(bytes int) int {
	if c == nil {
		return 0
	}
	return byteCost * bytes
}

func isText(v bson.RawValue) bool { return v.Type == bson.TypeString || v.Type == bson.TypeSymbol }

// HasText reports whether a value is or holds a string, so that a collation can affect how it compares.
func HasText(v bson.RawValue) bool {
	if v.Type == bson.TypeEmbeddedDocument || v.Type == bson.TypeArray {
		for _, field := range document.Fields(v.Value) {
			if HasText(field) {
				return true
			}
		}
	}
	return isText(v)
}
