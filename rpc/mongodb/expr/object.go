package expr

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

func objectOperators() map[string]operator {
	return map[string]operator{
		"$objectToArray": unary(objectToArray),
		"$arrayToObject": unary(arrayToObject),
		"$getField":      {parse: parseGetField},
		"$setField":      {parse: parseSetField("field", "input", "value")},
		"$unsetField":    {parse: parseSetField("field", "input")},
		"$bsonSize":      unary(func(c *call) bson.RawValue { return value.Int(int64(len(c.object(0, 31393)))) }),
	}
}

func (c *call) object(i int, kind code.Code) bson.Raw {
	doc, isObject := c.args[i].DocumentOK()
	if !isObject {
		c.wrongType(kind, "an object", c.args[i])
	}
	return doc
}

// fieldName returns argument i, which must be a string that is valid as the name of a field.
func (c *call) fieldName(i int, kind code.Code) string {
	name := c.text(i, kind)
	if strings.Contains(name, "\x00") {
		c.refuse(4940400, "cannot make a field whose name has a zero byte")
		return ""
	}
	return name
}

func objectToArray(c *call) bson.RawValue {
	var out value.List
	for name, v := range document.Fields(c.object(0, 40390)) {
		if out.Add(value.With("k", value.Text(string(name))).Add("v", v).Value()); !c.Spend(stepWork) || !c.fits(out.Size()) {
			break
		}
	}
	return out.Value()
}

func arrayToObject(c *call) bson.RawValue {
	var out value.Merger
	for _, element := range c.array(0, 40386) {
		pair := c.with(value.Elements(element))
		if doc, isObject := element.DocumentOK(); isObject && value.Count(doc) == 2 {
			pair.args = []bson.RawValue{document.Field(doc, "k"), document.Field(doc, "v")}
		}
		if len(pair.args) != 2 || !pair.has(0) || !pair.has(1) {
			return c.refuse(40398, "takes elements that are each [name, value] or {k: name, v: value}")
		}
		out.Set(pair.fieldName(0, 40394), pair.args[1])
	}
	return out.Value()
}

func parseGetField(p *Parser, name string, argument bson.RawValue) (_ Expression, err error) {
	given := []bson.RawValue{argument, value.Text("$$CURRENT")}
	if argument.Type == bson.TypeEmbeddedDocument && value.Operator(argument) == "" {
		if given, err = Arguments(name, argument, 2, "field", "input"); err != nil {
			return nil, err
		}
	}
	return p.compile(name, operator{apply: func(c *call) bson.RawValue {
		field := c.text(0, 5654602)
		if input := c.args[1]; input.Type == bson.TypeNull || input.Type == bson.TypeUndefined {
			return value.Null
		}
		doc, _ := c.args[1].DocumentOK()
		return document.Field(doc, field)
	}}, given)
}

// parseSetField returns the parser of an operator that sets a field, or removes it if there is no value.
func parseSetField(names ...string) func(*Parser, string, bson.RawValue) (Expression, error) {
	return func(p *Parser, name string, argument bson.RawValue) (Expression, error) {
		given, err := Arguments(name, argument, len(names), names...)
		if err != nil {
			return nil, err
		}
		return p.compile(name, operator{apply: func(c *call) bson.RawValue {
			if value.Nullish(c.args[1]) {
				return value.Null
			}
			var out value.Merger
			out.Merge(c.object(1, 4161105))
			out.Set(c.fieldName(0, 4161107), elementAt(c.args, 2))
			return out.Value()
		}}, given)
	}
}
