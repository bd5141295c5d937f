package filter

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/internal/document"
)

// mostInstructions bounds the compiled size of all the patterns of one filter.
const mostInstructions = 10_000

// regex parses a pattern, given as text or as a BSON regular expression.
func (p *parser) regex(pattern, options bson.RawValue) (test, error) {
	text, flags, ok := pattern.RegexOK()
	if !ok {
		if text, ok = pattern.StringValueOK(); !ok {
			return nil, errors.New("$regex takes text")
		}
	}
	more, ok := options.StringValueOK()
	if flags += more; !ok && options.Type != 0 || strings.Trim(flags, "imsu") != "" {
		return nil, errors.New("the options of a pattern are the letters i, m, s and u")
	}
	if flags = strings.ReplaceAll(flags, "u", ""); flags != "" {
		text = "(?" + flags + ")" + text
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("patterns use RE2 syntax, without lookaround or backreferences: %.200s", err.Error())
	}
	size := instructions(tree)
	if p.instructions += size; p.instructions > mostInstructions {
		return nil, errors.New("the patterns are too large; use fewer, or smaller repeat counts")
	}
	re, err := regexp.Compile(text)
	return func(w *Work, v bson.RawValue) bool {
		if v.Type != bson.TypeString && v.Type != bson.TypeSymbol {
			return v.Equal(pattern) && v.Type == bson.TypeRegex
		}
		return w.spend(size*len(v.Value)) && re.Match(document.Text(v))
	}, err
}

// instructions estimates a pattern's compiled size without compiling it.
func instructions(re *syntax.Regexp) int {
	n := 1
	if re.Op == syntax.OpLiteral {
		n = len(re.Rune)
	}
	for _, sub := range re.Sub {
		n += instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		n *= max(re.Min, re.Max, 1)
	}
	return n
}
