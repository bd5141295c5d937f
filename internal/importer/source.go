package importer

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/internal/importer/foreign"
)

// The first rows of a file, up to these bounds, are its sample. The importer infers the types of the columns and
// the order of dates from the sample, and checks the options against it.
const sampleRows, sampleBytes = 1000, 4 << 20

// place is where a row starts in its file.
type place struct {
	// Line counts documents if InBSON is set, since such a file has no lines.
	Line   int
	InBSON bool
	// Item is the position in a JSON array, which may be all on one line. It is 0 outside an array.
	Item int
}

func (p place) String() string {
	if p.InBSON {
		return fmt.Sprintf("document %d", p.Line)
	}
	if p.Item > 0 {
		return fmt.Sprintf("line %d, item %d", p.Line, p.Item)
	}
	return fmt.Sprintf("line %d", p.Line)
}

// row is one document as it was read from the file.
type row struct {
	place
	// doc is nil for an exported record with an opaque body.
	doc      bson.Raw
	exported *exported
	// table is the DynamoDB table that the file names for this row, if any.
	table string
	// problem, if set, says why the row cannot be read.
	problem error
	// remarks are messages for the user on what the reader has assumed since the row before.
	remarks []string
}

func (r row) size() int {
	if r.exported != nil {
		return len(r.doc) + len(r.exported.opaque) + len(r.exported.key())
	}
	return len(r.doc) + len(r.table)
}

// source splits a file into rows. An error from next ends the file, as io.EOF does.
type source interface {
	next() (row, error)
	// format is known once a row has been read.
	format() Format
	// finalRemarks returns the remarks that came after the last row. It is called once the file has ended.
	finalRemarks() []string
}

var (
	jsonStart = regexp.MustCompile(`^\s*(\{\s*["'}]|\[\s*[{\]])`)
	// jsonLine matches a line that starts a JSON object, within five lines after the first. It recognises
	// JSON whose first line is damaged.
	jsonLine = regexp.MustCompile(`^(.*\n){1,5}\{\s*"[^"]+"\s*:`)
)

func openSource(in io.Reader, o *Options, wanted fields, times *timeReader) (source, error) {
	t, err := unpack(in)
	if err == nil {
		err = foreign.CheckStart(t.head)
	}
	if err != nil {
		return nil, err
	}
	hasCSVOptions := o.Delimiter != 0 || o.Decimal != 0 || len(o.Text) > 0
	if o.Format == BSON || isBSON(t.head) {
		if hasCSVOptions || o.Encoding != "" || o.Format != BSON && o.Format != "" {
			return nil, errors.New("the file is BSON; leave out --format, --encoding, --delimiter, --decimal and --text")
		}
		return &bsonSource{in: t}, nil
	}
	if t, err = decode(t, o.Encoding); err != nil {
		return nil, err
	}
	isJSON := o.Format != CSV
	if o.Format == "" {
		switch filepath.Ext(strings.TrimSuffix(strings.ToLower(o.FileName), ".gz")) {
		case ".json", ".jsonl", ".ndjson":
		default:
			isJSON = jsonStart.Match(t.head) || o.Delimiter == 0 && jsonLine.Match(t.head) || trim(string(t.head)) == ""
		}
	}
	if !isJSON {
		return openCSV(t, o, wanted, times)
	}
	if hasCSVOptions {
		return nil, errors.New("--delimiter, --decimal and --text are for CSV, and the file is JSON; leave them out, or give --format csv")
	}
	return openJSON(t, o.Format), nil
}

// isFullSample reports whether a sample has reached one of its bounds, so that more items may follow it.
func isFullSample[T any](first []T, size func(T) int) bool {
	bytes := 0
	for _, item := range first {
		bytes += size(item)
	}
	return len(first) >= sampleRows || bytes >= sampleBytes
}

// sample reads the first items of a file, and returns them with a function that
// yields those again and then the rest.
func sample[T any](next func() (T, error), size func(T) int) (first []T, all func() (T, error), err error) {
	for bytes := 0; err == nil && len(first) < sampleRows && bytes < sampleBytes; {
		var item T
		if item, err = next(); err == nil {
			first, bytes = append(first, item), bytes+size(item)
		}
	}
	rest, end := first, err
	if len(first) > 0 || errors.Is(err, io.EOF) {
		err = nil // The function all returns the error later, after the rows that came before it, so that those are still imported.
	}
	return first, func() (item T, _ error) {
		switch {
		case len(rest) > 0:
			item, rest = rest[0], rest[1:]
			return item, nil
		case end != nil:
			return item, end
		}
		return next()
	}, err
}
