package filter

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// maxInstructions bounds the compiled size of all the patterns of one filter.
const maxInstructions = 10_000

var errTooLarge = errors.New("the patterns are too large; use fewer, smaller repeat counts, or fewer Unicode classes")

// Pattern is a compiled regular expression.
type Pattern struct {
	*regexp.Regexp
	// instructions is the estimated size of the compiled pattern. parseInstructions is that size plus the cost of
	// parsing the pattern's character classes (see classCost).
	instructions, parseInstructions int
}

// CompilePattern compiles a pattern, given as text or as a BSON regular expression. options may be missing.
func CompilePattern(pattern, options bson.RawValue) (*Pattern, error) {
	return new(parser).pattern(pattern, options)
}

// CompileWork returns the Work that compiling the pattern took.
func (p *Pattern) CompileWork() Work { return Work(p.parseInstructions * compileCost) }

// MatchWork returns the most Work that searching a text of some bytes can take.
func (p *Pattern) MatchWork(bytes int) Work { return Work(p.instructions * bytes) }

func (p *parser) regex(pattern, options bson.RawValue) (test, error) {
	re, err := p.pattern(pattern, options)
	return func(w *Work, v bson.RawValue) bool {
		if v.Type != bson.TypeString && v.Type != bson.TypeSymbol {
			return v.Equal(pattern) && v.Type == bson.TypeRegex
		}
		return w.spend(int(re.MatchWork(len(v.Value)))) && re.Match(document.Text(v))
	}, err
}

func (p *parser) pattern(pattern, options bson.RawValue) (*Pattern, error) {
	before := p.instructions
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
	// The option u asks for Unicode, which Go's patterns always use.
	if flags = strings.ReplaceAll(flags, "u", ""); flags != "" {
		text = "(?" + flags + ")" + text
	}
	if p.instructions += classCost(text); p.instructions > maxInstructions {
		return nil, errTooLarge
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("patterns use RE2 syntax, without lookaround or backreferences: %.200s", err.Error())
	}
	size := instructions(tree)
	if p.instructions += size; p.instructions > maxInstructions {
		return nil, errTooLarge
	}
	re, err := regexp.Compile(text)
	return &Pattern{re, size, p.instructions - before}, err
}

// rangeEnd matches the end of a character range, such as a-я, if that may be beyond ASCII.
var rangeEnd = regexp.MustCompile(`-(?:\\x\{([[:xdigit:]]+)\}|([^[:ascii:]]))`)

// classCost estimates the cost of parsing a pattern's character classes, in instructions. Each class compiles to only
// one instruction. But the parser copies a Unicode class from a table, and folds the case of a range one character at a
// time if the pattern ignores case. A pattern of 64 KiB of such classes takes seconds to parse.
func classCost(text string) int {
	const perTable, charactersPerInstruction, lastWithCase = 100, 128, 0x1ffff
	cost := perTable * (strings.Count(text, `\p`) + strings.Count(text, `\P`))
	// Only a pattern that sets flags can ignore case.
	if !strings.Contains(text, "(?") {
		return cost
	}
	for _, end := range rangeEnd.FindAllStringSubmatch(text, -1) {
		last, _ := strconv.ParseInt(end[1], 16, 32) // 0 if there is none, and clamped if it is huge.
		for _, r := range end[2] {
			last = int64(r)
		}
		cost += int(min(last, lastWithCase)) / charactersPerInstruction
	}
	return cost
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
