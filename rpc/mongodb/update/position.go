package update

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

var identifier = regexp.MustCompile(`^[a-z][a-zA-Z0-9]*$`)

func (u *Update) parseArrayFilters(p *mql.Parser, filters []bson.Raw) error {
	unused := map[string]bool{}
	for _, doc := range filters {
		f, err := p.Filter(doc)
		if err != nil {
			return err
		}
		names := slices.Compact(filterIdentifiers(doc))
		if len(names) != 1 || !identifier.MatchString(names[0]) || unused["$["+names[0]+"]"] {
			return code.FailedToParse.Errorf("each array filter is about one name of its own, which starts with a lowercase letter: %s", value.Abbreviate(doc))
		}
		if u.arrayFilters == nil {
			u.arrayFilters = map[string]mql.ElementTest{}
		}
		part := "$[" + names[0] + "]"
		u.arrayFilters[part], unused[part] = f.Under(names[0]), true
	}
	for _, c := range u.changes {
		for _, part := range c.path {
			if delete(unused, part); isPositional(part) && len(part) > len("$[]") && u.arrayFilters[part] == nil {
				return code.BadValue.Errorf("No array filter found for %.80s", part)
			}
		}
	}
	for part := range unused {
		return code.FailedToParse.Errorf("the array filter for %.80s is not used in the update", part)
	}
	return nil
}

// filterIdentifiers returns the first part of each path in a valid filter.
func filterIdentifiers(doc bson.Raw) (names []string) {
	for name, v := range document.Fields(doc) {
		if first, _, _ := strings.Cut(string(name), "."); !slices.Contains([]string{"$and", "$or", "$nor"}, first) {
			names = append(names, first)
			continue
		}
		for _, branch := range value.Elements(v) {
			names = append(names, filterIdentifiers(branch.Value)...)
		}
	}
	return names
}

// maxParts bounds the total number of parts (the names between dots) in all the paths that one update's
// positional operators expand to.
const maxParts = 4 * maxPadding

// resolve expands the positional operators in a path, and appends the resulting paths to paths. done is the
// start of the path, which is already expanded, and rest is the remainder.
func (u *Update) resolve(e *editor, done, rest []string, paths *[][]string) error {
	next := slices.IndexFunc(rest, isPositional)
	if next < 0 {
		if e.parts += len(done) + len(rest); e.parts > maxParts {
			return code.BadValue.Errorf("the paths that an update changes can have up to %d parts together", maxParts)
		}
		*paths = append(*paths, slices.Concat(done, rest))
		return nil
	}
	done = slices.Concat(done, rest[:next])
	array, _ := e.root.find(done)
	positions, err := u.positions(rest[next], done, array.value())
	for i := 0; i < len(positions) && err == nil; i++ {
		err = u.resolve(e, append(slices.Clip(done), strconv.Itoa(positions[i])), rest[next+1:], paths)
	}
	return err
}

func (u *Update) positions(operator string, path []string, array bson.RawValue) (positions []int, err error) {
	if operator == "$" {
		position, err := u.filter.Position(path, array)
		return []int{position}, err
	}
	if array.Type != bson.TypeArray {
		return nil, code.BadValue.Errorf("the path %.80q must hold an array in order to apply array updates", strings.Join(path, "."))
	}
	for i, element := range value.Elements(array) {
		matched := true
		if test := u.arrayFilters[operator]; test != nil {
			if matched, err = test(element); err != nil {
				return nil, err
			}
		}
		if matched {
			positions = append(positions, i)
		}
	}
	return positions, nil
}

// equalities returns the changes that give an upserted document the values that its filter demands.
func equalities(f *filter.Filter) (changes []change) {
	for _, t := range f.AllTerms() {
		switch list := value.Elements(t.Argument); {
		case t.Operator == "$eq":
			changes = append(changes, change{path: strings.Split(t.Path, "."), edit: setTo(t.Argument)})
		case t.Operator == "$in" && len(list) > 0 && list[0].Type != bson.TypeRegex &&
			!slices.ContainsFunc(list, func(v bson.RawValue) bool { return !value.Equal(v, list[0]) }):
			changes = append(changes, change{path: strings.Split(t.Path, "."), edit: setTo(list[0])})
		case t.Operator == "$or" && len(list) == 1:
			if only, err := filter.Parse(list[0].Value); err == nil { // The branch has been parsed before, so this succeeds.
				changes = append(changes, equalities(only)...)
			}
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return slices.Compare(a.path, b.path) })
	return changes
}
