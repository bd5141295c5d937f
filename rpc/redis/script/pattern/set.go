package pattern

// byteSet has a bit for each byte.
type byteSet [4]uint64

func span(first, last byte) (set byteSet) {
	for c := int(first); c <= int(last); c++ {
		set[c/64] |= 1 << (c % 64)
	}
	return set
}

func (s *byteSet) has(c byte) bool { return s[c/64]&(1<<(c%64)) != 0 }

func (s byteSet) union(other byteSet) byteSet {
	return byteSet{s[0] | other[0], s[1] | other[1], s[2] | other[2], s[3] | other[3]}
}

func (s byteSet) complement() byteSet { return byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }

// escapes has what each byte matches after a percent sign: a class of C's default locale, or the
// byte itself.
var escapes = func() (sets [256]byteSet) {
	for c := range sets {
		sets[c] = span(byte(c), byte(c))
	}
	// Each pair of bytes is a range.
	for class, ranges := range map[byte]string{
		'a': "azAZ", 'c': "\x00\x1f\x7f\x7f", 'd': "09", 'l': "az", 'p': "!/:@[`{~", 's': "\t\r  ",
		'u': "AZ", 'w': "azAZ09", 'x': "afAF09", 'z': "\x00\x00",
	} {
		var set byteSet
		for i := 0; i < len(ranges); i += 2 {
			set = set.union(span(ranges[i], ranges[i+1]))
		}
		sets[class], sets[class-'a'+'A'] = set, set.complement()
	}
	return sets
}()
