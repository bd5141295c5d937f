package importer

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/humantime"
)

// kind is what a column holds. It is one for all its cells, so that the
// postcode 12345 stays text when 00123 does. Of those asked for, the highest wins.
type kind int

const (
	// unseen is a column that is empty in the first rows. Its first value decides.
	unseen kind = iota
	numbers
	booleans
	dates
	// moments are dates or Unix times that a deadline may depend on.
	moments
	keys
	texts
)

type column struct {
	name string
	kind kind
	// decimal is its numbers' decimal mark; 0 while that is open.
	decimal rune
	warned  bool
	// declared is its type in a DynamoDB table. indexed is set if it is the key of an index there, of unknown type.
	declared dynamo.Type
	indexed  bool
	// isID is set for the _id of a MongoDB collection, a parent's too, and isParent for a part of a parent's key.
	isID, isParent bool
}

// isEmpty reports whether a cell gives no field. In a column of text, and in a record's key, NULL may be a word.
func (c *column) isEmpty(cell string) bool {
	isText := c.kind == texts || c.kind == keys && !c.isParent || c.declared == dynamo.String && c.kind != moments
	return cell == "" || !isText && isNull(cell)
}

// isPlaceholder reports whether a cell stands for no value. It has no say in
// its column's kind, but is kept: NA is also Namibia.
func isPlaceholder(cell string) bool {
	return slices.Contains([]string{"", "-", "–", "—", "?", "NA", "N/A", "#N/A", "NULL", "NONE", "NAN", `\N`}, strings.ToUpper(cell))
}

func isBoolean(cell string) bool {
	return strings.EqualFold(cell, "true") || strings.EqualFold(cell, "false")
}

func all(cells []cell, are func(string) bool) bool {
	return !slices.ContainsFunc(cells, func(c cell) bool { return !are(c.text) })
}

type cell struct {
	line int
	text string
}

// isEvidence reports whether a cell has a say in its column's kind, or in how the file spells numbers and dates.
func (c *column) isEvidence(cell string) bool {
	switch {
	case isPlaceholder(cell):
		return false
	case c.declared == "" || c.kind == moments:
		return c.kind <= moments
	}
	return c.declared == dynamo.Number && isNumeric(cell)
}

// infer gives each column a kind, from the first rows.
func (t *table) infer(rows []cells, delimiter, decimal rune) (remarks []string, _ error) {
	samples := make([][]cell, len(t.columns))
	for i, c := range t.columns {
		for _, r := range rows {
			if text := strings.TrimSpace(r.values[i]); c.isEvidence(text) {
				samples[i] = append(samples[i], cell{r.line, text})
			}
		}
		if c.kind == moments || all(samples[i], humantime.LooksLikeTime) {
			for _, cell := range samples[i] {
				t.times.Learn(cell.text)
			}
		}
	}
	marks := decimalMarks{given: decimal, delimiter: delimiter}
	marks.learn(samples)
	for i, c := range t.columns {
		isOpen := c.kind == unseen || c.declared == dynamo.Number && c.kind == keys
		if c.decimal = marks.usual(); !isOpen || len(samples[i]) == 0 {
			continue
		}
		mark, numeric, err := marks.of(samples[i])
		remark := ""
		switch {
		case err != nil && c.declared != "":
			return nil, err
		case err != nil:
			return nil, fmt.Errorf("%w, or keep the column as text with --text %.80q", err, c.name)
		case numeric:
			c.kind, c.decimal = max(c.kind, numbers), mark
		case c.declared == "":
			remark = c.inferOther(samples[i], t.times)
		}
		if remark = cmp.Or(c.settleIndexed(), remark); remark != "" {
			remarks = append(remarks, remark)
		}
	}
	return remarks, nil
}

func (c *column) inferOther(cells []cell, times *timeReader) (remark string) {
	switch c.kind = texts; {
	case all(cells, isBoolean):
		c.kind = booleans
	case all(cells, humantime.LooksLikeTime):
		for _, cell := range cells {
			if _, err := times.exact(cell.text); err != nil {
				return fmt.Sprintf("the column %.80q stays text, since in line %d %v", c.name, cell.line, err)
			}
		}
		c.kind = dates
	default:
		return c.spoiler(cells)
	}
	return ""
}

