package expr

import (
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// patternOperators returns the operators that match a regular expression.
func patternOperators() map[string]operator {
	return map[string]operator{
		"$regexMatch": matching(value.Bool(false), func(_ *call, p *filter.Pattern, text string) bson.RawValue {
			return value.Bool(p.MatchString(text))
		}),
		"$regexFind": matching(value.Null, func(c *call, p *filter.Pattern, text string) bson.RawValue {
			if found := p.FindStringSubmatchIndex(text); found != nil {
				return c.describeMatch(text, found, utf8.RuneCountInString(text[:found[0]]))
			}
			return value.Null
		}),
		"$regexFindAll": matching(value.Array(), findAll),
	}
}

// matching returns an operator that applies find to a pattern and a text, and gives noMatch if either is null.
func matching(noMatch bson.RawValue, find func(*call, *filter.Pattern, string) bson.RawValue) operator {
	return operator{parse: func(p *Parser, name string, argument bson.RawValue) (Expression, error) {
		given, err := Arguments(name, argument, 2, "input", "regex", "options")
		if err != nil {
			return nil, err
		}
		var compiled *filter.Pattern
		if isLiteral(given[1]) && isLiteral(given[2]) && !value.Nullish(given[1]) {
			if compiled, err = compilePattern(given[1], given[2]); err == nil {
				err = p.CountPatterns(compiled.CompileWork())
			}
			if err != nil {
				return nil, err
			}
		}
		return p.compile(name, operator{apply: func(c *call) bson.RawValue {
			if value.Nullish(c.args[0]) || value.Nullish(c.args[1]) {
				return noMatch
			}
			text, pattern := c.text(0, 51104), compiled
			if pattern == nil {
				var err error
				if pattern, err = compilePattern(c.args[1], c.args[2]); err != nil {
					return c.Fail(err)
				}
				c.Spend(int(pattern.CompileWork()))
			}
			if !c.Spend(int(pattern.MatchWork(len(text)))) {
				return bson.RawValue{}
			}
			return find(c, pattern, text)
		}}, given)
	}}
}

// isLiteral reports whether an expression is a value that stands for itself, or is missing.
func isLiteral(v bson.RawValue) bool {
	text, _ := v.StringValueOK()
	return v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray && !strings.HasPrefix(text, "$")
}

func compilePattern(regex, options bson.RawValue) (*filter.Pattern, error) {
	if value.Nullish(options) {
		options = bson.RawValue{}
	}
	if _, flags, _ := regex.RegexOK(); flags != "" && options.Type != 0 {
		return nil, code.Code(51107).Errorf("a pattern has its options either in regex or in options, not in both")
	}
	pattern, err := filter.CompilePattern(regex, options)
	if err != nil {
		return nil, code.Code(51111).Errorf("%v", err)
	}
	return pattern, nil
}

// describeMatch returns the document that $regexFind gives for one match. offsets has the byte offsets of the
// match and of its groups, and position is where the match starts, in characters.
func (c *call) describeMatch(text string, offsets []int, position int) bson.RawValue {
	var captures value.List
	for i := 2; i < len(offsets) && c.fits(captures.Size()); i += 2 {
		if offsets[i] < 0 {
			captures.Add(value.Null)
		} else {
			captures.Add(value.Text(text[offsets[i]:offsets[i+1]]))
		}
	}
	return value.With("match", value.Text(text[offsets[0]:offsets[1]])).Add("idx", value.Int(int64(position))).Add("captures", captures.Value()).Value()
}

func findAll(c *call, p *filter.Pattern, text string) bson.RawValue {
	// The search for one match can read the whole text, but usually ends much sooner. So each match is charged a
	// sixteenth of the work of reading the whole text, and the Scope's remaining work bounds the number of
	// matches.
	workOfEach := int(p.MatchWork(len(text)))/16 + stepWork*(4+p.NumSubexp())
	var out value.List
	offset, position := 0, 0
	for _, found := range p.FindAllStringSubmatchIndex(text, (maxWork-c.work)/workOfEach+1) {
		offset, position = found[0], position+utf8.RuneCountInString(text[offset:found[0]])
		if out.Add(c.describeMatch(text, found, position)); !c.Spend(workOfEach) || !c.fits(out.Size()) {
			break
		}
	}
	return out.Value()
}
