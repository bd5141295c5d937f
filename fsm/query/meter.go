package query

import (
	"cmp"
	"context"
	"io"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
)

// Meter bounds the memory and the processor time of a read.
type Meter interface {
	// Reserve reports whether the read may hold this many bytes of records in all.
	Reserve(bytes int) bool
	// Pace is called for each value of a long read, and may make the read wait for a turn: a slice of processor
	// time that package admission gives to long reads.
	Pace(context.Context) error
}

// A read is not paced until it has made unpacedGets gets, or has walked past unpacedValues values or unpacedBytes
// bytes. So a short read never waits for a turn, however long the scheduler delays it, and many short reads can
// wait for the disk in parallel.
const unpacedGets, unpacedValues, unpacedBytes = 256, 256, 32 << 10

var errNoRoom = errcode.New(errcode.Overloaded, "this member has no memory for the read; slow down and try again")

// meteredReader wraps the snapshot of a Reader that has a Meter. Every value passes through it before it is copied
// or decoded, so no kind of read can escape the Meter.
type meteredReader struct {
	pebble.Reader
	ctx   context.Context
	meter Meter
	// kept is the bytes that the read has handed to its caller.
	kept int
	// keepsGets is set for a dry run of a write, which holds every record that it gets.
	keepsGets bool
	// refusedBytes is the size of the request that the Meter has refused, or 0.
	refusedBytes int
	// gets counts the reads of single keys. values counts the values that walks have met, and valueBytes is their
	// size.
	gets, values, valueBytes int
	// err is the Meter's first refusal, of memory or of a turn.
	err error
}

// Meter makes the Reader ask a Meter for memory and for turns. If the Meter refuses memory, the read fails, and
// MemoryShortfall says how much it needed.
func (r *Reader) Meter(ctx context.Context, meter Meter) {
	r.metered = meteredReader{Reader: r.view.Snapshot, ctx: ctx, meter: meter}
	r.view = &state.View{Store: r.view.Store, Snapshot: &r.metered, Meta: r.view.Meta, Catalog: r.view.Catalog}
	r.resolver = r.view.NewResolver()
}

// OnEarlierView runs read on an earlier view, at that view's own clock. The Meter counts it as part of this Reader's read.
func (r *Reader) OnEarlierView(earlier *state.View, read func(*Reader) error) error {
	other := At(earlier, 0)
	if r.metered.meter != nil {
		other.Meter(r.metered.ctx, r.metered.meter)
	}
	err := read(other)
	m := &r.metered
	m.kept, m.refusedBytes, m.err = m.kept+other.metered.kept, max(m.refusedBytes, other.metered.refusedBytes), cmp.Or(m.err, other.metered.err)
	return err
}

// MemoryShortfall returns the size of the request that the Meter has refused, or 0, and the bytes that the Reader
// had handed to its caller by then.
func (r *Reader) MemoryShortfall() (refused, kept int) {
	return r.metered.refusedBytes, r.metered.kept
}

// ChargeMemory counts memory that the caller has allocated for results that it computes from the records. The Meter
// treats those bytes like the bytes of records.
func (r *Reader) ChargeMemory(bytes int) error {
	if r.metered.kept += bytes; r.metered.meter == nil {
		return nil
	}
	return r.metered.hold(nil)
}

// Pace calls Meter.Pace, and so may wait for a turn. It is for a caller that computes for a long time between
// its reads.
func (r *Reader) Pace() error {
	if r.metered.meter == nil {
		return nil
	}
	return r.metered.pace()
}

// MeterErr returns the Meter's first refusal, or nil.
func (r *Reader) MeterErr() error { return r.metered.err }

func (s *meteredReader) hold(value []byte) error {
	if need := s.kept + len(value); !s.meter.Reserve(need) {
		s.refusedBytes, s.err = max(s.refusedBytes, need), cmp.Or(s.err, errNoRoom)
	}
	return s.err
}

func (s *meteredReader) pace() error {
	if s.err == nil {
		s.err = s.meter.Pace(s.ctx)
	}
	return s.err
}

func (s *meteredReader) Get(key []byte) ([]byte, io.Closer, error) {
	if s.gets++; s.gets > unpacedGets {
		if err := s.pace(); err != nil {
			return nil, nil, err
		}
	}
	value, closer, err := s.Reader.Get(key)
	if err != nil {
		return nil, nil, err
	}
	if err := s.hold(value); err != nil {
		_ = closer.Close() // It only releases a block.
		return nil, nil, err
	}
	if s.keepsGets {
		s.kept += len(value)
	}
	return value, closer, nil
}

// WrapVisitor implements storage.VisitorWrapper. The visitor that it returns asks the Meter before each visit.
func (s *meteredReader) WrapVisitor(visit storage.Visitor) storage.Visitor {
	return func(key, value []byte) error {
		if err := s.visit(value); err != nil {
			return err
		}
		return visit(key, value)
	}
}

// Unwrap implements storage.VisitorWrapper.
func (s *meteredReader) Unwrap() pebble.Reader { return s.Reader }

// visit asks the Meter, if there is one, before a walk uses a value.
func (s *meteredReader) visit(value []byte) error {
	if s.meter == nil {
		return nil
	}
	if err := s.hold(value); err != nil {
		return err
	}
	if s.values, s.valueBytes = s.values+1, s.valueBytes+len(value); s.values > unpacedValues || s.valueBytes > unpacedBytes {
		return s.pace()
	}
	return nil
}

// canceled returns the error of the metered read's context, if there is one.
func (s *meteredReader) canceled() error {
	if s.ctx == nil {
		return nil
	}
	return s.ctx.Err()
}

// ExpectChain prepares a metered Reader for a chain of writes that will be planned on the view that ForChain
// returns. The Reader then reads through the same storage.Overlay as the chain, so the chain's walks skip the
// tombstones that the Reader's walks have already passed.
func (r *Reader) ExpectChain() { r.metered.Reader = storage.OverlayOf(r.metered.Reader) }

// ForChain returns the state that a metered Reader has read, without the Meter, for planning further writes on it. It
// returns nil if the read may have to be repeated or refused: the Meter has refused it, AheadOfClock is true, or
// SetDoubtedStep has been called. The View is valid as long as the Reader is, and must not be released.
func (r *Reader) ForChain() *state.View {
	if r.metered.err != nil || r.aheadOfClock || r.steppedNow != 0 {
		return nil
	}
	return &state.View{Store: r.view.Store, Snapshot: r.metered.Reader, Meta: r.view.Meta, Catalog: r.view.Catalog}
}

// ForDryRun returns the state as the Reader sees it, with the clock set to the Reader's time, for a dry run of a
// write. A dry run holds every record that it reads, so from now on the Meter counts them all. The View is valid as
// long as the Reader is, and must not be released.
func (r *Reader) ForDryRun() *state.View {
	r.metered.keepsGets = true
	return r.view.WithClock(r.now)
}
