package expr

import (
	"cmp"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// call is one application of an operator to its evaluated arguments. Each method that reads an argument is
// given the error code that MongoDB uses when that argument has the wrong type. If the type is wrong, the
// method records the error in the Scope, and returns a zero value.
type call struct {
	*Scope
	name      string
	args      []bson.RawValue
	collation *collation.Collation
}

// with returns a call of the same operator on other arguments.
func (c *call) with(args []bson.RawValue) *call {
	other := *c
	other.args = args
	return &other
}

// key returns a value with its strings replaced by the collation's sort keys, and counts the work of that.
func (c *call) key(v bson.RawValue) bson.RawValue {
	if !c.Spend(c.collation.Work(len(v.Value))) {
		return value.Null
	}
	return c.collation.Key(v)
}

// compare orders any two values. Unlike a filter, it orders values of different types, and puts a missing value
// before null.
func (c *call) compare(a, b bson.RawValue) int {
	a.Type, b.Type = cmp.Or(a.Type, bson.TypeUndefined), cmp.Or(b.Type, bson.TypeUndefined)
	return document.Compare(c.key(a), c.key(b))
}

// refuse fails the evaluation with a message that begins with the operator's name.
func (c *call) refuse(kind code.Code, format string, args ...any) bson.RawValue {
	return c.Fail(kind.Errorf("%s %s", c.name, fmt.Sprintf(format, args...)))
}

func (c *call) wrongType(kind code.Code, wanted string, v bson.RawValue) bson.RawValue {
	return c.refuse(kind, "takes %s, not the type %s", wanted, filter.TypeName(v.Type))
}

// has reports whether an optional argument was given.
func (c *call) has(i int) bool { return i < len(c.args) && c.args[i].Type != 0 }

func (c *call) array(i int, kind code.Code) []bson.RawValue {
	if c.args[i].Type != bson.TypeArray {
		c.wrongType(kind, "an array", c.args[i])
	}
	elements := value.Elements(c.args[i])
	if !c.Spend(stepWork * len(elements)) {
		return nil
	}
	return elements
}

func (c *call) text(i int, kind code.Code) string {
	if v := c.args[i]; v.Type == bson.TypeString || v.Type == bson.TypeSymbol {
		return string(document.Text(v))
	}
	c.wrongType(kind, "a string", c.args[i])
	return ""
}

func (c *call) number(i int, kind code.Code) bson.RawValue {
	if !c.args[i].IsNumber() {
		c.wrongType(kind, "a number", c.args[i])
		return value.Int(0)
	}
	return c.args[i]
}

func (c *call) long(i int, kind code.Code) int64 {
	n, whole := value.Whole(c.args[i])
	if !whole {
		c.refuse(kind, "takes a whole number, not %s", describe(c.args[i]))
		return 0
	}
	return n
}

// int returns argument i, which must be a whole number that fits in 32 bits.
func (c *call) int(i int, kind code.Code) int {
	n := c.long(i, kind)
	if n != int64(int32(n)) {
		c.refuse(kind, "takes a number that fits in 32 bits, not %d", n)
		return 0
	}
	return int(n)
}

// position returns argument i, which is a position in a string or an array. It returns otherwise if the
// argument was not given.
func (c *call) position(i, otherwise int, kind code.Code) int {
	if i >= len(c.args) {
		return otherwise
	}
	n := c.int(i, kind)
	if n < 0 {
		c.refuse(40097, "takes a position from 0, not %d", n)
	}
	return max(n, 0)
}

// describe returns the first 60 characters of a value's JSON, for an error message.
func describe(v bson.RawValue) string {
	if v.Type == 0 {
		return "a missing value"
	}
	return fmt.Sprintf("%.60s", value.JSON(v))
}