// spoiler names the cell that keeps a column of mostly numbers or dates text. A code such as 00123 needs no remark.
func (c *column) spoiler(cells []cell) string {
	odd := slices.DeleteFunc(slices.Clone(cells), func(cell cell) bool {
		_, isNumber := readNumber(cell.text, cmp.Or(c.decimal, '.'))
		return isNumber || humantime.LooksLikeTime(cell.text)
	})
	if len(odd) == 0 || len(odd) > len(cells)/2 || slices.ContainsFunc(odd, func(cell cell) bool { return isDigits(cell.text) }) {
		return ""
	}
	return fmt.Sprintf("the column %.80q stays text, since in line %d %.40q is not a number or a date like the rest", c.name, odd[0].line, odd[0].text)
}

// A spreadsheet shows a long number so, and saves what it shows.
var rounded = regexp.MustCompile(`^\d([.,]\d{1,8})?E\+(09|[12]\d)$`)

var sums = []string{"total", "totals", "total:", "subtotal", "grand total", "sum"}

// read returns a cell as its column's kind if it can be, and otherwise as text.
func (c *column) read(r *row, text string, times *timeReader) bson.RawValue {
	if c.kind == texts {
		return textValue(text)
	}
	trimmed := strings.TrimSpace(text)
	if c.kind == unseen && c.declared == "" && !isPlaceholder(trimmed) {
		remark := ""
		if _, ok := readNumber(trimmed, cmp.Or(c.decimal, '.')); ok {
			c.kind = numbers
		} else {
			remark = c.inferOther([]cell{{r.Line, trimmed}}, times)
		}
		if remark = cmp.Or(c.settleIndexed(), remark); remark != "" {
			r.remarks = append(r.remarks, remark)
		}
	}
	if (c.kind == moments || c.kind == keys) && strings.Contains(trimmed, "E+") && rounded.MatchString(trimmed) {
		r.flaw = fmt.Errorf("%s is %s, a number that a spreadsheet has rounded; save the column with all its digits, or give --text %.80q", c.name, trimmed, c.name)
	}
	if c.kind == keys && slices.ContainsFunc(sums, func(word string) bool { return strings.EqualFold(word, trimmed) }) {
		r.remarks = append(r.remarks, fmt.Sprintf("line %d: warning: %s is %q; if that row only sums up the others, it does not belong in the file", r.Line, c.name, trimmed))
	}
	if c.declared != "" {
		v, err := c.declaredValue(text, times)
		if err == nil {
			return v
		}
		r.flaw = cmp.Or(r.flaw, fmt.Errorf("%s: %w", c.name, err))
		return textValue(text)
	}
	if c.isID {
		if id, ok := idValue(text); ok {
			return id
		}
	}
	v, err := c.typed(trimmed, times)
	if err != nil && c.kind != moments && !c.warned {
		c.warned = true
		r.remarks = append(r.remarks, fmt.Sprintf("line %d: warning: %s: %v, unlike the rest of its column. It stays text, as any more such cells will; "+
			"to keep the whole column as text, give --text %.80q", r.Line, c.name, err, c.name))
	}
	if err != nil || v.Type == 0 {
		return textValue(text)
	}
	return v
}

// typed returns no value for a column of text.
func (c *column) typed(text string, times *timeReader) (v bson.RawValue, err error) {
	switch c.kind {
	case numbers:
		return readNumberAs(text, c.decimal)
	case booleans:
		if !isBoolean(text) {
			err = fmt.Errorf("%.40q is not true or false", text)
		}
		return bson.RawValue{Type: bson.TypeBoolean, Value: bsoncore.AppendBoolean(nil, strings.EqualFold(text, "true"))}, err
	case dates:
		t, err := times.exact(text)
		return dateValue(t), err
	case moments:
		t, err := times.parse(text)
		if errors.Is(err, humantime.ErrNotTime) {
			return readNumberAs(text, c.decimal)
		}
		return dateValue(t), err
	case keys:
		// So mongoexport writes it in CSV.
		if hex, ok := strings.CutPrefix(text, "ObjectId("); ok {
			if id, err := bson.ObjectIDFromHex(strings.Trim(hex, `")`)); err == nil {
				return bson.RawValue{Type: bson.TypeObjectID, Value: id[:]}, nil
			}
		}
	}
	return v, nil
}
