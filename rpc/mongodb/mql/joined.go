package mql

import "slices"

// JoinedRecord names a record that $lookup or $unionWith has put into a row, so that the record can be looked up again
// if the row is kept from one reply to the next.
type JoinedRecord struct {
	Collection string
	// Key, Created, Batch and Expiring are as in Row.
	Key      []byte
	Created  uint64
	Batch    int
	Expiring []string
	// CollectionID and PolicyVersion are those of the collection when the record was read, or 0 if they are not known.
	CollectionID, PolicyVersion uint64
}

func joinedSize(records []JoinedRecord) (size int) {
	for i := range records {
		size += len(records[i].Key) + rowOverhead
	}
	return size
}

// lookupResult says which of a row's joined records belong to which element of the array that a $lookup has made.
type lookupResult struct {
	// path is where the array is.
	path []string
	// Element i has the records Row.Joined[bounds[i]:bounds[i+1]]. The records before bounds[0] are from earlier
	// stages.
	bounds []int
}

// joinedFor returns the joined records that remain once the array at a path is replaced by one of its elements.
func (r *Row) joinedFor(path []string, element int) []JoinedRecord {
	if r.lookup == nil || !slices.Equal(r.lookup.path, path) {
		return r.Joined
	}
	bounds := r.lookup.bounds
	return slices.Concat(r.Joined[:bounds[0]], r.Joined[bounds[element]:bounds[element+1]])
}
