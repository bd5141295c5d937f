package fsm

import (
	"context"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// View is the state after one log entry. It never changes, and must be released.
type View struct {
	store    *store
	snapshot pebble.Reader
	meta     *pb.Meta
	catalog  *catalog
	refs     atomic.Int32
	replaced chan struct{}
}

// View returns the latest state.
func (m *Machine) View() (*View, error) {
	m.viewing.RLock()
	defer m.viewing.RUnlock()
	if m.view == nil {
		return nil, errClosed
	}
	return m.view.retain(), nil
}

// Await returns the latest state, once that includes the entry at index.
func (m *Machine) Await(ctx context.Context, index uint64) (*View, error) {
	for {
		v, err := m.View()
		if err != nil || v.Index() >= index {
			return v, err
		}
		v.Release()
		select {
		case <-v.replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Applied returns the index of the last entry applied; 0 once the machine is closed.
func (m *Machine) Applied() uint64 {
	m.viewing.RLock()
	defer m.viewing.RUnlock()
	if m.view == nil {
		return 0
	}
	return m.view.Index()
}

// publish makes what the store now holds the latest state. The caller is the only writer.
func (m *Machine) publish(meta *pb.Meta, catalog *catalog, applied Applied) {
	m.garbageBytes.Store(m.garbage.bytes)
	v := m.newView(meta, catalog)
	m.replaceView(v)
	if m.onApplied != nil {
		applied.Index, applied.Clock = meta.Applied, ttl.Stamp{Time: v.Clock(), Epoch: meta.ClockEpoch}
		m.onApplied(applied)
	}
}

func (m *Machine) newView(meta *pb.Meta, catalog *catalog) *View {
	m.store.users.Add(1)
	v := &View{store: m.store, snapshot: m.store.db.NewSnapshot(), meta: meta, catalog: catalog, replaced: make(chan struct{})}
	return v.retain()
}

func (m *Machine) replaceView(v *View) {
	m.viewing.Lock()
	old := m.view
	m.view = v
	m.viewing.Unlock()
	if old != nil {
		close(old.replaced)
		old.Release()
	}
}

func (v *View) retain() *View {
	v.refs.Add(1)
	return v
}

// Release gives the view up.
func (v *View) Release() {
	if v.refs.Add(-1) == 0 {
		_ = v.snapshot.Close() // It only unlinks the snapshot, and cannot fail.
		v.store.users.Done()
	}
}

// Index is the last log entry applied.
func (v *View) Index() uint64 { return v.meta.Applied }

// Revision is the last revision given out.
func (v *View) Revision() uint64 { return v.meta.Revision }

// Clock is the replicated clock.
func (v *View) Clock() ttl.Time { return ttl.Time(v.meta.Clock) }
