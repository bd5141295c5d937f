package state

import (
	"fmt"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// View is the state after one log entry: a Pebble snapshot, with the pb.Meta and the Catalog of that moment.
// Nothing in it may be changed. It is safe for concurrent use, and whoever gets one must release it. The machine
// closes Replaced once the view is no longer the latest.
type View struct {
	Store    *storage.Store
	Snapshot pebble.Reader
	Meta     *pb.Meta
	Catalog  *Catalog
	refs     atomic.Int32
	Replaced chan struct{}
}

// NewView takes a snapshot of a store, and keeps the store open until the view is released. meta and catalog are
// those that the store holds now. The caller must ensure that nothing writes to the store during the call.
func NewView(s *storage.Store, meta *pb.Meta, catalog *Catalog) *View {
	s.Users.Add(1)
	v := &View{Store: s, Snapshot: s.NewSnapshot(), Meta: meta, Catalog: catalog, Replaced: make(chan struct{})}
	return v.Retain()
}

// Retain adds a reference to the view, which needs a Release of its own.
func (v *View) Retain() *View {
	v.refs.Add(1)
	return v
}

// Release drops a reference to the view. Dropping the last one closes the snapshot.
func (v *View) Release() {
	if v.refs.Add(-1) == 0 {
		_ = v.Snapshot.Close() // It only unlinks the snapshot, and cannot fail.
		v.Store.Users.Done()
	}
}

// WithClock returns the same state with its clock advanced to now, if that is later. The result is valid as long as
// v is, and must not be released.
func (v *View) WithClock(now ttl.Time) *View {
	meta := proto.CloneOf(v.Meta)
	meta.Clock = max(meta.Clock, int64(now))
	return &View{Store: v.Store, Snapshot: v.Snapshot, Meta: meta, Catalog: v.Catalog}
}

// Index is the last log entry applied.
func (v *View) Index() uint64 { return v.Meta.Applied }

// Revision is the last revision given out.
func (v *View) Revision() uint64 { return v.Meta.Revision }

// Clock is the replicated clock.
func (v *View) Clock() ttl.Time { return ttl.Time(v.Meta.Clock) }

// Format is the cluster's format.
func (v *View) Format() uint32 { return v.Meta.Format }

// Settings returns a collection's settings, which must not be changed. It returns nil if there is no such
// collection.
func (v *View) Settings(collection string) *pb.Collection { return v.Catalog.ByName[collection] }

// MemberRecords returns, by name, the members that are replicas or have been removed.
func (v *View) MemberRecords() (map[string]*pb.MemberRecord, error) {
	members := map[string]*pb.MemberRecord{}
	return members, storage.Walk(v.Snapshot, keys.MemberSpan(), storage.Decoding(func(_ []byte, member *pb.MemberRecord) error {
		members[member.Name] = member
		return nil
	}))
}

// Load reads the pb.Meta and the Catalog of a store. It refuses a store whose format is newer than this release
// knows.
func Load(r pebble.Reader) (*pb.Meta, *Catalog, error) {
	meta := &pb.Meta{Format: pb.FirstFormat}
	if _, err := storage.Load(r, keys.Meta(), meta); err != nil {
		return nil, nil, err
	}
	if meta.Format > pb.MaxFormat {
		return nil, nil, newerFormat("the stored state", meta.Format)
	}
	catalog, err := loadCatalog(r)
	return meta, catalog, err
}

// newerFormat is the error for stored data that this release cannot read.
func newerFormat(what string, format uint32) error {
	return fmt.Errorf("%s has format %d, and this release reads up to format %d; run a newer lapse", what, format, pb.MaxFormat)
}

// RestoredFrom returns the revision that the cluster counted on from after its last
// restore or recovery, or 0 if it has had none. Each restore gives a higher one.
func (v *View) RestoredFrom() uint64 {
	if gaps := v.Meta.Gaps; len(gaps) > 0 {
		return gaps[len(gaps)-1].Before
	}
	return 0
}

// CheckPosition refuses a revision that a restore or a recovery has skipped. A client can only have got such a
// revision from the old cluster, whose later history is lost.
func CheckPosition(meta *pb.Meta, revision uint64) error {
	for _, gap := range meta.Gaps {
		if gap.After < revision && revision < gap.Before {
			return errcode.New(errcode.Trimmed,
				"revision %d is from a history that this cluster does not have: it was restored or recovered at revision %d, and went on from %d; "+
					"read the collection again, or watch from revision %[2]d", revision, gap.After, gap.Before)
		}
	}
	return nil
}
