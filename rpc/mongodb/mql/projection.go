package mql

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Reshape transforms one document into another.
type Reshape func(bson.Raw) (bson.Raw, error)

// fieldRule says what a projection does to one field. It is a leaf unless it has children.
type fieldRule struct {
	children map[string]*fieldRule
	// order has the children's names, in the order in which the projection gives them.
	order []string
	// computes is set if this rule, or any below it, has compute.
	computes bool

	compute expr.Expression
	// narrow keeps only a part of the field's value, for $slice and $elemMatch.
	narrow func(bson.RawValue) (bson.RawValue, error)
	drop   bool
}

// projection is a tree of fieldRules. If includes is set, the fields that it does not name are dropped; otherwise they
// are kept. excludes is set if it drops a named field other than _id.
type projection struct {
	*Parser
	root               fieldRule
	includes, excludes bool
	// filter is set for the projection of a find, which allows $slice, $elemMatch and the positional operator.
	filter *Filter
	// adding is set for $addFields, in which every value is an expression and all other fields stay.
	adding bool
	// hasSlice and hasElemMatch are set if the projection uses those operators. They are tracked separately, because
	// both may appear together with inclusions or with exclusions.
	hasSlice, hasElemMatch bool
	// positional is the path before a $, if there is one.
	positional []string
}

// Projection parses the projection of a find. A nil or empty projection changes nothing.
func (p *Parser) Projection(doc bson.Raw, f *Filter) (Reshape, error) {
	if value.Count(doc) == 0 {
		return func(doc bson.Raw) (bson.Raw, error) { return doc, nil }, nil
	}
	return (&projection{Parser: p, filter: f}).parse(doc)
}

func (p *projection) parse(doc bson.Raw) (Reshape, error) {
	if err := p.fields("", doc); err != nil {
		return nil, err
	}
	id := p.root.children["_id"]
	switch {
	case p.includes && p.excludes:
		return nil, code.Code(31254).Errorf("a projection cannot both include and exclude fields, other than _id")
	case p.excludes, p.adding:
	// The projection is also an inclusion if it asks for _id and excludes nothing, or has $elemMatch and no $slice.
	case id != nil && !id.drop && id.narrow == nil, p.hasElemMatch && !p.hasSlice:
		p.includes = true
	}
	if p.includes && id == nil {
		p.root.children["_id"] = &fieldRule{}
	}
	return func(doc bson.Raw) (bson.Raw, error) {
		v, err := p.atPosition(doc)
		if err == nil {
			v, err = p.apply(&p.root, v, expr.NewScope(doc))
		}
		return v.Value, err
	}, nil
}

// atPosition applies the positional operator: in the first array on its path, it keeps only the element that the
// filter matched.
func (p *projection) atPosition(doc bson.Raw) (bson.RawValue, error) {
	at := value.Object(doc)
	for i, part := range p.positional {
		inner, _ := at.DocumentOK()
		if at = document.Field(inner, part); at.Type == bson.TypeArray {
			position, err := p.filter.Position(p.positional[:i+1], at)
			if err != nil {
				return at, err
			}
			return value.Object(replaced(doc, p.positional[:i+1], value.Array(value.Elements(at)[position]))), nil
		}
	}
	return value.Object(doc), nil
}

