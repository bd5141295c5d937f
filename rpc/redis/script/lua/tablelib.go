package lua

import "sort"

// sortLevels is how many levels of MaxDepth the recursion of a sort counts for.
const sortLevels = 64

func tableLibrary() map[string]any {
	return map[string]any{
		"concat":   tableConcat,
		"foreach":  tableForEach,
		"foreachi": tableForEachItem,
		"getn":     func(s *State, args Args) { s.Push(float64(args.Table(1).Len())) },
		"insert":   tableInsert,
		"maxn":     tableMaxN,
		"remove":   tableRemove,
		"sort":     tableSort,
	}
}

func tableConcat(s *State, args Args) {
	t, separator := args.Table(1), ""
	if args.Get(2) != nil {
		separator = args.String(2)
	}
	b := s.NewBuffer()
	for i, last := args.IntOr(3, 1), args.IntOr(4, t.Len()); i <= last; i++ {
		v := s.Item(t, i)
		text, ok := s.ToString(v)
		if !ok {
			s.Errorf("invalid value (%s) at index %d in table for 'concat'", TypeName(v), i)
		}
		b.Add(text)
		if i < last {
			b.Add(separator)
		}
	}
	s.Push(b.String())
}

func tableForEach(s *State, args Args) {
	t, f := args.Table(1), args.function(2)
	for key, value := s.Next(t, nil); key != nil; key, value = s.Next(t, key) {
		if result := s.Call(f, key, value); result != nil {
			s.Push(result)
			return
		}
	}
}

func tableForEachItem(s *State, args Args) {
	t, f := args.Table(1), args.function(2)
	for i := range t.Len() {
		if result := s.Call(f, float64(i+1), s.Item(t, i+1)); result != nil {
			s.Push(result)
			return
		}
	}
}

func tableInsert(s *State, args Args) {
	t := args.Table(1)
	s.checkWritable(t)
	end := t.Len() + 1
	position := end
	switch len(args.Values) {
	case 2:
	case 3:
		position = args.Int(2)
	default:
		s.Errorf("wrong number of arguments to 'insert'")
	}
	if position >= 1 && position < end {
		s.SetItem(t, end, t.array[end-2])
		s.Charge((end - position) / 8)
		copy(t.array[position:end], t.array[position-1:])
	} else {
		for i := end; i > position; i-- {
			s.Set(t, float64(i), s.Item(t, i-1))
		}
	}
	s.Set(t, float64(position), args.Get(len(args.Values)))
}

func tableMaxN(s *State, args Args) {
	t, highest := args.Table(1), 0.0
	for key, _ := s.Next(t, nil); key != nil; key, _ = s.Next(t, key) {
		if f, ok := key.(float64); ok {
			highest = max(highest, f)
		}
	}
	s.Push(highest)
}

func tableRemove(s *State, args Args) {
	t := args.Table(1)
	s.checkWritable(t)
	last := t.Len()
	position := args.IntOr(2, last)
	if position < 1 || position > last {
		return
	}
	s.Push(t.array[position-1])
	s.Charge(2 + (last-position)/8)
	copy(t.array[position-1:], t.array[position:last])
	t.array[last-1] = nil
}

// tableSort sorts in place. The comparison may change the table, but cannot shorten its array.
func tableSort(s *State, args Args) {
	t, less := args.Table(1), s.less
	s.checkWritable(t)
	if args.Get(2) != nil {
		f := args.function(2)
		less = func(a, b Value) bool { return Truthy(s.Call(f, a, b)) }
	}
	items := t.array[:t.Len()]
	s.Charge(10)
	s.Enter(sortLevels)
	sort.Slice(items, func(i, j int) bool {
		s.Charge(2)
		return less(items[i], items[j])
	})
	s.Leave(sortLevels)
}
