package datadir

const erasureFile = "erasure.json"

// Erasure records how far the members are known to have erased. It may be out of date, since an earlier time is
// still true. Times are in Unix milliseconds by the cluster's clock, and belong to ClockEpoch.
type Erasure struct {
	ClockEpoch uint64 `json:"clock_epoch"`
	// Through is this member's own time, and Others has those of the other members, by id.
	Through int64            `json:"through"`
	Others  map[string]int64 `json:"others,omitempty"`
}

// Erasure returns what SaveErasure has saved. If that cannot be read, nothing is known to have been erased.
func (d *Dir) Erasure() Erasure {
	var saved Erasure
	if _, err := d.read(erasureFile, &saved); err != nil {
		return Erasure{}
	}
	return saved
}

// SaveErasure replaces the record of erasure.
func (d *Dir) SaveErasure(e Erasure) error { return d.write(erasureFile, e) }
