package query

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
)

// narrowAfter is how many keys of other shapes a walk has to pass before it narrows the known range of the
// shape that it is looking for. See shapeWalk.narrow.
const narrowAfter = 64

// idCandidate is a key that a walk in the order of _ids has reached. at is an iterator that stands at its record, or
// nil. The key is nil at the end of the walk.
type idCandidate struct {
	key []byte
	at  *pebble.Iterator
}

// idSource returns the next candidate, which is valid until the next call.
type idSource func() (idCandidate, error)

// walkByID visits the candidates after a key, in the order of their _ids. A candidate's position is its key.
func (p *accessPath) walkByID(after []byte, at candidateVisitor) error {
	visit := func(c idCandidate) (err error) {
		if c.at == nil {
			record, err := p.resolver.LoadRecord(p.collection.Id, c.key)
			if err != nil {
				return err
			}
			return at(c.key, c.key, record)
		}
		value, err := c.at.ValueAndErr()
		if err == nil {
			err = p.metered.visit(value)
		}
		record := &pb.StoredRecord{}
		if err == nil {
			err = proto.Unmarshal(value, record)
		}
		if err != nil {
			return err
		}
		return at(c.key, c.key, record)
	}
	if p.ids.indexes != nil {
		return p.merge([]idSource{p.sorted(p.ids.gathered, after)}, nil, visit)
	}
	return p.walkShapes(after, visit)
}

// sorted returns a source of the keys that follow after, each once.
func (p *accessPath) sorted(unsorted [][]byte, after []byte) idSource {
	var entries []sortEntry
	var from []byte
	if after != nil {
		from = p.ids.position(after)
	}
	for _, key := range unsorted {
		if position := p.ids.position(key); from == nil || p.precedes(from, position) {
			entries = append(entries, sortEntry{position, key})
		}
	}
	slices.SortFunc(entries, func(a, b sortEntry) int { return p.compare(a.position, b.position) })
	entries = slices.CompactFunc(entries, func(a, b sortEntry) bool { return bytes.Equal(a.key, b.key) })
	return func() (c idCandidate, _ error) {
		if len(entries) > 0 {
			c.key, entries = entries[0].key, entries[1:]
		}
		return c, nil
	}
}

// walkShapes visits the keys of the plan's interval that follow after.
func (p *accessPath) walkShapes(after []byte, visit func(idCandidate) error) (err error) {
	interval, amongUnordered := p.ids.interval, after != nil && !p.ids.exact && mongoid.ShapeOf(after) == mongoid.Unordered
	if after != nil && p.Reverse {
		interval = interval.To(mongoid.ID(after))
	} else if after != nil && !amongUnordered {
		interval = interval.From(mongoid.ID(after))
	}
	// The shapes in consecutive follow each other in the order of _ids, and are walked one after another. The keys
	// that come from sources can fall between the keys of those shapes, so the two are merged.
	var sources []idSource
	var consecutive []*shapeWalk
	for shape := range mongoid.Shapes {
		within := shape.Clip(p.ids.ranges[shape], interval)
		if amongUnordered && shape == mongoid.Unordered {
			within.First = keys.Max(within.First, after)
		} else if amongUnordered {
			continue
		}
		if within.Empty() {
			continue
		}
		w := &shapeWalk{path: p, shape: shape, within: within, backward: p.Reverse != shape.Descends()}
		defer func() { err = cmp.Or(err, w.close()) }()
		switch {
		case shape == mongoid.QuotedText:
			sources = append(sources, w.next)
		case shape == mongoid.Unordered && p.ids.exact:
			unordered, err := p.unorderedKeys(maxSortedEntries + 1)
			if err != nil {
				return err
			}
			if len(unordered) > maxSortedEntries {
				return invalid("%s has gained too many keys that have to be sorted; scan again from the start", p.collection.Name)
			}
			sources = append(sources, p.sorted(unordered, after))
		default:
			consecutive = append(consecutive, w)
		}
	}
	if p.Reverse {
		slices.Reverse(consecutive)
	}
	return p.merge(append(sources, func() (idCandidate, error) {
		for ; len(consecutive) > 0; consecutive = consecutive[1:] {
			if c, err := consecutive[0].next(); c.key != nil || err != nil {
				return c, err
			}
		}
		return idCandidate{}, nil
	}), after, visit)
}

