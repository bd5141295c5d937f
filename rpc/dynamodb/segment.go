package dynamodb

import (
	"hash/fnv"

	"github.com/lapse/lapse/model/dynamo"
)

const (
	maxSegments = 1_000_000
	// maxSkippedBytes bounds the stored bytes of other segments' items that one page of a parallel scan skips.
	maxSkippedBytes = 64 << 20
	// segmentAttribute is an attribute that is added to a LastEvaluatedKey if that key belongs to another segment,
	// so that the key is accepted as the next ExclusiveStartKey. A page ends at such a key only after it has
	// skipped maxSkippedBytes. The attribute's value is the number of the segment being scanned.
	segmentAttribute = "lapse:segment"
)

// segment is one of the parts of a parallel scan. An item's segment depends only on its hash key. So it is the same
// on every member and at every time, and the segments never overlap, whatever is written during the scan.
type segment struct {
	source        *source
	number, total int
	// skipped counts the stored bytes of other segments that the page has skipped.
	skipped int
}

// hasHash reports whether a hash key, encoded as in an index entry, is in the segment.
func (g *segment) hasHash(encoded []byte) bool {
	hash := fnv.New64a()
	hash.Write(encoded)
	// The shift drops the low 16 bits, which are the ones that FNV mixes least.
	return int(hash.Sum64()>>16%uint64(g.total)) == g.number
}

// has reports whether an item or a key is in the segment. A nil segment has all of them.
func (g *segment) has(item dynamo.Item) bool {
	return g == nil || g.hasHash(dynamo.IndexKey(g.source.key[:g.source.hashes]).Entry(item))
}

// exhausted reports whether the page must end, because it has skipped maxSkippedBytes of other segments.
func (g *segment) exhausted() bool { return g != nil && g.skipped >= maxSkippedBytes }

// wants is a query.PositionFilter that picks the positions (keys of records or of index entries) in the segment. It also
// picks a position that does not reveal its hash key, and any position once exhausted reports true. So the caller
// has to check each item with has.
func (g *segment) wants(position []byte, stored int) (wanted bool, group int) {
	var hash []byte
	if g.source.index == "" {
		hash, group = g.source.table.key.HashIn(position)
	} else {
		hash = dynamo.LeadingEntryParts(position, g.source.hashes)
		group = len(hash)
	}
	if hash == nil || g.exhausted() || g.hasHash(hash) {
		return true, 0
	}
	g.skipped += stored
	return false, group
}

// lastKey returns the LastEvaluatedKey of a page that ends at a key. It adds segmentAttribute to a key of another
// segment.
func (g *segment) lastKey(key dynamo.Item) dynamo.Item {
	if g.has(key) {
		return key
	}
	attributes := []dynamo.Attribute{{Name: segmentAttribute, Value: dynamo.FromInt(g.number)}}
	for name, v := range key.All() {
		attributes = append(attributes, dynamo.Attribute{Name: name, Value: v})
	}
	return dynamo.ItemOf(attributes)
}

// position converts an ExclusiveStartKey into a position, and refuses one that belongs to another segment.
func (g *segment) position(start dynamo.Item) ([]byte, error) {
	names := g.source.positionNames
	if start.Len() == len(names)+1 && start.Get(segmentAttribute).Equal(dynamo.FromInt(g.number)) {
		return g.source.position(start.Only(names))
	}
	position, err := g.source.position(start)
	if err == nil && !g.has(start) {
		err = dynamo.Invalid("The provided starting key is invalid: it is not in segment %d of %d; "+
			"use a LastEvaluatedKey with the Segment and TotalSegments that gave it", g.number, g.total)
	}
	return position, err
}
