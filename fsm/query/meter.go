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
	// Hold reports whether the read may hold some bytes of records at once.
	Hold(bytes int) bool
	// Pace is called at each step of a long read, and may make it wait.
	Pace(context.Context) error
}

// A read is not paced until it has made unpacedGets gets, or has walked past unpacedValues values or unpacedBytes. So a
// short read never waits for a turn, however long it is kept from the processor. And many can wait for the disk at once.
const unpacedGets, unpacedValues, unpacedBytes = 256, 256, 32 << 10

var errNoRoom = errcode.New(errcode.Overloaded, "this member has no memory for the read; slow down and try again")

// meteredReader is the state as a Reader with a Meter reads it. Every value passes
// through here before it is copied or decoded, so no kind of read can be left out.
type meteredReader struct {
	pebble.Reader
	ctx   context.Context
	meter Meter
	// kept is the bytes that the read has handed to its caller.
	kept int
	// keepsGets is set for a trial of a write, which holds every record that it gets.
	keepsGets bool
	// short is the bytes that the meter has refused, or 0.
	short int
	// gets and steps count the values that the read has met, and walked is the size of the latter.
	gets, values, valueBytes int
	// err is the first refusal, of memory or of a turn.
	err error
}

// Meter puts the Reader under a Meter. If that refuses memory, the read fails, and Short says how much it needed.
func (r *Reader) Meter(ctx context.Context, meter Meter) {
	r.metered = meteredReader{Reader: r.view.Snapshot, ctx: ctx, meter: meter}
	r.view = &state.View{Store: r.view.Store, Snapshot: &r.metered, Meta: r.view.Meta, Catalog: r.view.Catalog}
	r.resolver = r.view.NewResolver()
}

// MemoryShortfall returns the bytes that the Meter has refused, or 0, and those that the Reader had handed out by then.
func (r *Reader) MemoryShortfall() (refused, kept int) {
	return r.metered.short, r.metered.kept
}

// MeterErr returns the Meter's first refusal, or nil. It needs a Meter.
func (r *Reader) MeterErr() error { return r.metered.err }

func (s *meteredReader) hold(value []byte) error {
	if need := s.kept + len(value); !s.meter.Hold(need) {
		s.short, s.err = max(s.short, need), cmp.Or(s.err, errNoRoom)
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

// metered returns a visitor for a walk of r, which asks r's Meter, if it has one, before each visit.
func (s *meteredReader) WrapVisitor(visit storage.Visitor) storage.Visitor {
	return func(key, value []byte) error {
		if err := s.hold(value); err != nil {
			return err
		}
		if s.values, s.valueBytes = s.values+1, s.valueBytes+len(value); s.values > unpacedValues || s.valueBytes > unpacedBytes {
			if err := s.pace(); err != nil {
				return err
			}
		}
		return visit(key, value)
	}
}

// ForDryRun returns the state as the Reader sees it, with the clock set to the Reader's time, for a dry run of a
// write. A dry run holds every record that it reads, so from now on the Meter counts them all. The View is valid as
// long as the Reader is, and must not be released.
func (r *Reader) ForDryRun() *state.View {
	r.metered.keepsGets = true
	return r.view.WithClock(r.now)
}
