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

// kind is the type of a column. The type is chosen for the whole column and not for each cell, so that the postcode
// 12345 stays text if the column also has 00123. If options or rules ask for several kinds, the highest wins.
type kind int

const (
	// unseen is the kind of a column that is empty in the sampled rows. Its first value decides its kind.
	unseen kind = iota
	numbers
	booleans
	dates
	// deadlines is the kind of a column of dates or Unix times that a deadline may depend on.
	deadlines
	// keys is the kind of a column that is part of the row's key or of its parent's key.
	keys
	texts
)

type column struct {
	name string
	kind kind
	// decimal is the decimal mark of the column's numbers, or 0 while that is not known.
	decimal rune
	// decimalAssumed is set if nothing in the first rows has shown the decimal mark.
	decimalAssumed bool
	warned         bool
	// declared is the column's type in a DynamoDB table. indexed is set if it is the key of one of the table's
	// indexes, and the server has not reported its type.
	declared dynamo.Type
	indexed  bool
	// isID is set if the column is a MongoDB _id, either the row's or its parent's. isParent is set if it is part
	// of a parent's key.
	isID, isParent bool
}

// isEmpty reports whether a cell counts as empty, so that the document gets no field for it. NULL counts as empty,
// except in a column of text or in a record's key, where it may be a real value.
func (c *column) isEmpty(cell string) bool {
	isText := c.kind == texts || c.kind == keys && !c.isParent || c.declared == dynamo.String && c.kind != deadlines
	return cell == "" || !isText && isNull(cell)
}

// isPlaceholder reports whether a cell looks like a mark for a missing value. Such a cell does not affect its
// column's kind. It is still stored, since it may be a real value: NA is also the country code of Namibia.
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

// informsType reports whether a cell is used to infer its column's kind, and how the file writes numbers and dates.
func (c *column) informsType(cell string) bool {
	switch {
	case isPlaceholder(cell):
		return false
	case c.declared == "" || c.kind == deadlines:
		return c.kind <= deadlines
	}
	return c.declared == dynamo.Number && isNumeric(cell)
}

// infer gives each column a kind, from the first rows.
func (t *table) infer(rows []cells, delimiter, decimal rune) (remarks []string, _ error) {
	samples := make([][]cell, len(t.columns))
	for i, c := range t.columns {
		for _, r := range rows {
			if text := strings.TrimSpace(r.values[i]); c.informsType(text) {
				samples[i] = append(samples[i], cell{r.line, text})
			}
		}
		if c.kind == deadlines || all(samples[i], humantime.LooksLikeTime) {
			for _, cell := range samples[i] {
				t.times.Learn(cell.text)
			}
		}
	}
	marks := decimalMarks{given: decimal, delimiter: delimiter}
	marks.learn(samples)
	for i, c := range t.columns {
		// The samples decide the kind of a column that has none yet. For a key that the table declares as a number,
		// they decide only the decimal mark.
		isOpen := c.kind == unseen || c.declared == dynamo.Number && c.kind == keys
		c.decimalAssumed = marks.given == 0 && !marks.point && !marks.comma && firstWith(samples[i], ".,") < 0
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
		if remark = cmp.Or(c.decideIndexedType(), remark); remark != "" {
			remarks = append(remarks, remark)
		}
	}
	return remarks, nil
}

// inferOther gives a column that does not hold numbers the kind booleans, dates or texts. It may return a remark on
// why the column stays text.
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
		return c.explainText(cells)
	}
	return ""
}

// explainText returns a remark that names the first cell which makes a column of mostly numbers or dates into text. It
// returns "" if the column is not mostly numbers or dates, or if any such cell is a code of digits, such as 00123.
func (c *column) explainText(cells []cell) string {
	odd := slices.DeleteFunc(slices.Clone(cells), func(cell cell) bool {
		_, isNumber := readNumber(cell.text, cmp.Or(c.decimal, '.'))
		return isNumber || humantime.LooksLikeTime(cell.text)
	})
	if len(odd) == 0 || len(odd) > len(cells)/2 || slices.ContainsFunc(odd, func(cell cell) bool { return isDigits(cell.text) }) {
		return ""
	}
	return fmt.Sprintf("the column %.80q stays text, since in line %d %.40q is not a number or a date like the rest", c.name, odd[0].line, odd[0].text)
}

