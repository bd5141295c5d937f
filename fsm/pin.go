package fsm

import (
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/model/errcode"
)

// A pinned view keeps deleted data on disk, so there are few, and briefly.
const (
	mostPins = 4
	pinTime  = 30 * time.Second
)

// Pinned returns the view after the entry at index, which held a Pin command
// and has been applied.
func (m *Machine) Pinned(index uint64) (*View, error) {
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
	view  *View
	timer *time.Timer
}

func (p *pins) add(v *View) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.held) == mostPins {
		p.drop(0)
	}
	p.held = append(p.held, pin{v, time.AfterFunc(pinTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := p.position(v.Index()); i >= 0 {
			p.drop(i)
		}
	})})
}

func (p *pins) find(index uint64) *View {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.position(index); i >= 0 {
		return p.held[i].view.retain()
	}
	return nil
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
