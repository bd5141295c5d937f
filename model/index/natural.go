package index

import (
	"encoding/binary"

	"github.com/lapse/lapse/model/pb"
)

// Natural is the name, and the only field, of the index that lists a capped collection's records by their created
// revisions. Validate refuses the field in any other index but one of DynamoDB, which IsNatural tells apart.
const Natural = "$natural"

// NaturalDefinition returns the definition of that index.
func NaturalDefinition() *pb.IndexDefinition {
	return &pb.IndexDefinition{Name: Natural, Fields: []string{Natural}}
}

// IsNatural reports whether a definition is that of NaturalDefinition.
func IsNatural(d *pb.IndexDefinition) bool {
	return len(d.Fields) == 1 && d.Fields[0] == Natural && len(d.Types) == 0
}

// NaturalValue returns the value under which that index lists a record.
func NaturalValue(createdRevision uint64) []byte {
	return binary.BigEndian.AppendUint64(nil, createdRevision)
}

// ParseNaturalValue is the inverse of NaturalValue.
func ParseNaturalValue(value []byte) uint64 { return binary.BigEndian.Uint64(value) }
