package importer

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// cells is a row of CSV before its columns have types.
type cells struct {
	line    int
	values  []string
	problem error
}

// size returns about how much memory the values take. overhead is the size of a string's header.
func (c cells) size() (n int) {
	const overhead = 16
	for _, value := range c.values {
		n += len(value) + overhead
	}
	return n
}

// width returns the number of values, not counting the empty ones at the end.
func width(values []string) int {
	n := len(values)
	for n > 0 && values[n-1] == "" {
		n--
	}
	return n
}

// cellReader splits CSV into rows. It gives the parser one line at a time, and so knows which lines each row has.
// If a quote is never closed, only the line that opens it is refused, and the lines after it are read again.
type cellReader struct {
	text
	parser *csv.Reader
	// reread has the lines that must be read again before the next line of the file. rowLines has the lines of the
	// current row. A nil line stands for a line that is too long.
	reread, rowLines [][]byte
	// size is about how much memory rowLines takes, and unread is the part of the current line that the parser has yet
	// to read.
	size   int
	unread []byte
	// before counts the file's lines before the current row. fed counts the lines that the parser had been given
	// by then, which includes those read twice.
	before, fed int
}

func newParser(in io.Reader, delimiter rune) *csv.Reader {
	parser := csv.NewReader(in)
	parser.Comma, parser.FieldsPerRecord, parser.TrimLeadingSpace = delimiter, -1, !unicode.IsSpace(delimiter)
	return parser
}

func newCellReader(t text, delimiter rune) *cellReader {
	r := &cellReader{text: t}
	r.parser = newParser(r, delimiter)
	return r
}

var errOpenQuote = errors.New("a quote that starts a cell must end it too; write a quote within such a cell twice")

func (r *cellReader) Read(p []byte) (n int, err error) {
	if len(r.unread) == 0 {
		if r.size > maxRowBytes {
			return 0, errOpenQuote
		}
		if len(r.reread) > 0 {
			r.unread, r.reread = r.reread[0], r.reread[1:]
		} else if r.unread, err = r.line(); errors.Is(err, errLongRow) {
			r.rowLines = append(r.rowLines, nil)
		}
		// A nil line from reread is one that was too long when it was first read.
		if r.unread == nil && err == nil {
			r.rowLines, err = append(r.rowLines, nil), errLongRow
		}
		if err != nil {
			return 0, err
		}
		if len(r.rowLines) == 0 && len(bytes.TrimRight(r.unread, "\r\n")) == 0 {
			r.unread = []byte(" \n") // An empty line is given as a blank one, because the parser would skip any number of empty lines in one call.
		}
		// overhead is a rough charge for keeping a line, so that many short lines count against maxRowBytes too.
		const overhead = 128
		r.rowLines, r.size = append(r.rowLines, r.unread), r.size+len(r.unread)+overhead
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// next returns the next row that is not blank.
func (r *cellReader) next() (c cells, err error) {
	for err == nil && c.problem == nil && width(c.values) == 0 {
		c, err = r.row()
	}
	return c, err
}

func (r *cellReader) row() (cells, error) {
	r.before, r.rowLines, r.size = r.before+len(r.rowLines), r.rowLines[:0], 0
	values, err := r.parser.Read()
	c := cells{line: r.before + 1, values: values}
	_, malformed := errors.AsType[*csv.ParseError](err)
	switch {
	case err == nil:
		trimUnquoted(values, r.parser, r.rowLines, r.fed)
	case errors.Is(err, csv.ErrBareQuote) && len(r.rowLines) == 1:
		c.values, c.problem = r.withBareQuotes()
	case errors.Is(err, errLongRow) && len(r.rowLines) == 1:
		c.problem = err
	case malformed, errors.Is(err, errOpenQuote), errors.Is(err, errLongRow):
		c.problem, r.reread, r.rowLines = errOpenQuote, slices.Concat(r.rowLines[1:], r.reread), r.rowLines[:1]
	default:
		return c, err
	}
	// After an error the parser is replaced, so that the next row starts with no state left from this one.
	if r.fed += len(r.rowLines); err != nil {
		r.parser, r.fed = newParser(r, r.parser.Comma), 0
	}
	if c.problem == nil && slices.ContainsFunc(c.values, func(value string) bool { return !utf8.ValidString(value) }) {
		c.problem = errors.New(otherEncoding)
	}
	return c, nil
}

// trimUnquoted trims the white space of the values that are not in quotes. fed is how many lines the parser was
// given before these lines.
func trimUnquoted(values []string, parser *csv.Reader, lines [][]byte, fed int) {
	for i, value := range values {
		if trimmed := trim(value); trimmed != value {
			line, column := parser.FieldPos(i)
			if text := lines[line-fed-1]; column > len(text) || text[column-1] != '"' {
				values[i] = trimmed
			}
		}
	}
}

// withBareQuotes reads a line that has a quote in the middle of a cell, as in 5" pipe.
func (r *cellReader) withBareQuotes() ([]string, error) {
	parser := newParser(io.MultiReader(bytes.NewReader(r.rowLines[0]), strings.NewReader("\n")), r.parser.Comma)
	parser.LazyQuotes = true
	values, err := parser.Read()
	if err != nil || strings.Contains(values[len(values)-1], "\n") {
		return nil, errOpenQuote
	}
	trimUnquoted(values, parser, r.rowLines, 0)
	return values, nil
}
