package datadir

import "time"

// boot records when the machine started. With it, the only voter of a cluster notices a jump of the wall
// clock that happened while the member was not running.
type boot struct {
	// ID names one start of the machine, and At is the wall time of that start.
	ID string    `json:"id"`
	At time.Time `json:"at"`
}

// BootedAt returns what SaveBootedAt has saved for the same start of the machine, or the zero time.
func (d *Dir) BootedAt(bootID string) time.Time {
	var saved boot
	if _, err := d.read(bootFile, &saved); err != nil || bootID == "" || saved.ID != bootID {
		return time.Time{}
	}
	return saved.At
}

// SaveBootedAt records the wall time at which the machine started.
func (d *Dir) SaveBootedAt(bootID string, at time.Time) error {
	return d.write(bootFile, boot{bootID, at})
}
