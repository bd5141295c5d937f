package storage

import (
	"testing"

	"github.com/lapse/lapse/internal/base/diskspace"
)

func TestMemTablesTakeAtMostHalfOfTheCache(t *testing.T) {
	for _, cache := range []uint64{64 << 20, DefaultCacheBytes, 1 << 30} {
		for _, disk := range []uint64{0, 100 << 20, 1 << 30, 1 << 40} {
			if size, count := memTables(cache, diskspace.PlanFor(disk)); size*uint64(count) > cache/2 || count < minMemTables {
				t.Errorf("a cache of %d on a disk of %d has %d memtables of %d", cache, disk, count, size)
			}
		}
	}
}
