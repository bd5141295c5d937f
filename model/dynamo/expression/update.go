package expression

import (
	"slices"
	"strings"

	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/limit"
)

var errBadPath = dynamo.Invalid("The document path provided in the update expression is invalid for update")

// Update changes an item. Every operand and position refers to the item as it was before the update. A nil Update
// changes nothing.
type Update struct {
	// Touched is the paths that the update changes.
	Touched *Projection
	// Creates is false if the update has only REMOVE and DELETE actions, and so does nothing to an item that does
	// not exist.
	Creates bool
}

// edit returns the new value of an attribute, given the old. Either may be missing.
type edit func(old dynamo.Value, on subject) (dynamo.Value, error)

func newUpdate() *Update { return &Update{Touched: &Projection{}} }

// Update parses an UpdateExpression.
func (s *Scope) Update(text *string) *Update {
	return parse(s, "UpdateExpression", text, func(p *parser) *Update {
		u, seen := newUpdate(), map[string]bool{}
		for p.token != "" {
			clause := strings.ToUpper(p.token)
			if !slices.Contains([]string{"SET", "REMOVE", "ADD", "DELETE"}, clause) {
				p.unexpected()
			} else if seen[clause] {
				p.fail("The %q section can only be used once in an update expression;", clause)
			}
			seen[clause] = true
			p.advance()
			for more := true; more; more = p.accept(",") {
				p.action(u, clause)
			}
		}
		u.Creates = seen["SET"] || seen["ADD"]
		return u
	})
}

func (p *parser) action(u *Update, clause string) {
	switch target := p.path(); clause {
	case "SET":
		p.expect("=")
		p.write(u, target, set(p.sum()))
	case "REMOVE":
		p.write(u, target, remove)
	case "ADD":
		amount := p.constant()
		p.needTypes(clause, func(t dynamo.Type) bool { return t == dynamo.Number || t.IsSet() }, amount)
		p.write(u, target, add(amount.Value))
	case "DELETE":
		members := p.constant()
		p.needTypes(clause, dynamo.Type.IsSet, members)
		p.write(u, target, subtract(members.Value))
	}
}

func (p *parser) write(u *Update, target path, e edit) {
	p.addPath(u.Touched, target).edit = e
}

// sum reads what SET assigns.
func (p *parser) sum() operand { return p.sumFrom(p.assigned()) }

// sumFrom reads the rest of a sum whose first operand has been read.
func (p *parser) sumFrom(left operand) operand {
	join := plus
	switch {
	case p.accept("-"):
		join = minus
	case !p.accept("+"):
		return left
	}
	p.operators++
	sign, right := p.last, p.assigned()
	p.needTypes(sign, func(t dynamo.Type) bool { return t == dynamo.Number }, left, right)
	return combination{left, right, join}
}

func (p *parser) assigned() operand {
	switch function := p.peekFunction(); {
	case function == "if_not_exists":
		p.operators++
		arguments := p.arguments(2, p.assigned)
		return ifNotExists{p.needPath(function, arguments[0]), arguments[1]}
	case function == "list_append":
		p.operators++
		arguments := p.arguments(2, p.assigned)
		p.needTypes(function, func(t dynamo.Type) bool { return t == dynamo.List }, arguments...)
		return combination{arguments[0], arguments[1], concatenate}
	case p.accept("("):
		defer p.expect(")")
		nested := p.token == "("
		left := p.assigned()
		if nested && p.token == ")" {
			p.fail("The expression has redundant parentheses;")
		}
		return p.sumFrom(left)
	}
	return p.simple()
}

func set(to operand) edit {
	return func(_ dynamo.Value, on subject) (dynamo.Value, error) { return on.require(to) }
}

func remove(dynamo.Value, subject) (dynamo.Value, error) { return dynamo.Value{}, nil }

