package importer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// jsonSource reads JSON objects. The first of them decides the dialect: plain JSON, an export, an archive,
// or DynamoDB's items.
type jsonSource struct {
	// split returns the text of the next row, or sets its problem.
	split   func(*row) ([]byte, error)
	dialect Format
}

func openJSON(t text, dialect Format) *jsonSource {
	switch {
	case (dialect == "" || dialect == DynamoDB) && isEnvelope(t.head):
		return &jsonSource{(&envelopeReader{jsonStream: newJSONStream(t)}).split, dialect}
	case isLines(t.head):
		return &jsonSource{(&jsonLines{text: t}).split, dialect}
	}
	return &jsonSource{newJSONStream(t).split, dialect}
}

// prettyPrinted matches an opening bracket on a line of its own, below up to five other lines, such as a comment or a
// code fence.
var prettyPrinted = regexp.MustCompile(`^([^{\n].*\n|\n){0,5}[\[{]\s*\n`)

// isLines reports whether a file, given its head, has one row on each line. A bad line can then be refused without
// affecting the others.
func isLines(head []byte) bool {
	head = bytes.TrimSpace(head)
	first, _, _ := bytes.Cut(head, []byte("\n"))
	if bytes.HasPrefix(head, []byte("[")) || prettyPrinted.Match(head) {
		return false
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(head))
	value, err := decoder.ReadValue()
	return err != nil || len(value) <= len(first) && !bytes.HasPrefix(bytes.TrimSpace(first[len(value):]), []byte("{"))
}

func (s *jsonSource) format() Format { return s.dialect }

func (s *jsonSource) finalRemarks() []string { return nil }

func (s *jsonSource) next() (r row, _ error) {
	object, err := s.split(&r)
	if err != nil || r.problem != nil {
		return r, err
	}
	if !utf8.Valid(object) {
		r.problem = errors.New(otherEncoding)
		return r, nil
	}
	if s.dialect == "" {
		if s.dialect, err = dialectOf(object); err != nil {
			return r, err
		}
	}
	switch s.dialect {
	case Export:
		r.exported, r.doc, r.problem = readExported(object)
	case Archive:
		r.exported, r.doc, r.problem = readArchived(object)
	case DynamoDB:
		var table string
		r.doc, table, r.problem = readItem(object)
		r.table = cmp.Or(table, r.table)
	default:
		r.doc, r.problem = readExtendedJSON(object)
	}
	return r, nil
}

// members is the members of a JSON object by name, with their values not yet parsed.
type members map[string]jsontext.Value

func membersOf(object []byte) (m members) {
	if json.Unmarshal(object, &m) != nil {
		return nil
	}
	return m
}

// dialectOf returns the format of a row, or "" if the row is too damaged to tell.
func dialectOf(object []byte) (Format, error) {
	switch m := membersOf(object); {
	case len(m) == 0:
		return "", nil
	case m.isExported():
		return Export, nil
	case m.isArchived():
		return Archive, nil
	case m.isDynamoDB():
		return DynamoDB, nil
	case m["Metadata"] != nil && membersOf(m["Keys"]).isItem():
		return "", errors.New("the file is an incremental export of DynamoDB, which holds changes; import a full export")
	}
	return JSON, nil
}

type jsonLines struct {
	text
	lines int
}

func (s *jsonLines) split(r *row) ([]byte, error) {
	for {
		line, err := s.line()
		s.lines++
		if r.Line = s.lines; errors.Is(err, errLongRow) {
			r.problem = err
			return nil, nil
		}
		if line = bytes.Trim(line, " \t\r\n\x1a"+byteOrderMark); err != nil || len(line) > 0 {
			return line, err
		}
	}
}

// jsonStream splits JSON into rows if it does not have one row on each line: an array, or a series of objects with any
// layout.
type jsonStream struct {
	text
	decoder *jsontext.Decoder
	// read and newlines count the bytes and the newlines given to the decoder. done is the decoder's offset after
	// the last row.
	read, done      int64
	newlines, items int
	failure         error
}

// lenient makes the decoder accept duplicate names and invalid UTF-8. Neither hides where a row ends, so only that row
// is refused, when it is parsed, and the rest of the file can still be read.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func newJSONStream(t text) *jsonStream {
	s := &jsonStream{text: t}
	s.decoder = jsontext.NewDecoder(s, lenient)
	return s
}

// Read returns only a little at a time, because lineAt searches the decoder's unread buffer once for each row.
func (s *jsonStream) Read(p []byte) (int, error) {
	if s.read-s.done > maxRowBytes {
		s.failure = errLongRow
		return 0, s.failure
	}
	n, err := s.text.Read(p[:min(len(p), 4<<10)])
	s.read, s.newlines = s.read+int64(n), s.newlines+countNewlines(p[:n])
	if err != nil && !errors.Is(err, io.EOF) {
		s.failure = readFailure(err)
	}
	return n, err
}

func countNewlines(text []byte) int { return bytes.Count(text, []byte("\n")) }

// lineAt returns the line number of an offset in the file. The offset must not be before the decoder's position.
func (s *jsonStream) lineAt(offset int64) int {
	unread := s.decoder.UnreadBuffer()
	return 1 + s.newlines - countNewlines(unread[min(max(offset-s.decoder.InputOffset(), 0), int64(len(unread))):])
}

func (s *jsonStream) split(r *row) ([]byte, error) {
	d := s.decoder
	for next := d.PeekKind(); next == '[' && d.StackDepth() == 0 || next == ']'; next = d.PeekKind() {
		if _, err := d.ReadToken(); err != nil {
			return nil, s.describe(err)
		}
		s.done = d.InputOffset()
	}
	return s.row(r)
}

// row reads the next value as a row.
func (s *jsonStream) row(r *row) ([]byte, error) {
	d := s.decoder
	value, err := d.ReadValue()
	if err != nil {
		return nil, s.describe(err)
	}
	s.done = d.InputOffset()
	if r.Line = s.lineAt(s.done) - countNewlines(value); d.StackDepth() > 0 {
		s.items++
		r.Item = s.items
	}
	return value, nil
}

func (s *jsonStream) describe(err error) error {
	const rest = "no row from there on can be read, so mend the file"
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(s.failure, errLongRow):
		return fmt.Errorf("the row after line %d: %w; %s", s.lineAt(s.done), errLongRow, rest)
	case s.failure != nil:
		return s.failure
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("line %d: the file ends before its JSON does; get a whole copy", s.newlines+1)
	case isSyntax:
		return fmt.Errorf("line %d: the JSON is not valid: %w; %s", s.lineAt(syntax.ByteOffset), syntax.Err, rest)
	}
	return err
}
