package index

import (
	"bytes"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

var (
	// null also stands for a missing value, since a filter treats the two as equal.
	null = document.AppendOrdered(nil, bson.RawValue{Type: bson.TypeNull})
	// emptyArray sorts before null, as in MongoDB.
	emptyArray = document.AppendOrdered(nil, bson.RawValue{Type: bson.TypeUndefined})
)

// decimalCost is the Work, for each byte, of ordering a value that may hold decimals.
const decimalCost = 64

// eachValue visits each of a record's values at a path, encoded by document.AppendOrdered. If there is none, it visits
// null. It reports whether the record has the path.
func eachValue(r *pb.StoredRecord, path []string, c *collation.Collation, work *filter.Work, visit func([]byte) error) (present bool, err error) {
	visited := false
	emit := func(value []byte) bool {
		visited, err = true, visit(value)
		return err == nil
	}
	one := func(v bson.RawValue) bool {
		if v.Type == 0 || v.Type == bson.TypeUndefined {
			return emit(null)
		}
		if document.ComparedAs(v) == bson.TypeDecimal128 || v.Type == bson.TypeEmbeddedDocument || v.Type == bson.TypeArray {
			*work += filter.Work(decimalCost * len(v.Value))
		}
		if *work += filter.Work(len(v.Value) + c.Work(len(v.Value))); *work > limit.FilterWork {
			return false
		}
		return emit(document.AppendOrdered(nil, c.Key(v)))
	}
	if r.Document && filter.Values(r.Body, path, work, func(v bson.RawValue) bool {
		if present = present || v.Type != 0; v.Type != bson.TypeArray {
			return one(v)
		}
		empty := true
		for _, element := range document.Fields(v.Value) {
			if empty = false; !one(element) {
				return false
			}
		}
		return !empty || emit(emptyArray)
	}) != nil {
		return present, fmt.Errorf("its values at %.80q are too many or too large", strings.Join(path, "."))
	}
	if !visited {
		emit(null)
	}
	return present, err
}

// allNull reports whether every field of an entry is null or missing. The encoding of null is one byte.
func allNull(entry []byte) bool { return bytes.Count(entry, null) == len(entry) }
