package node

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// fakeUsageFS is a file system that claims to have some space free.
type fakeUsageFS struct {
	vfs.FS
	free atomic.Uint64
}

func (g *fakeUsageFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: g.free.Load(), TotalBytes: 10 << 30}, nil
}

func TestNearlyFullDiskRefusesOnlyNewData(t *testing.T) {
	t.Parallel()
	const roomy, tight = 3 << 29, 1 << 29
	r := startTestCluster(t, 3, func(c *Config) {
		disk := &fakeUsageFS{FS: vfs.Default}
		disk.free.Store(roomy)
		c.StateFS = disk
	})
	leader := r.leader()
	follower := r.others(leader)[0]
	for _, short := range []*testMember{leader, follower} {
		for _, key := range []string{"kept", "deleted", "expired"} {
			leader.put(key, nil)
		}
		disk := short.config.StateFS.(*fakeUsageFS)
		disk.free.Store(tight)
		for _, s := range r.members {
			eventually(t, s.name+" refuses new data", func() bool {
				err := failure(s.Do(t.Context(), writeOf(putOp("kept", nil, nil))))
				return errcode.Is(err, errcode.NoSpace) && strings.Contains(err.Error(), short.name)
			})
		}
		status, err := follower.Status(t.Context())
		if must(t, err); !strings.Contains(strings.Join(status.Warnings, ""), "the disk of "+short.name) {
			t.Errorf("the warnings are %q", status.Warnings)
		}
		follower.write(&pb.Operation{Collection: collection, Key: []byte("deleted"), Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}})
		touched := follower.write(&pb.Operation{Collection: collection, Key: []byte("expired"), Expiry: lasting(time.Millisecond), Kind: &pb.Operation_Touch{Touch: &pb.Touch{}}})
		eventually(t, "the record is due", func() bool { return short.Now() > ttl.Time(touched.Deadline) })
		short.awaitDrained()
		if short.get("kept") == nil || short.get("deleted") != nil || short.get("expired") != nil {
			t.Fatalf("%s holds %+v", short.name, short.summary())
		}
		disk.free.Store(roomy)
		eventually(t, "new data is taken", func() bool { return failure(follower.Do(t.Context(), writeOf(putOp("new", nil, nil)))) == nil })
	}
	r.verify()
}
