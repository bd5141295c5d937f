package importer

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/dynamo"
)

// defaultKey is the key's field if none is given. It is MongoDB's.
const defaultKey = "_id"

var (
	errBlank = errors.New("is missing or empty")
	// keyEscapes escapes each part of a key but the last, so that no two lists of parts give the same key.
	keyEscapes = strings.NewReplacer("%", "%25", "/", "%2F")
)

// keyOf joins the values of the fields at paths with slashes.
func keyOf(doc bson.Raw, paths []string) (string, error) {
	key := ""
	for i, path := range paths {
		v, _ := lookup(doc, path)
		part, err := keyPart(v, path)
		if err != nil {
			return "", fmt.Errorf("%s %w", path, err)
		}
		if i < len(paths)-1 {
			part = keyEscapes.Replace(part) + "/"
		}
		key += part
	}
	return key, nil
}

func keyPart(v bson.RawValue, path string) (string, error) {
	if isBlank(v) {
		return "", errBlank
	}
	if n, whole, ok := document.Integer(v); ok && whole {
		return strconv.FormatInt(n, 10), nil
	}
	switch v.Type {
	case bson.TypeString:
		return v.StringValue(), nil
	case bson.TypeObjectID:
		return v.ObjectID().Hex(), nil
	case bson.TypeDouble:
		return strconv.FormatFloat(v.Double(), 'f', -1, 64), nil
	case bson.TypeDecimal128:
		return v.Decimal128().String(), nil
	case bson.TypeDateTime:
		return v.Time().UTC().Format(document.TimeLayout), nil
	case bson.TypeBinary:
		return binaryKey(v.Binary()), nil
	case bson.TypeEmbeddedDocument:
		if path == defaultKey {
			return jsonOf(v), nil
		}
	}
	return "", fmt.Errorf("is %.60s, and a key needs text, a number, a date, bytes or an ObjectId", jsonOf(v))
}

func binaryKey(subtype byte, data []byte) string {
	switch text := hex.EncodeToString(data); {
	case subtype == bson.TypeBinaryUUID && len(data) == 16:
		return strings.Join([]string{text[:8], text[8:12], text[12:16], text[16:20], text[20:]}, "-")
	case subtype == document.WideNumber:
		return strings.TrimSuffix(string(data), "E0")
	}
	return string(data)
}

// noKey is the error for a file none of whose first rows has a key.
func noKey(o *Options, names []string) error {
	if len(o.Key) == 0 {
		return fmt.Errorf("the rows need a key: give --key with one of their fields, which are %s", list(names))
	}
	return fmt.Errorf("the rows lack --key %s; their fields are %s", strings.Join(o.Key, ","), list(names))
}

// tableKeys returns the attributes of a table's key, and refuses a --key that is not the table's.
func tableKeys(o *Options, key dynamo.TableKey) (names []string, _ error) {
	for _, a := range key {
		names = append(names, a.Name)
	}
	if len(o.Key) > 0 && !slices.Equal(o.Key, names) {
		return nil, fmt.Errorf("%s is a DynamoDB table, whose key is %s; leave --key out", o.Collection, strings.Join(names, ","))
	}
	return names, nil
}

// itemKey returns the key under which the DynamoDB door looks for an item.
func itemKey(doc bson.Raw, key dynamo.TableKey) (string, error) {
	record, err := key.Record(dynamo.Item(doc))
	return string(record), cmp.Or(err, dynamo.Item(doc).Check())
}
