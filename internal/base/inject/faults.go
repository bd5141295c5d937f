package inject

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/lapse/lapse/internal/base/inject/powerloss"
)

// Faults is all the faults that one member is to have. A test sends it to the member's process as a line of JSON, and
// the process answers with an Acknowledgement.
type Faults struct {
	// Number identifies this message, and is repeated in its Acknowledgement.
	Number      int
	ClockOffset time.Duration
	// ClockDrift is the rate of Clock.Drift.
	ClockDrift float64
	// SyncDelay is added to each write of the log, and to each sync of the state's files.
	SyncDelay time.Duration
	// Links has the state of each link, by the name of the member at the far end.
	Links map[string]Link
	// HandOver makes the member transfer the leadership, if it is the leader.
	HandOver bool
	// PowerFailure, if set, is scheduled for the member's data directory.
	PowerFailure *powerloss.Failure
}

// Acknowledgement confirms Faults, and says how often faults have affected the member since it started.
type Acknowledgement struct {
	Number int
	// OffsetReadings counts the readings of the clock that had an offset.
	OffsetReadings int64
	// AffectedMessages counts the messages that were dropped or delayed.
	AffectedMessages int64
	DelayedSyncs     int64
}

// Hooks reads Faults in the member's process, applies them to Clock, Network and Disk, and writes the Acknowledgements.
type Hooks struct {
	Clock   *Clock
	Network *Network
	Disk    Disk
	// DataDir is the directory that a power failure affects.
	DataDir string
	in      *json.Decoder
	out     io.Writer
}

// NewHooks returns hooks that have no faults yet.
func NewHooks(in io.Reader, out io.Writer) *Hooks {
	return &Hooks{Clock: NewClock(), Network: NewNetwork(), in: json.NewDecoder(in), out: out}
}

// Next waits for the next Faults, and puts them into effect.
func (h *Hooks) Next(handOver func()) error {
	var f Faults
	if err := h.in.Decode(&f); err != nil {
		return fmt.Errorf("a test build takes its faults on standard input: %w", err)
	}
	h.Clock.Set(f.ClockOffset)
	h.Clock.Drift(f.ClockDrift)
	h.Disk.delay.Store(int64(f.SyncDelay))
	h.Network.Set(f.Links)
	if f.PowerFailure != nil {
		if err := powerloss.Schedule(h.DataDir, *f.PowerFailure); err != nil {
			panic(err) // A panic is enough to report this, since the test prints the log of a member that exits unexpectedly.
		}
	}
	if f.HandOver {
		handOver()
	}
	return json.NewEncoder(h.out).Encode(Acknowledgement{f.Number, h.Clock.offsetReadings.Load(), h.Network.affectedMessages.Load(), h.Disk.delayedSyncs.Load()})
}