// add returns the edit of ADD, whose amount is a number, a set or, in AttributeUpdates, a list.
func add(amount dynamo.Value) edit {
	return func(old dynamo.Value, on subject) (dynamo.Value, error) {
		_, err := on.take(constant{amount})
		switch kind := amount.Type(); {
		case err != nil || !old.Exists():
			return amount, err
		case old.Type() != kind:
			return old, errWrongType
		case kind == dynamo.Number:
			return plus(old, amount)
		case kind == dynamo.List:
			return concatenate(old, amount)
		}
		return old.With(amount), nil
	}
}

func subtract(members dynamo.Value) edit {
	return func(old dynamo.Value, on subject) (dynamo.Value, error) {
		if old.Exists() && old.Type() != members.Type() {
			return old, errWrongType
		}
		_, err := on.take(constant{members})
		return old.Without(members), err
	}
}

// Apply returns an item as the update leaves it.
func (u *Update) Apply(item dynamo.Item, work *Work) (dynamo.Item, error) {
	if u == nil {
		return item, nil
	}
	return (&editor{subject: subject{item, work}}).attributes(u.Touched, item)
}

// Written returns only the attributes that Apply writes. They cannot be picked from Apply's result by their paths,
// because removing a list's element moves the later ones, and one that is set beyond the end is appended.
func (u *Update) Written(item dynamo.Item) (dynamo.Item, error) {
	return (&editor{subject: subject{item, new(Work)}, dropsRest: true}).attributes(u.Touched, item)
}

// editor makes one pass through an item, along the paths of an update.
type editor struct {
	subject
	// grown counts the bytes that have been added. It is bounded, since a short update can copy a large value to
	// many places.
	grown int
	// dropsRest makes the result hold only the values that the update writes.
	dropsRest bool
}

func (e *editor) value(t *Projection, old dynamo.Value) (dynamo.Value, error) {
	if t.branches == nil {
		next, err := t.edit(old, e.subject)
		if e.grown += next.StoredSize(); e.grown > limit.Body {
			return next, errTooLarge
		}
		return next, err
	}
	switch byName := t.parts()[0].name != ""; {
	case byName && old.Type() == dynamo.Map:
		next, err := e.attributes(t, old.Item())
		if e.dropsRest && next.Len() == 0 {
			return dynamo.Value{}, err
		}
		return next.Value(), err
	case !byName && old.Type() == dynamo.List:
		return e.elements(t, old.Elements())
	}
	return old, errBadPath
}

func (e *editor) attributes(t *Projection, old dynamo.Item) (_ dynamo.Item, err error) {
	var all []dynamo.Attribute
	positions := map[string]int{}
	for name, v := range old.All() {
		if t.branches[pathPart{name: name}] != nil {
			positions[name] = len(all)
		} else if e.dropsRest {
			continue
		}
		all = append(all, dynamo.Attribute{Name: name, Value: v})
	}
	for _, s := range t.parts() {
		i, present := positions[s.name]
		if !present {
			i, all = len(all), append(all, dynamo.Attribute{Name: s.name})
		}
		if all[i].Value, err = e.value(t.branches[s], all[i].Value); err != nil {
			return nil, err
		}
	}
	return dynamo.ItemOf(all), nil
}

// elements edits a list. Elements that are set beyond its end are appended, in the order of their positions.
func (e *editor) elements(t *Projection, all []dynamo.Value) (_ dynamo.Value, err error) {
	length := len(all)
	for i := range all {
		if e.dropsRest && t.branches[pathPart{position: i}] == nil {
			all[i] = dynamo.Value{}
		}
	}
	for _, s := range t.parts() {
		i := s.position
		if i >= length {
			i, all = len(all), append(all, dynamo.Value{})
		}
		if all[i], err = e.value(t.branches[s], all[i]); err != nil {
			return dynamo.Value{}, err
		}
	}
	if all = slices.DeleteFunc(all, func(v dynamo.Value) bool { return !v.Exists() }); e.dropsRest && len(all) == 0 {
		return dynamo.Value{}, nil
	}
	return dynamo.ListOf(all), nil
}
