package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// DefaultName is the name of a rule that was set without one.
const DefaultName = "default"

// Validate refuses a malformed rule. It does not check the rule's filter, which
// the caller must do.
func Validate(r *pb.Rule) error {
	if err := validateUnset(r.Unset); err != nil {
		return err
	}
	switch {
	case r.Name == "" || len(r.Name) > limit.RuleName || !utf8.ValidString(r.Name) || strings.ContainsFunc(r.Name, unicode.IsControl):
		return fmt.Errorf("%.40q cannot name a rule: use 1 to %d bytes of text without control characters", r.Name, limit.RuleName)
	case r.Basis == pb.Rule_BASIS_CREATION || r.Basis == pb.Rule_BASIS_LAST_WRITE:
		return ttl.CheckTTL(r.After)
	case r.Basis != pb.Rule_BASIS_FIELD || formatErrors[r.Format] == nil: // Each known time format has an entry.
		return errors.New("the rule has a kind or a format that this release does not know")
	case r.After < 0 || r.After >= int64(ttl.Never):
		return errors.New("the duration to add to the field's time must be zero or more, and under 8,000 years")
	case len(r.Path) > limit.Key || strings.ContainsFunc(r.Path, unicode.IsControl):
		return fmt.Errorf("the field's path must have up to %d bytes, without control characters", limit.Key)
	case r.Format == pb.Rule_FORMAT_DYNAMODB && r.Path != "":
		return nil // In DynamoDB, Path is the name of one top-level attribute, and a dot is part of that name.
	}
	return document.ValidatePath(r.Path)
}

// With returns rules, which are in order of name, with one added or replaced.
func With(rules []*pb.Rule, r *pb.Rule) ([]*pb.Rule, error) {
	rules = append(Without(rules, r.Name), r)
	slices.SortFunc(rules, func(a, b *pb.Rule) int { return cmp.Compare(a.Name, b.Name) })
	if len(rules) > limit.Rules || proto.Size(&pb.Policy{Rules: rules}) > limit.PolicyBytes {
		return nil, fmt.Errorf("a policy holds up to %d rules of %d KiB together; clear one first", limit.Rules, limit.PolicyBytes>>10)
	}
	return rules, nil
}

// Without returns rules without the one of a name.
func Without(rules []*pb.Rule, name string) []*pb.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r *pb.Rule) bool { return r.Name == name })
}
