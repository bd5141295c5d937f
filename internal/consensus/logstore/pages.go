package logstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"slices"
)

// bbolt does not validate its pages. If one is damaged, bbolt may panic as it opens the file, in a goroutine of
// its own where the panic cannot be recovered. Or it may silently show an earlier state or a shorter log, and the
// member would forget votes and entries that it has acknowledged. So checkPages walks the pages before bbolt opens
// the file. The layout is that of bbolt's format 2, in the machine's byte order.
const (
	// These are the sizes of a page's header, of an element and of a bucket's header, and then the kinds of page. A
	// page's header has the page's id at offset 0, its kind at 8, its count of elements at 10, and its count of
	// overflow pages at 12.
	pageHead, elementSize, bucketHead = 16, 16, 16
	branchPage, leafPage              = 1, 2
	// These are the offsets, in a meta page, of the page size, the root bucket's page, the page of the list of free
	// pages, the number of pages, the transaction's id, the checksum, and the end of the contents.
	metaPageSize, metaRoot, metaFreeList, metaPages, metaTransaction, metaChecksum, metaEnd = 24, 32, 48, 56, 64, 72, 80
)

var native = binary.NativeEndian

type pageWalk struct {
	file *os.File
	// size is the size of a page, and pages is how many the file has.
	size, pages uint64
	// freeList is the page that lists the free pages. It is not below pages if the file has no such list.
	freeList uint64
	seen     map[uint64]bool
}

// element is a key in a page. In a leaf it has a value, and in a branch it has a child page.
type element struct {
	key, value []byte
	child      uint64
	bucket     bool
}

// checkPages returns an error if the bbolt file at path is damaged. An empty or absent file is not an error.
func checkPages(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // The file was only read, so an error does not matter.
	return newPageWalk(file).run()
}

func newPageWalk(file *os.File) *pageWalk { return &pageWalk{file: file, seen: map[uint64]bool{}} }

// run checks every page that the latest transaction's trees use, and marks it as seen.
func (w *pageWalk) run() error {
	info, err := w.file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	meta, err := w.meta(0)
	if err != nil {
		return err
	}
	w.size = uint64(native.Uint32(meta[metaPageSize:]))
	other, err := w.meta(1)
	if err != nil {
		return err
	}
	if native.Uint64(other[metaTransaction:]) > native.Uint64(meta[metaTransaction:]) {
		meta = other
	}
	w.freeList = native.Uint64(meta[metaFreeList:])
	if w.pages = native.Uint64(meta[metaPages:]); w.pages*w.size > uint64(info.Size()) {
		return errors.New("it is cut short")
	}
	return w.buckets(native.Uint64(meta[metaRoot:]))
}

// meta reads one of the two meta pages, and verifies its checksum. A bad checksum always means damage: the page's
// contents lie within one sector, so a power loss cannot tear them.
func (w *pageWalk) meta(id uint64) ([]byte, error) {
	page, sum := make([]byte, metaEnd), fnv.New64a()
	if _, err := w.file.ReadAt(page, int64(id*w.size)); err != nil {
		return nil, fmt.Errorf("page %d cannot be read: %w", id, err)
	}
	if sum.Write(page[pageHead:metaChecksum]); sum.Sum64() != native.Uint64(page[metaChecksum:]) {
		return nil, malformed(id)
	}
	return page, nil
}

func malformed(id uint64) error { return fmt.Errorf("page %d is malformed", id) }

