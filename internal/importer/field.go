package importer

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/dynamo"
)

// fields is the paths of the fields that have a special meaning in an import.
type fields struct {
	key, parent []string
	// optionTimes are the fields that --expires-field, --created-field and --updated-field name. ruleTimes are those
	// that the collection's rules read.
	optionTimes, ruleTimes []string
	// declared is the key attributes of a DynamoDB table and of its indexes.
	declared []dynamo.KeyAttribute
	// parentID is set if parent holds the _id of a MongoDB collection, and parentText if --text keeps that as text.
	parentID, parentText bool
}

// fold normalizes a name, so that "Expires At", "expiresAt" and "expires_at" are equal. "_id" and "id" stay
// different.
func fold(name string) string {
	rest := strings.TrimLeft(name, "_")
	return name[:len(name)-len(rest)] + strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, rest)
}

// findName returns the index of name in names. If it is not there, it returns the position of the only name that is
// equal after fold, or else -1.
func findName(names []string, name string) int {
	if i := slices.Index(names, name); i >= 0 {
		return i
	}
	folded := fold(name)
	alike := func(other string) bool { return fold(other) == folded }
	if i := slices.IndexFunc(names, alike); i >= 0 && !slices.ContainsFunc(names[i+1:], alike) {
		return i
	}
	return -1
}

func namesOf(doc bson.Raw) (names []string) {
	for name := range document.Fields(doc) {
		names = append(names, string(name))
	}
	return names
}

// lookup returns the value at a dotted path, and the path as the document spells it.
func lookup(doc bson.Raw, path string) (v bson.RawValue, actualPath string) {
	if v = document.Field(doc, path); v.Type != 0 {
		return v, path
	}
	first, rest, nested := strings.Cut(path, ".")
	if v = document.Field(doc, first); v.Type == 0 {
		names := namesOf(doc)
		i := findName(names, first)
		if i < 0 {
			return v, ""
		}
		first, v = names[i], document.Field(doc, names[i])
	}
	if !nested {
		return v, first
	}
	if v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
		return bson.RawValue{}, ""
	}
	v, actualPath = lookup(v.Value, rest)
	return v, first + "." + actualPath
}

func isBlank(v bson.RawValue) bool {
	return v.Type == 0 || v.Type == bson.TypeNull || v.Type == bson.TypeString && len(document.Text(v)) == 0
}

// isNull reports whether text is how a database's export spells a missing value.
func isNull(text string) bool { return text == "NULL" || text == "null" || text == `\N` }

func isNullText(v bson.RawValue) bool {
	text, isText := v.StringValueOK()
	return isText && isNull(text)
}

func textValue(text string) bson.RawValue {
	return bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, text)}
}

// jsonOf returns a value as JSON.
func jsonOf(v bson.RawValue) string {
	text := document.ToJSON(bsoncore.BuildDocument(nil, appendField(nil, "", v)))
	return string(text[len(`{"":`) : len(text)-1])
}

func appendField(dst []byte, name string, v bson.RawValue) []byte {
	return append(bsoncore.AppendHeader(dst, bsoncore.Type(v.Type), name), v.Value...)
}

// list formats names for a message.
func list(names []string) string {
	const maxNames = 30
	var quoted []string
	for _, name := range names[:min(len(names), maxNames)] {
		quoted = append(quoted, fmt.Sprintf("%.40q", name))
	}
	if len(names) > maxNames {
		quoted = append(quoted, "and more")
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(quoted, ", ")
}
