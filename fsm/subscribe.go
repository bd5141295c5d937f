package fsm

import (
	"sync"

	"github.com/lapse/lapse/internal/base/wait"
)

// Subscribe returns a channel that is ready whenever a collection's feed may
// have grown. Signals merge, so a subscriber that lags holds up nobody.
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
