package policy

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/model/pb"
)

// Loosened returns one of the old rules whose records might, under the next rules,
// live longer than they do now, and longer than maxTTL milliseconds. It returns nil
// if there is none. It looks at no record, so it may name a rule that no record depends on.
func Loosened(old, next []*pb.Rule, maxTTL int64) *pb.Rule {
	for _, rule := range old {
		if !RemovesFields(rule) && !slices.ContainsFunc(next, func(other *pb.Rule) bool { return replaces(other, rule, maxTTL) }) {
			return rule
		}
	}
	return nil
}

// ExpireAllWithin reports whether the rules make every record expire within maxTTL milliseconds.
func ExpireAllWithin(rules []*pb.Rule, maxTTL int64) bool {
	return slices.ContainsFunc(rules, func(rule *pb.Rule) bool {
		return !RemovesFields(rule) && len(rule.When) == 0 && endsWithin(rule, maxTTL)
	})
}

// replaces reports whether the rule next applies to every record that the rule old applies to, and makes
// each expire either no later than old does, or within maxTTL.
func replaces(next, old *pb.Rule, maxTTL int64) bool {
	if RemovesFields(next) || len(next.When) > 0 && !bytes.Equal(next.When, old.When) {
		return false
	}
	return endsWithin(next, maxTTL) || next.Basis == old.Basis && next.Path == old.Path && next.Format == old.Format && next.After <= old.After
}

func endsWithin(rule *pb.Rule, maxTTL int64) bool {
	return rule.Basis != pb.Rule_BASIS_FIELD && rule.After <= maxTTL
}
