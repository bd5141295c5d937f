package admission

import "github.com/KimMachineGun/automemlimit/memlimit"

// MinMemory is the smallest budget.
const MinMemory = 256 << 20

const (
	maxCache = 512 << 20
	// mappedFiles is the resident part of the program and of the Raft log, which are outside Go's heap.
	mappedFiles = 96 << 20
	// overheadBytes is the memory for log entries in flight, compactions and Go's runtime.
	overheadBytes = 48 << 20
)

// Budget is how a member's memory is divided.
type Budget struct {
	Total int64
	// Cache is for Pebble's blocks and memtables.
	Cache int64
	// Clients is for a Controller.
	Clients int64
	// Heap is the limit for Go's runtime. It includes Cache only in a build without cgo. The part of it that is not in
	// use is room for garbage.
	Heap int64
}

// Divide splits a total, which is at least MinMemory, into a Budget.
func Divide(total int64) Budget {
	b := Budget{Total: total, Cache: min(total/4, maxCache), Heap: total - mappedFiles}
	// The clients get two thirds of what the cache and the overhead leave. The last third is room for garbage.
	if b.Clients = (b.Heap - b.Cache - overheadBytes) * 2 / 3; !cacheInHeap {
		b.Heap -= b.Cache
	}
	return b
}

// DefaultMemory is a quarter of the machine's memory, since other programs share the machine, or half of the
// container's limit if that is less. It is at least MinMemory. The rest is for the file system's cache.
func DefaultMemory() int64 {
	machine, _ := memlimit.FromSystem() // It is 0 if the system does not report it.
	share := machine / 4
	if container, err := memlimit.FromCgroup(); err == nil {
		share = min(share, container/2)
	}
	return max(int64(share), MinMemory)
}