func (p *projection) fields(prefix string, doc bson.Raw) error {
	for part, v := range document.Fields(doc) {
		var err error
		switch name := prefix + string(part); {
		case v.Type != bson.TypeEmbeddedDocument || value.Operator(v) != "" || p.adding && value.Count(v.Value) == 0:
			err = p.field(name, v)
		case value.Count(v.Value) == 0:
			err = code.Code(51270).Errorf("the projection of %.80q is an empty object", name)
		default:
			err = p.fields(name+".", v.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *projection) field(name string, v bson.RawValue) error {
	positional := false
	if p.filter != nil {
		name, positional = strings.CutSuffix(name, ".$")
	}
	path, err := Path(name)
	if err != nil {
		return err
	}
	leaf, includes := &fieldRule{}, !p.adding
	switch operator, argument := value.First(v); {
	case positional && !value.Truthy(v):
		err = code.Code(31395).Errorf("the positional operator cannot exclude %.80q", name)
	case positional && p.positional != nil:
		err = code.Code(31276).Errorf("a projection can have only one positional operator")
	case positional:
		p.positional = path
	case !p.adding && (v.IsNumber() || v.Type == bson.TypeBoolean):
		leaf.drop = !value.Truthy(v)
		includes, p.excludes = !leaf.drop && name != "_id", p.excludes || leaf.drop && name != "_id"
	case p.filter != nil && operator == "$slice" && isSliceProjection(argument):
		includes, p.hasSlice = false, true
		leaf.narrow, err = slicer(argument)
	case p.filter != nil && operator == "$elemMatch":
		includes, p.hasElemMatch = false, true
		leaf.narrow, err = p.firstMatch(path, argument)
	default:
		leaf.computes = true
		leaf.compute, err = p.Parse(v)
	}
	if p.includes = p.includes || includes; err != nil {
		return err
	}
	return p.root.addLeaf(path, leaf)
}

func (s *fieldRule) addLeaf(path []string, leaf *fieldRule) error {
	for i, part := range path {
		child, last := s.children[part], i == len(path)-1
		if child != nil && (last || child.children == nil) {
			return code.Code(31250).Errorf("Path collision at %.80s", strings.Join(path, "."))
		}
		if s.children == nil {
			s.children = map[string]*fieldRule{}
		}
		if child == nil {
			if child = leaf; !last {
				child = &fieldRule{}
			}
			s.children[part], s.order = child, append(s.order, part)
		}
		s.computes = s.computes || leaf.computes
		s = child
	}
	return nil
}

// isSliceProjection reports whether the argument of $slice in a find's projection has the form of the projection
// operator $slice. The other form is that of the expression $slice, whose first argument is an array.
func isSliceProjection(argument bson.RawValue) bool {
	elements := value.Elements(argument)
	return len(elements) == 0 || elements[0].IsNumber()
}

func slicer(argument bson.RawValue) (func(bson.RawValue) (bson.RawValue, error), error) {
	count, _, ok := document.Integer(argument)
	skip := min(count, 0)
	if pair := value.Elements(argument); len(pair) == 2 {
		skip, _, ok = document.Integer(pair[0])
		count, _, _ = document.Integer(pair[1])
		ok = ok && count > 0
	} else if count < 0 {
		// A negative count keeps that many elements at the end. skip has the start, so take all from there.
		count = value.Largest
	}
	if !ok {
		return nil, code.BadValue.Errorf("$slice takes a count, or [skip, count] with a count above 0")
	}
	return func(v bson.RawValue) (bson.RawValue, error) {
		if v.Type != bson.TypeArray {
			return v, nil
		}
		elements := value.Elements(v)
		from := min(skip, int64(len(elements)))
		if skip < 0 {
			from = max(int64(len(elements))+skip, 0)
		}
		elements = elements[from:]
		return value.Array(elements[:min(count, int64(len(elements)))]...), nil
	}, nil
}

func (p *projection) firstMatch(path []string, argument bson.RawValue) (func(bson.RawValue) (bson.RawValue, error), error) {
	if len(path) > 1 {
		return nil, code.Code(31275).Errorf("$elemMatch cannot project a nested field")
	}
	matches, err := p.ElementMatch(argument)
	return func(v bson.RawValue) (bson.RawValue, error) {
		for _, element := range value.Elements(v) {
			if matched, err := matches(element); matched || err != nil {
				return value.Array(element), err
			}
		}
		return bson.RawValue{}, nil
	}, err
}

// apply returns the result of applying the rule s to the value v. s is nil for a field that the projection does not
// name. Both v and the result may be missing.
func (p *projection) apply(s *fieldRule, v bson.RawValue, scope *expr.Scope) (bson.RawValue, error) {
	switch {
	case s == nil && p.includes, s != nil && s.drop:
		return bson.RawValue{}, nil
	case s == nil:
		return v, nil
	case s.compute != nil:
		return s.compute(scope), scope.Err()
	case s.narrow != nil:
		return s.narrow(v)
	case s.children == nil:
		return v, nil
	case v.Type == bson.TypeArray:
		return p.applyToElements(s, v.Value, scope)
	case v.Type == bson.TypeEmbeddedDocument:
		return p.applyToFields(s, v.Value, scope)
	case s.computes:
		return p.applyToFields(s, nil, scope)
	}
	return p.apply(nil, v, scope)
}

func (p *projection) applyToElements(s *fieldRule, array bson.Raw, scope *expr.Scope) (bson.RawValue, error) {
	var out value.List
	for _, element := range document.Fields(array) {
		v, err := p.apply(s, element, scope)
		if err != nil {
			return v, err
		}
		if v.Type != 0 {
			out.Add(v)
		}
		if out.Size() > value.Largest {
			return v, value.ErrTooLarge
		}
	}
	return out.Value(), nil
}

// applyToFields projects a document. Its fields keep their order, and computed ones come after them. A computed field
// that the document already has keeps its place if it is _id, or if the stage is $addFields.
func (p *projection) applyToFields(s *fieldRule, doc bson.Raw, scope *expr.Scope) (bson.RawValue, error) {
	var out value.Doc
	var done map[string]bool
	add := func(name string, v bson.RawValue) error {
		v, err := p.apply(s.children[name], v, scope)
		if err == nil && out.Add(name, v).Size() > value.Largest {
			err = value.ErrTooLarge
		}
		return err
	}
	if s.computes {
		done = map[string]bool{}
	}
	for name, v := range document.Fields(doc) {
		if child := s.children[string(name)]; child != nil && child.computes {
			if child.compute != nil && !p.adding && string(name) != "_id" {
				continue
			}
			done[string(name)] = true
		}
		if err := add(string(name), v); err != nil {
			return v, err
		}
	}
	for _, name := range s.order {
		if s.children[name].computes && !done[name] {
			if err := add(name, bson.RawValue{}); err != nil {
				return bson.RawValue{}, err
			}
		}
	}
	return out.Value(), nil
}
