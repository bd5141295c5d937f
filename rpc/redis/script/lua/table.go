package lua

import (
	"maps"
	"math"
	"slices"
)

// maxUnindexed is the most entries that a table searches one by one.
const maxUnindexed = 8

// Table is a Lua table. Reading one never changes it, so runs can share one that is frozen.
type Table struct {
	// array has the values of the keys from 1 to its length, and grows by one at a time. The key len(array)+1 never
	// has a value in entries.
	array []Value
	// entries has the other keys in the order of their first assignment. A removed key stays, with a nil value, so
	// that a traversal can continue from it.
	entries []entry
	// index has the position of each entry, if there are more than maxUnindexed.
	index  map[Value]int
	meta   *Table
	frozen bool
}

type entry struct{ key, value Value }

// NewTable returns an empty table with room for the keys from 1 to n.
func (s *State) NewTable(n int) *Table {
	s.Allocate(tableBytes + n*slotBytes)
	s.Charge(6)
	return &Table{array: make([]Value, 0, n)}
}

// Frozen returns a table that no run can change. Each of fields must be a Value that is itself immutable, or a
// function with the signature of a Builtin.
func Frozen(fields map[string]any) *Table {
	t := &Table{index: make(map[Value]int, len(fields)), frozen: true}
	for i, name := range slices.Sorted(maps.Keys(fields)) {
		value := fields[name]
		if builtin, ok := value.(func(*State, Args)); ok {
			value = &Function{name: name, builtin: builtin}
		}
		t.entries = append(t.entries, entry{name, value})
		t.index[name] = i
	}
	return t
}

// Len returns the result of the # operator: an integer key that has a value while the next key has none, or 0.
func (t *Table) Len() int {
	low, high := 0, len(t.array)
	if high == 0 || t.array[high-1] != nil {
		return high
	}
	for high-low > 1 {
		if middle := (low + high) / 2; t.array[middle-1] == nil {
			high = middle
		} else {
			low = middle
		}
	}
	return low
}

// arrayIndex returns the position of key in an array of the given length, or -1.
func arrayIndex(key Value, length int) int {
	if f, ok := key.(float64); ok && f >= 1 && f <= float64(length) && f == float64(int(f)) {
		return int(f) - 1
	}
	return -1
}

// find returns the position of key in t.entries, or -1.
func (s *State) find(t *Table, key Value) int {
	steps := 3
	if text, ok := key.(string); ok {
		steps += len(text) / (bytesPerStep / 2)
	}
	s.Charge(steps)
	if t.index == nil {
		return slices.IndexFunc(t.entries, func(e entry) bool { return e.key == key })
	}
	if i, ok := t.index[key]; ok {
		return i
	}
	return -1
}

// Get returns t[key], without metamethods.
func (s *State) Get(t *Table, key Value) Value {
	if i := arrayIndex(key, len(t.array)); i >= 0 {
		return t.array[i]
	}
	if i := s.find(t, key); i >= 0 {
		return t.entries[i].value
	}
	return nil
}

// Item returns t[i], without metamethods.
func (s *State) Item(t *Table, i int) Value {
	s.Charge(1)
	if i >= 1 && i <= len(t.array) {
		return t.array[i-1]
	}
	return s.Get(t, float64(i))
}

func (s *State) checkWritable(t *Table) {
	if t.frozen {
		s.Errorf("Attempt to modify a readonly table")
	}
}

// Set assigns t[key], without metamethods.
func (s *State) Set(t *Table, key, value Value) {
	s.checkWritable(t)
	if i := arrayIndex(key, len(t.array)+1); i >= 0 {
		if i < len(t.array) || value != nil {
			s.SetItem(t, i+1, value)
		}
		return
	}
	if key == nil {
		s.Errorf("table index is nil")
	}
	if f, ok := key.(float64); ok && math.IsNaN(f) {
		s.Errorf("table index is NaN")
	}
	if i := s.find(t, key); i >= 0 {
		t.entries[i].value = value
	} else if value != nil {
		s.addEntry(t, key, value)
	}
}

// SetItem assigns t[i], without metamethods. Unlike Set, it extends the array even if value is nil, as a table
// constructor does.
func (s *State) SetItem(t *Table, i int, value Value) {
	s.checkWritable(t)
	s.Charge(1)
	switch {
	case i < 1 || i > len(t.array)+1:
		s.Set(t, float64(i), value)
	case i <= len(t.array):
		t.array[i-1] = value
	default:
		s.extend(t, value)
	}
}

// extend appends value to t.array. It then moves the values of the following integer keys, if there are any, from
// t.entries to the array.
func (s *State) extend(t *Table, value Value) {
	for {
		t.array = grow(s, t.array, 1, slotBytes)
		t.array = append(t.array, value)
		if len(t.entries) == 0 {
			return
		}
		i := s.find(t, float64(len(t.array)+1))
		if i < 0 || t.entries[i].value == nil {
			return
		}
		value, t.entries[i].value = t.entries[i].value, nil
	}
}

func (s *State) addEntry(t *Table, key, value Value) {
	t.entries = grow(s, t.entries, 1, entryBytes)
	t.entries = append(t.entries, entry{key, value})
	if len(t.entries) <= maxUnindexed {
		return
	}
	if t.index == nil {
		t.index = map[Value]int{}
	}
	for i := len(t.index); i < len(t.entries); i++ {
		s.Allocate(indexBytes)
		s.Charge(15)
		t.index[t.entries[i].key] = i
	}
}

// Next returns the key that follows key, and its value. A nil key stands for the start and for the end.
func (s *State) Next(t *Table, key Value) (Value, Value) {
	position := 0
	if key != nil {
		if position = arrayIndex(key, len(t.array)) + 1; position == 0 {
			i := s.find(t, key)
			if i < 0 {
				s.Errorf("invalid key to 'next'")
			}
			position = len(t.array) + i + 1
		}
	}
	for i := position; i < len(t.array); i++ {
		if t.array[i] != nil {
			s.Charge(2 + (i-position)/8)
			return float64(i + 1), t.array[i]
		}
	}
	for i := max(position-len(t.array), 0); i < len(t.entries); i++ {
		if e := t.entries[i]; e.value != nil {
			s.Charge(2 + (len(t.array)+i-position)/8)
			return e.key, e.value
		}
	}
	s.Charge(2 + (len(t.array)+len(t.entries)-position)/8)
	return nil, nil
}
