package testcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/inject/powerloss"
	"github.com/lapse/lapse/internal/base/wait"
)

// control sends faults to one process on its standard input, and reads the acknowledgements from its standard output.
type control struct {
	in io.Writer
	// acknowledgement is for the last faults that the process has put into effect.
	acknowledgement atomic.Pointer[inject.Acknowledgement]
}

func newControl(in io.Writer, out io.Reader) *control {
	c := &control{in: in}
	c.acknowledgement.Store(&inject.Acknowledgement{})
	go func() {
		for receipts := json.NewDecoder(out); ; {
			acknowledgement := &inject.Acknowledgement{}
			if receipts.Decode(acknowledgement) != nil {
				return
			}
			c.acknowledgement.Store(acknowledgement)
		}
	}()
	return c
}

func (c *control) send(f inject.Faults) error { return json.NewEncoder(c.in).Encode(f) }

// Inject changes the faults of a member of a cluster with Hooks. They last
// through a restart. It waits until they are in effect, unless the member is
// down or frozen.
func (m *Member) Inject(ctx context.Context, change func(*inject.Faults)) error {
	m.mu.Lock()
	change(&m.faults)
	m.faults.Number++
	faults, p := m.faults, m.running()
	// HandOver is sent once, and is not repeated with later faults or after a restart.
	m.faults.HandOver = false
	frozen := p != nil && p.frozen
	m.mu.Unlock()
	if p == nil {
		return nil
	}
	err := p.control.send(faults)
	for err == nil && !frozen && p.control.acknowledgement.Load().Number < faults.Number && m.Running() {
		wait.For(ctx, poll)
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("%s has not taken its faults: %w", m.Name, err)
	}
	return nil
}

// CutPower schedules a power failure for a member of a cluster with Hooks, and starts the member if it is down. It returns
// when the failure has ended the process, and has left the data directory with what the disk has kept.
func (m *Member) CutPower(ctx context.Context, failure powerloss.Failure) error {
	m.mu.Lock()
	p, faults := m.running(), m.faults
	m.mu.Unlock()
	var err error
	if p == nil {
		err = m.start(m.args, &failure)
	} else {
		faults.PowerFailure = &failure
		err = p.control.send(faults)
	}
	if err == nil {
		_, err = m.AwaitExit(ctx)
	}
	if err == nil {
		err = powerloss.Restore(m.DataDir)
	}
	if err != nil {
		// The cause is not wrapped, so that a timeout is not taken for a fault that has merely missed.
		return fmt.Errorf("cutting the power to %s: %s; its log ends:\n%s", m.Name, err.Error(), m.LogTail(40))
	}
	return nil
}

// Acknowledgement returns the running process's answer to the last faults that it was sent.
func (m *Member) Acknowledgement() inject.Acknowledgement {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.running(); p != nil {
		return *p.control.acknowledgement.Load()
	}
	return inject.Acknowledgement{}
}

// Faults returns the faults that have been injected into the member. The caller must not modify their Links.
func (m *Member) Faults() inject.Faults {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.faults
}
