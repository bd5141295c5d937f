//go:build !cgo

package admission

// Without cgo, Pebble allocates its cache from Go's heap.
const cacheInHeap = true
