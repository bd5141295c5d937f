package expr

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/rpc/mongodb/value"
)

// setOperators returns the operators that treat arrays as sets.
func setOperators() map[string]operator {
	return map[string]operator{
		"$setUnion":        {max: many, nullable: true, apply: union},
		"$setIntersection": {max: many, nullable: true, apply: intersection},
		"$setEquals":       {min: 2, max: many, apply: setsEqual},
		"$setDifference": {min: 2, max: 2, nullable: true, apply: func(c *call) bson.RawValue {
			return value.Array(c.distinct(c.without(c.array(0, 17048), c.array(1, 17049)))...)
		}},
		"$setIsSubset": {min: 2, max: 2, apply: func(c *call) bson.RawValue {
			return value.Bool(len(c.without(c.array(0, 17046), c.array(1, 17042))) == 0)
		}},
		"$anyElementTrue": {min: 1, max: 1, apply: func(c *call) bson.RawValue {
			return value.Bool(slices.ContainsFunc(c.array(0, 17041), value.Truthy))
		}},
		"$allElementsTrue": {min: 1, max: 1, apply: func(c *call) bson.RawValue {
			return value.Bool(!slices.ContainsFunc(c.array(0, 17040), func(v bson.RawValue) bool { return !value.Truthy(v) }))
		}},
	}
}

// membership returns a function that reports whether a value equals one of elements.
func (c *call) membership(elements []bson.RawValue) func(bson.RawValue) bool {
	set := make(map[string]bool, len(elements))
	for _, element := range elements {
		set[value.Identity(c.key(element))] = true
	}
	return func(v bson.RawValue) bool { return set[value.Identity(c.key(v))] }
}

// without removes from elements those that are among unwanted.
func (c *call) without(elements, unwanted []bson.RawValue) []bson.RawValue {
	return slices.DeleteFunc(elements, c.membership(unwanted))
}

func (c *call) distinct(elements []bson.RawValue) []bson.RawValue {
	return value.DistinctBy(elements, func(v bson.RawValue) string { return value.Identity(c.key(v)) })
}

// sortedSet returns the distinct elements in order, which is how MongoDB gives a union and an intersection.
func (c *call) sortedSet(elements []bson.RawValue) bson.RawValue {
	elements = c.distinct(elements)
	slices.SortFunc(elements, c.compare)
	return value.Array(elements...)
}

func union(c *call) bson.RawValue {
	var all []bson.RawValue
	for i := range c.args {
		all = append(all, c.array(i, 17043)...)
	}
	return c.sortedSet(all)
}

func intersection(c *call) bson.RawValue {
	var common []bson.RawValue
	for i := range c.args {
		elements := c.array(i, 17047)
		if isCommon := c.membership(common); i > 0 {
			elements = slices.DeleteFunc(elements, func(v bson.RawValue) bool { return !isCommon(v) })
		}
		common = elements
	}
	return c.sortedSet(common)
}

func setsEqual(c *call) bson.RawValue {
	first, equal := c.sortedSet(c.array(0, 17044)), true
	for i := range c.args[1:] {
		// Every argument is read even after a difference is found, so that one which is not an array is refused.
		equal = c.compare(first, c.sortedSet(c.array(1+i, 17044))) == 0 && equal
	}
	return value.Bool(equal)
}
