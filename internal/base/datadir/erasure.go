package datadir

const erasureFile = "erasure.json"

// Erasure records, for each member, the time through which that member is known to have erased removed data from its
// files. An out-of-date copy is safe, since it only understates those times. Times are in Unix milliseconds by the
// cluster's clock. ClockEpoch is the number of times that the clock had been set back by lapse clock reset, and the
// times are valid only until the next reset.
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
