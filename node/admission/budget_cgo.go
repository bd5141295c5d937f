//go:build cgo

package admission

// With cgo, Pebble allocates its cache with malloc.
const cacheInHeap = false