// unorderedKeys returns up to atMost of the keys of the shape Unordered that may be in the plan's interval.
func (p *accessPath) unorderedKeys(atMost int) (found [][]byte, err error) {
	w := &shapeWalk{path: p, shape: mongoid.Unordered, within: mongoid.Unordered.Clip(p.ids.ranges[mongoid.Unordered], p.ids.interval)}
	defer func() { err = cmp.Or(err, w.close()) }()
	for !w.within.Empty() && len(found) < atMost {
		c, err := w.next()
		if c.key == nil || err != nil {
			return found, err
		}
		found = append(found, bytes.Clone(c.key))
	}
	return found, nil
}

// merge visits, in order, the candidates of some sources that follow after.
func (p *accessPath) merge(sources []idSource, after []byte, visit func(idCandidate) error) (err error) {
	heads, positions := make([]idCandidate, len(sources)), make([][]byte, len(sources))
	var from []byte
	if after != nil {
		from = p.ids.position(after)
	}
	advance := func(i int) (err error) {
		if heads[i], err = sources[i](); heads[i].key != nil && (len(sources) > 1 || from != nil) {
			positions[i] = p.ids.position(heads[i].key)
		}
		return err
	}
	for i := 0; i < len(sources) && err == nil; i++ {
		err = advance(i)
	}
	for err == nil {
		first := -1
		for i, head := range heads {
			if head.key != nil && (first < 0 || p.precedes(positions[i], positions[first])) {
				first = i
			}
		}
		if first < 0 {
			return nil
		}
		if from == nil || p.precedes(from, positions[first]) {
			from, err = nil, visit(heads[first])
		}
		if err == nil {
			err = advance(first)
		}
	}
	return storage.IgnoreStop(err)
}

// shapeWalk reads the keys of one shape within a range. It opens its iterator when it is first used.
type shapeWalk struct {
	path     *accessPath
	shape    mongoid.Shape
	within   mongoid.KeyRange
	backward bool
	it       *pebble.Iterator
}

func (w *shapeWalk) next() (c idCandidate, err error) {
	p, opening := w.path, w.it == nil
	if opening {
		bounds := &pebble.IterOptions{LowerBound: keys.Record(p.collection.Id, w.within.First), UpperBound: append(keys.Record(p.collection.Id, w.within.Last), 0)}
		if w.it, err = p.view.Snapshot.NewIter(bounds); err != nil {
			return c, err
		}
	}
	var valid bool
	switch {
	case !opening:
		valid = w.step()
	case w.backward:
		valid = w.it.Last()
	default:
		valid = w.it.First()
	}
	passed := 0
	for ; valid; valid = w.skip() {
		if key := w.it.Key()[keys.RecordPrefixLen:]; mongoid.ShapeOf(key) == w.shape {
			c = idCandidate{key, w.it}
			break
		}
		if passed++; passed > narrowAfter {
			if err := p.metered.visit(nil); err != nil {
				return c, err
			}
		}
	}
	if err = w.it.Error(); err == nil && opening && passed > narrowAfter {
		w.narrow(c.key)
	}
	return c, err
}

func (w *shapeWalk) step() bool {
	if w.backward {
		return w.it.Prev()
	}
	return w.it.Next()
}

// skip moves past a key of another shape. If the walk is over numbers of n bytes and that key is longer, it seeks past
// all the longer keys that start with the same n bytes.
func (w *shapeWalk) skip() bool {
	k := w.it.Key()
	if !w.shape.IsNumber() || len(k) <= keys.RecordPrefixLen+w.shape.KeyLength() {
		return w.step()
	}
	number := bytes.Clone(k[:keys.RecordPrefixLen+w.shape.KeyLength()])
	if w.backward {
		return w.it.SeekLT(append(number, 0))
	}
	return w.it.SeekGE(keys.PrefixSpan(number).End)
}

// narrow tells the keyshape.Tracker where the shape's keys now start, if the walk began at the edge of their known
// range. first is the first key that the walk has found, or nil.
func (w *shapeWalk) narrow(first []byte) {
	p := w.path
	known := p.ids.ranges[w.shape]
	fromFirst, fromLast := bytes.Equal(w.within.First, known.First), bytes.Equal(w.within.Last, known.Last)
	switch {
	case first == nil && fromFirst && fromLast:
		known = mongoid.KeyRange{}
	case first != nil && w.backward && fromLast:
		known.Last = bytes.Clone(first)
	case first != nil && !w.backward && fromFirst:
		known.First = bytes.Clone(first)
	default:
		return
	}
	p.view.Store.KeyShapes.Narrow(p.collection.Id, p.view.Index(), w.shape, known)
}

func (w *shapeWalk) close() error {
	if w.it == nil {
		return nil
	}
	return w.it.Close()
}
