package importer

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// titleLines is how many lines at the start of a file are searched for the header. A title may come before the header.
const titleLines = 50

// header is a line that could be the header, under one delimiter.
type header struct {
	delimiter rune
	line      int
	names     []string
}

// findHeader finds the header, which is the line that names the key's columns. Finding that line determines both the
// delimiter and where any title ends, without guessing from the rows.
func findHeader(head []byte, o *Options, key []string) (header, error) {
	delimiters := []rune{',', ';', '\t', '|'}
	if o.Delimiter != 0 {
		delimiters = []rune{o.Delimiter}
	}
	var found, widest, tied header
	for line, rest := 1, head; line <= titleLines && len(rest) > 0; line++ {
		for _, delimiter := range delimiters {
			h := readHeader(rest, line, delimiter)
			if len(h.names) > len(widest.names) {
				widest = h
			}
			// A title may contain the key's name too, but has fewer cells than the header. So the candidate h replaces
			// found if it has more cells, and is either the same line split at another delimiter, or lies below a
			// title of one or two cells.
			switch {
			case slices.ContainsFunc(key, func(name string) bool { return findName(h.names, name) < 0 }):
			case found.line == 0, len(h.names) > len(found.names) && (line == found.line || len(found.names) <= 2 && isTitle(found, h)):
				found = h
			case line == found.line && len(h.names) == len(found.names) && len(h.names) > 1:
				tied = h
			}
		}
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	switch {
	case found.line > 0 && tied.line == found.line && len(tied.names) == len(found.names):
		return found, fmt.Errorf("line %d: the header can be split at %q or at %q; say which with --delimiter", found.line, found.delimiter, tied.delimiter)
	case found.line > 0:
		return found, nil
	case slices.ContainsFunc(widest.names, func(name string) bool { return !utf8.ValidString(name) }):
		return found, fmt.Errorf("the header, in line %d: %s", widest.line, otherEncoding)
	case widest.line == 0:
		return found, errors.New("the file has no header; CSV needs a line that names its columns")
	}
	hint := ""
	if len(widest.names) == 1 {
		hint = "; if that is several, give --delimiter"
	}
	return found, fmt.Errorf("%w (read as CSV, with line %d as its header%s)", noKey(o, widest.names), widest.line, hint)
}

// isTitle reports whether the upper of two lines that name the key is a title. Otherwise it is the header, and the
// lower is a row that happens to hold its column's name and a stray delimiter.
func isTitle(upper, lower header) bool {
	return len(upper.names) == 1 || upper.delimiter == lower.delimiter
}

func readHeader(text []byte, line int, delimiter rune) header {
	h := header{delimiter: delimiter, line: line}
	if first, _, _ := bytes.Cut(text, []byte("\n")); len(bytes.TrimSpace(first)) == 0 {
		return h
	}
	names, err := newParser(bytes.NewReader(text), delimiter).Read()
	if err != nil {
		first, _, _ := bytes.Cut(text, []byte("\n"))
		parser := newParser(bytes.NewReader(first), delimiter)
		parser.LazyQuotes = true
		names, _ = parser.Read() // After an error there are no names, so the line is not taken as the header.
	}
	for _, name := range names {
		if name = trim(name); name != "" {
			h.names = append(h.names, name)
		}
	}
	return h
}
