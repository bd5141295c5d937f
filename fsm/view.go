package fsm

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// View returns the latest state. The caller must release it.
func (m *Machine) View() (*state.View, error) {
	m.viewing.RLock()
	defer m.viewing.RUnlock()
	if m.view == nil {
		return nil, errClosed
	}
	return m.view.Retain(), nil
}

// Await waits until the entry at index has been applied, and returns the latest state. The caller must
// release it.
func (m *Machine) Await(ctx context.Context, index uint64) (*state.View, error) {
	for {
		v, err := m.View()
		if err != nil || v.Index() >= index {
			return v, err
		}
		v.Release()
		select {
		case <-v.Replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Applied returns the index of the last entry applied; 0 once the machine is closed.
func (m *Machine) Applied() uint64 { return m.meta().GetApplied() }

// Format returns the cluster's format as of the last entry applied; 0 once the machine is closed.
func (m *Machine) Format() uint32 { return m.meta().GetFormat() }

// ClockAndRevision returns the replicated clock and the last revision as of the last entry applied; 0 once the machine is closed.
func (m *Machine) ClockAndRevision() (clock int64, revision uint64) {
	meta := m.meta()
	return meta.GetClock(), meta.GetRevision()
}

// meta returns the pb.Meta of the latest state, or nil once the machine is closed.
func (m *Machine) meta() *pb.Meta {
	m.viewing.RLock()
	defer m.viewing.RUnlock()
	if m.view == nil {
		return nil
	}
	return m.view.Meta
}

// publish makes what the store now holds the latest view, and calls Options.OnApplied. The caller holds m.writing,
// or is Open.
func (m *Machine) publish(meta *pb.Meta, catalog *state.Catalog, applied Applied) {
	m.dir.Garbage.Store(m.garbage.Bytes)
	v := state.NewView(m.store, meta, catalog)
	m.replaceView(v)
	if m.onApplied != nil {
		applied.Index, applied.Clock = meta.Applied, ttl.Stamp{Time: v.Clock(), Epoch: meta.ClockEpoch}
		m.onApplied(applied)
	}
}

func (m *Machine) replaceView(v *state.View) {
	m.viewing.Lock()
	old := m.view
	m.view = v
	m.viewing.Unlock()
	if old != nil {
		close(old.Replaced)
		old.Release()
	}
}

// A Pin command makes every member keep its view after the same entry, so that their hashes can be compared. A
// pinned view keeps deleted data on disk, so only a few are kept, and not for long.
const (
	maxPins = 4
	pinTime = 30 * time.Second
	// usedPinTime is how long a pin is kept after it has been asked for, in case a second verification shares its
	// entry. EraseFiles also drops every pin that is older than this, asked for or not. Otherwise a Pin command that is
	// replayed at a start, whose view nobody asks for, would delay erasure for all of pinTime.
	usedPinTime = 2 * time.Second
)

// Pinned returns the view after the entry at index, which held a Pin command and has been applied. The caller must
// release it.
func (m *Machine) Pinned(index uint64) (*state.View, error) {
	if v := m.pins.find(index); v != nil {
		return v, nil
	}
	return nil, errcode.New(errcode.Unavailable, "it no longer holds the state at index %d; verify again", index)
}

type pins struct {
	mu   sync.Mutex
	held []pin
}

type pin struct {
	view  *state.View
	added time.Time
	timer *time.Timer
}

func (p *pins) add(v *state.View) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.held) == maxPins {
		p.drop(0)
	}
	p.held = append(p.held, pin{v, time.Now(), time.AfterFunc(pinTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := p.position(v.Index()); i >= 0 {
			p.drop(i)
		}
	})})
}

func (p *pins) find(index uint64) *state.View {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.position(index); i >= 0 {
		p.held[i].timer.Reset(usedPinTime)
		return p.held[i].view.Retain()
	}
	return nil
}

// dropOlderThan drops the pins that were added more than age ago.
func (p *pins) dropOlderThan(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.held) > 0 && time.Since(p.held[0].added) > age {
		p.drop(0)
	}
}

func (p *pins) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.held) > 0 {
		p.drop(0)
	}
}

func (p *pins) position(index uint64) int {
	return slices.IndexFunc(p.held, func(held pin) bool { return held.view.Index() == index })
}

func (p *pins) drop(i int) {
	p.held[i].timer.Stop()
	p.held[i].view.Release()
	p.held = slices.Delete(p.held, i, i+1)
}

// Subscribe returns a channel that receives a signal whenever a collection's feed may have grown. Signals that
// have not been received merge into one, so a slow subscriber delays nobody. An empty name stands for every collection.
func (m *Machine) Subscribe(collection string) (grown <-chan struct{}, cancel func()) {
	return m.watchers.add(collection)
}

type watchers struct {
	mu           sync.Mutex
	byCollection map[string]map[chan struct{}]bool
}

func (w *watchers) add(collection string) (<-chan struct{}, func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byCollection == nil {
		w.byCollection = map[string]map[chan struct{}]bool{}
	}
	if w.byCollection[collection] == nil {
		w.byCollection[collection] = map[chan struct{}]bool{}
	}
	grown := make(chan struct{}, 1)
	w.byCollection[collection][grown] = true
	return grown, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.byCollection[collection], grown)
		if len(w.byCollection[collection]) == 0 {
			delete(w.byCollection, collection)
		}
	}
}

func (w *watchers) wake(collection string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	signal(w.byCollection[collection])
	signal(w.byCollection[""])
}

func (w *watchers) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, channels := range w.byCollection {
		signal(channels)
	}
}

func signal(channels map[chan struct{}]bool) {
	for grown := range channels {
		wait.Nudge(grown)
	}
}
