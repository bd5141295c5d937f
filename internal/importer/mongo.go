package importer

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/mongoid"
)

// These patterns match the forms of Extended JSON v1 that differ from those of v2. They cannot match within a
// string, where a quote is escaped.
var (
	oldDate   = regexp.MustCompile(`(\{\s*"\$date"\s*:\s*"\d{4}-\d\d-\d\dT[\d:.]+[+-]\d\d)(\d\d"\s*\})`)
	oldBinary = regexp.MustCompile(`\{\s*"\$binary"\s*:\s*("[^"]*")\s*,\s*"\$type"\s*:\s*("[[:xdigit:]]{1,2}")\s*\}`)
)

// modernize rewrites the forms that mongoexport wrote before version 4.2 into those of Extended JSON v2. It leaves
// the whole row as it is if the row has a $plainObject, which marks an object that is to be stored as it is
// written.
func modernize(object []byte) []byte {
	if !bytes.Contains(object, []byte(`"$`)) || bytes.Contains(object, []byte(`"$plainObject"`)) {
		return object
	}
	if bytes.Contains(object, []byte(`"$type"`)) {
		object = oldBinary.ReplaceAll(object, []byte(`{"$$binary":{"base64":$1,"subType":$2}}`))
	}
	if bytes.Contains(object, []byte(`0"`)) || bytes.Contains(object, []byte(`45"`)) { // A quick test before the regexp: a time zone's offset ends in 00, 30 or 45.
		object = oldDate.ReplaceAll(object, []byte(`$1:$2`))
	}
	return object
}

var (
	uuidForm = regexp.MustCompile(`("\$plainObject"\s*:\s*)?\{\s*"\$uuid"\s*:\s*"([^"\\]*)"\s*\}`)
	uuidText = regexp.MustCompile(`^[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}$`)
)

// expandUUIDs rewrites each {"$uuid": …} as the $binary that it abbreviates. This is done here because $uuid
// cannot be added to the typed forms that package document parses. Those forms also decide how stored documents
// are printed, and so the keys of some records, which must not change.
func expandUUIDs(object []byte) (_ []byte, err error) {
	if !bytes.Contains(object, []byte(`"$uuid"`)) {
		return object, nil
	}
	expanded := uuidForm.ReplaceAllFunc(object, func(form []byte) []byte {
		m := uuidForm.FindSubmatch(form)
		if isEscaped, isOutermost := m[1] != nil, len(form) == len(object); isEscaped || isOutermost {
			return form
		}
		if !uuidText.Match(m[2]) {
			err = fmt.Errorf(`$uuid takes 32 hexadecimal digits, and not %.60q; to store the object as it is, write {"$plainObject": {"$uuid": …}}`, m[2])
			return form
		}
		data, _ := hex.DecodeString(strings.ReplaceAll(string(m[2]), "-", "")) // This cannot fail, since uuidText has matched only digits.
		return fmt.Appendf(nil, `{"$binary":{"base64":%q,"subType":"04"}}`, base64.StdEncoding.EncodeToString(data))
	})
	return expanded, err
}

// readExtendedJSON reads a row that may hold any of MongoDB's typed forms.
func readExtendedJSON(object []byte) (bson.Raw, error) {
	object, err := expandUUIDs(modernize(object))
	if err != nil {
		return nil, err
	}
	return document.FromJSON(object)
}

// isMongoKey reports whether the key is the _id, in a collection that MongoDB's drivers can name.
func isMongoKey(collection string, paths []string) bool {
	return strings.Contains(collection, ".") && slices.Equal(paths, []string{defaultKey})
}

// recordKey returns a row's key, as keyOf does, except that an _id gets the key under which MongoDB's drivers look
// for it.
func recordKey(collection string, doc bson.Raw, paths []string) (string, error) {
	id := document.Field(doc, defaultKey)
	if id.Type == 0 || !isMongoKey(collection, paths) {
		return keyOf(doc, paths)
	}
	key, err := mongoid.Key(id)
	return string(key), err
}

// parentIsID reports whether the parent's field holds the _id of a MongoDB
// collection, and whether --text keeps that as text. key is the rows' own key.
func parentIsID(o *Options, key []string) (isID, isText bool) {
	isOwn := o.ParentCollection == o.Collection
	if !isOwn {
		key = []string{defaultKey}
	}
	if len(o.ParentKey) != 1 || !isMongoKey(o.ParentCollection, key) {
		return false, false
	}
	return true, findName(o.Text, o.ParentKey[0]) >= 0 || isOwn && findName(o.Text, defaultKey) >= 0
}

// parentKey returns the key of a row's parent, as keyOf does, except that an _id gets the key that recordKey gives
// it.
func (r *reader) parentKey(doc bson.Raw) (string, error) {
	isCSV := r.source.format() == CSV
	// A parent in another collection may have been imported with a key other than its _id. So in a JSON file, a
	// string in the parent's field is used as the key itself.
	if !r.wanted.parentID || !isCSV && r.ParentCollection != r.Collection {
		return keyOf(doc, r.ParentKey)
	}
	v, _ := lookup(doc, r.ParentKey[0])
	// A column that is also part of the row's own key was not read as an _id, so its text is converted here.
	if cell, isText := v.StringValueOK(); isText && isCSV && !r.wanted.parentText {
		if id, ok := idValue(cell); ok {
			v = id
		}
	}
	key, err := mongoid.Key(v)
	return string(key), err
}
