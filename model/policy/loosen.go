package policy

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/model/pb"
)

// Loosened returns one of the old rules whose records might, under the next rules,
// live longer than they do now, and longer than most milliseconds. It returns nil
// if there is none. It looks at no record, so it may name a rule that no record depends on.
func Loosened(old, next []*pb.Rule, most int64) *pb.Rule {
	for _, rule := range old {
		if !Unsets(rule) && !slices.ContainsFunc(next, func(other *pb.Rule) bool { return replaces(other, rule, most) }) {
			return rule
		}
	}
	return nil
}

// Limits reports whether the rules end every record within most milliseconds.
func Limits(rules []*pb.Rule, most int64) bool {
	return slices.ContainsFunc(rules, func(rule *pb.Rule) bool { return !Unsets(rule) && len(rule.When) == 0 && endsWithin(rule, most) })
}

// replaces reports whether next applies to all the records of old, and ends each no later, or within most.
func replaces(next, old *pb.Rule, most int64) bool {
	if Unsets(next) || len(next.When) > 0 && !bytes.Equal(next.When, old.When) {
		return false
	}
	return endsWithin(next, most) || next.Basis == old.Basis && next.Path == old.Path && next.Format == old.Format && next.After <= old.After
}

func endsWithin(rule *pb.Rule, most int64) bool {
	return rule.Basis != pb.Rule_BASIS_FIELD && rule.After <= most
}