// rounded matches a long number that a spreadsheet has shown as 1.23457E+15, and then saved with its digits lost.
var rounded = regexp.MustCompile(`^\d([.,]\d{1,8})?E\+(09|[12]\d)$`)

var totalLabels = []string{"total", "totals", "total:", "subtotal", "grand total", "sum"}

// read converts a cell to its column's kind. If it cannot, it returns the cell as text.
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
		if remark = cmp.Or(c.decideIndexedType(), remark); remark != "" {
			r.remarks = append(r.remarks, remark)
		}
	}
	if (c.kind == deadlines || c.kind == keys) && strings.Contains(trimmed, "E+") && rounded.MatchString(trimmed) {
		r.problem = fmt.Errorf("%s is %s, a number that a spreadsheet has rounded; save the column with all its digits, or give --text %.80q", c.name, trimmed, c.name)
	}
	if c.kind == keys && slices.ContainsFunc(totalLabels, func(word string) bool { return strings.EqualFold(word, trimmed) }) {
		r.remarks = append(r.remarks, fmt.Sprintf("line %d: warning: %s is %q; if that row only sums up the others, it does not belong in the file", r.Line, c.name, trimmed))
	}
	if c.declared != "" {
		v, err := c.declaredValue(text, times)
		if err == nil {
			return v
		}
		r.problem = cmp.Or(r.problem, fmt.Errorf("%s: %w", c.name, err))
		return textValue(text)
	}
	if c.isID {
		if id, ok := idValue(text); ok {
			return id
		}
	}
	v, err := c.typed(trimmed, times)
	if err != nil && c.kind != deadlines && !c.warned {
		c.warned = true
		r.remarks = append(r.remarks, fmt.Sprintf("line %d: warning: %s: %v, unlike the rest of its column. It stays text, as any more such cells will; "+
			"to keep the whole column as text, give --text %.80q", r.Line, c.name, err, c.name))
	}
	if err != nil || v.Type == 0 {
		return textValue(text)
	}
	return v
}

// typed converts a cell to the column's kind. It returns no value if the cell is to stay text: in a column of text,
// in one whose kind is still unseen, and in a column of keys unless the cell is an ObjectId.
func (c *column) typed(text string, times *timeReader) (v bson.RawValue, err error) {
	switch c.kind {
	case numbers:
		if c.decimalAssumed && strings.Contains(text, ",") && fits([]cell{{text: text}}, '.') {
			return readNumberAs(text, 0) // Among the first rows, such a cell would not have been taken for a number either.
		}
		return readNumberAs(text, c.decimal)
	case booleans:
		if !isBoolean(text) {
			err = fmt.Errorf("%.40q is not true or false", text)
		}
		return bson.RawValue{Type: bson.TypeBoolean, Value: bsoncore.AppendBoolean(nil, strings.EqualFold(text, "true"))}, err
	case dates:
		t, err := times.exact(text)
		return dateValue(t), err
	case deadlines:
		t, err := times.parse(text)
		if errors.Is(err, humantime.ErrNotTime) {
			return readNumberAs(text, c.decimal)
		}
		return dateValue(t), err
	case keys:
		// This is how mongoexport writes an ObjectId in CSV.
		if hex, ok := strings.CutPrefix(text, "ObjectId("); ok {
			if id, err := bson.ObjectIDFromHex(strings.Trim(hex, `")`)); err == nil {
				return bson.RawValue{Type: bson.TypeObjectID, Value: id[:]}, nil
			}
		}
	}
	return v, nil
}
