package reply

import "hash/maphash"

// recentGeneration is how many ids each of the two generations of RecentIDs holds, which is a few seconds of
// writes at full speed. When the young generation is full, it replaces the old one.
const recentGeneration = 1 << 15

// RecentIDs remembers the hashes of the latest request ids, so that most new ids can be recognised as new without
// a read of Pebble. It changes no result: if an id may have a stored reply, Pebble is read.
type RecentIDs struct {
	seed maphash.Seed
	// Every id that has a stored reply, and was issued later than after, is in one of the two generations.
	after      int64
	young, old generation
}

type generation struct {
	hashes map[uint64]struct{}
	latest int64
}

// NewRecentIDs returns an empty filter for a state in which no stored reply has an id that was issued later than
// until.
func NewRecentIDs(until int64) *RecentIDs {
	return &RecentIDs{
		seed: maphash.MakeSeed(), after: until,
		young: generation{hashes: map[uint64]struct{}{}}, old: generation{hashes: map[uint64]struct{}{}},
	}
}

func (r *RecentIDs) mayContain(key []byte, issuedAt int64) bool {
	hash := maphash.Bytes(r.seed, key)
	_, young := r.young.hashes[hash]
	_, old := r.old.hashes[hash]
	return young || old || issuedAt <= r.after
}

func (r *RecentIDs) add(key []byte, issuedAt int64) {
	if len(r.young.hashes) >= recentGeneration {
		clear(r.old.hashes)
		r.after, r.young, r.old = max(r.after, r.old.latest), generation{hashes: r.old.hashes}, r.young
	}
	r.young.hashes[maphash.Bytes(r.seed, key)], r.young.latest = struct{}{}, max(r.young.latest, issuedAt)
}