// buckets checks the tree of the root bucket, and those of raft-boltdb's two buckets, conf and logs.
func (w *pageWalk) buckets(root uint64) error {
	var names []string
	err := w.tree(root, nil, nil, func(bucket element) error {
		if names = append(names, string(bucket.key)); !bucket.bucket || len(bucket.value) < bucketHead {
			return malformed(root)
		}
		visit := func(e element) (err error) {
			switch {
			case e.bucket, string(bucket.key) == "logs" && len(e.key) != 8:
				err = fmt.Errorf("the bucket %.20q is malformed", bucket.key)
			case string(bucket.key) == "conf":
				_, err = checkValue(e.key, e.value)
			}
			return err
		}
		if own := native.Uint64(bucket.value); own != 0 {
			return w.tree(own, nil, nil, visit)
		}
		// A small bucket is stored inline: its value holds its one page, and nothing after that page.
		inline := bucket.value[bucketHead:]
		elements, end := parsePage(inline)
		if end != len(inline) || end == 0 || native.Uint16(inline[8:]) != leafPage {
			return malformed(root)
		}
		return w.visit(root, elements, nil, nil, visit)
	})
	if err == nil && names != nil && !slices.Equal(names, []string{"conf", "logs"}) {
		return malformed(root)
	}
	return err
}

// tree calls visit for each element in the leaves below a page. It checks that their keys are at least low and
// below high; a nil bound is no bound.
func (w *pageWalk) tree(id uint64, low, high []byte, visit func(element) error) error {
	page, err := w.page(id)
	if err != nil {
		return err
	}
	elements, end := parsePage(page)
	// The only page that may be empty is page 3, the root of a new file. An empty bucket is kept inline.
	if end == 0 || len(elements) == 0 && id != 3 {
		return malformed(id)
	}
	return w.visit(id, elements, low, high, visit)
}

func (w *pageWalk) visit(id uint64, elements []element, low, high []byte, visit func(element) error) (err error) {
	for i, e := range elements {
		next := high
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		switch {
		case bytes.Compare(e.key, low) < 0, next != nil && bytes.Compare(e.key, next) >= 0:
			err = malformed(id)
		case e.value == nil:
			err = w.tree(e.child, e.key, next, visit)
		default:
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// page reads a page together with its overflow pages. It fails if the walk has already reached any of them. Pages 0 and
// 1 are the meta pages, which no tree may refer to.
func (w *pageWalk) page(id uint64) ([]byte, error) {
	head := make([]byte, pageHead)
	if id < 2 || id >= w.pages {
		return nil, fmt.Errorf("it refers to a page %d, which it does not have", id)
	}
	if _, err := w.file.ReadAt(head, int64(id*w.size)); err != nil {
		return nil, err
	}
	span := 1 + uint64(native.Uint32(head[12:]))
	if native.Uint64(head) != id || id+span > w.pages {
		return nil, malformed(id)
	}
	for part := id; part < id+span; part++ {
		if w.seen[part] {
			return nil, malformed(id)
		}
		w.seen[part] = true
	}
	page := make([]byte, span*w.size)
	_, err := w.file.ReadAt(page, int64(id*w.size))
	return page, err
}

// parsePage returns a page's elements, and the offset at which their data ends. That offset is 0 if the page is
// malformed. Keys and values follow the elements without a gap, so a wrong count of elements is detected too.
func parsePage(page []byte) (elements []element, end int) {
	if len(page) < pageHead {
		return nil, 0
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	end = pageHead + count*elementSize
	if kind != branchPage && kind != leafPage || end > len(page) {
		return nil, 0
	}
	for i := range count {
		at := pageHead + i*elementSize
		// An element of a branch has the position of its key, the key's size and a child's page id. An element of a
		// leaf has flags, the position, the key's size and the value's size. The id takes 8 bytes and the others 4
		// each, and the position counts from the element's start.
		field := func(n int) int { return int(native.Uint32(page[at+4*n:])) }
		position, keySize, valueSize := field(0), field(1), 0
		if kind == leafPage {
			position, keySize, valueSize = field(1), field(2), field(3)
		}
		if at+position != end || keySize <= 0 || valueSize < 0 || keySize+valueSize > len(page)-end {
			return nil, 0
		}
		e := element{key: page[end : end+keySize], child: native.Uint64(page[at+8:])}
		if end += keySize + valueSize; kind == leafPage {
			e.value, e.bucket = page[end-valueSize:end], field(0) != 0
		}
		elements = append(elements, e)
	}
	return elements, end
}
