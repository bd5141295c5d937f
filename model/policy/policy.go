// Package policy works out a record's deadline from its collection's rules.
//
// Every member must find the same deadline, so an Evaluation depends on the policy and the record alone, and on no
// clock. The state machine adds the effects of parents and holds. Start with History.Evaluate, which is for a write,
// and History.ApplyLaterVersions, which is for a stored record. protection.go has the legal holds by filter and the
// minimum retention, unset.go the rules that remove fields, and own_fields.go the deadlines that a write gives to
// fields.
package policy

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Evaluation is the result of applying a policy to a record: its deadline, whether it is valid, and its protection.
type Evaluation struct {
	// Deadline is the earliest of the record's own, those of its rules and LastFieldDeadline, or RetainedUntil if that is
	// later.
	Deadline ttl.Time
	// Rule names the rule that gives Deadline; empty if no rule does.
	Rule string
	// Invalid is set if a rule cannot understand the record, and Refused if that rule also refuses the write of such a
	// record (it lacks KeepInvalid).
	Invalid, Refused bool
	// Problem says why the record is invalid. It is not stored, so it is empty in an Evaluation that comes from a
	// stored record.
	Problem string
	// Fields has the deadlines of the record's fields. Its elements must not be modified.
	Fields []*pb.FieldDeadline
	Work   filter.Work
	Protection
}

// History is the versions of a collection's policy that may still matter to a stored record, oldest first: a
// record's stored deadline may come from an earlier version until the rebuild has reached it. The last is in
// force. A nil History has no rules.
type History []compiledVersion

// compiledVersion is one version of a policy, with its filters parsed.
type compiledVersion struct {
	version uint64
	since   ttl.Time
	rules   []rule
	// lowering is nil unless a reset of the clock made this version.
	lowering *pb.Lowering
	holds    []filterHold
	// raisedRetention and releasedMatter are as in pb.Policy.
	raisedRetention int64
	releasedMatter  string
}

type rule struct {
	*pb.Rule
	when *filter.Filter
	path []string
	// since is when its policy took effect.
	since ttl.Time
}

// Compile prepares policies whose rules have passed Validate.
func Compile(policies []*pb.Policy) (History, error) {
	var h History
	for _, p := range policies {
		c := compiledVersion{version: p.Version, since: ttl.Time(p.Since), lowering: p.Lowering}
		if err := c.compileProtection(p); err != nil {
			return nil, err
		}
		for _, stored := range p.Rules {
			r := rule{Rule: stored, path: strings.Split(stored.Path, "."), since: c.since}
			if len(stored.When) > 0 {
				var err error
				if r.when, err = filter.Parse(stored.When); err != nil {
					return nil, fmt.Errorf("the rule %q: %w", stored.Name, err)
				}
			}
			c.rules = append(c.rules, r)
		}
		h = append(h, c)
	}
	return h, nil
}

// Version returns the version of the policy in force; 0 if there has been none.
func (h History) Version() uint64 { return h.inForce().version }

// Since is when the policy in force took effect.
func (h History) Since() ttl.Time { return h.inForce().since }

// UnsetsAfter reports whether a version of the policy that is later than the given one has a rule that unsets fields.
func (h History) UnsetsAfter(version uint64) bool {
	return slices.ContainsFunc(h, func(c compiledVersion) bool {
		return c.version > version && slices.ContainsFunc(c.rules, func(r rule) bool { return RemovesFields(r.Rule) })
	})
}

// noPolicy is in force in a collection that has never had a policy.
var noPolicy compiledVersion

func (h History) inForce() *compiledVersion {
	if len(h) == 0 {
		return &noPolicy
	}
	return &h[len(h)-1]
}

// Evaluate applies the policy in force to a record that is being written.
func (h History) Evaluate(r *pb.StoredRecord) Evaluation {
	return h.inForce().evaluate(r, protectionOf(r))
}

// Ancestors answers questions about the ancestors of a record that has a parent.
type Ancestors struct {
	// WasLive reports whether the record's parent was live when a version took effect.
	WasLive func(Version) bool
	// HeldSince returns the time from which a hold on an ancestor covers the record, or ttl.Never.
	HeldSince func() ttl.Time
}

// ApplyLaterVersions applies to a stored record, in order, each version of the policy that has taken effect since the
// record's deadline was stored. If the record was due when one of them took effect, it stays due, because a reader may
// have seen it as expired. The same holds for a field that was due. For the same reason a version adds no protection to
// a record that was due with an ancestor. ancestors is used only if the record has a parent.
func (h History) ApplyLaterVersions(r *pb.StoredRecord, ancestors Ancestors) Evaluation {
	f := Evaluation{Deadline: ttl.Time(r.Deadline), Rule: r.Rule, Invalid: r.Invalid, Fields: r.FieldDeadlines, Protection: protectionOf(r)}
	for i := range h {
		next := &h[i]
		if next.version <= r.PolicyVersion {
			continue
		}
		if !f.Held && ttl.Due(f.Deadline, next.since) {
			break
		}
		finalAt := next.since
		if r.Parent != nil && !f.Held && len(f.Fields) > 0 {
			// An ancestor's hold may not have been stored in the record yet. No field has become due since it began.
			finalAt = min(finalAt, ancestors.HeldSince())
		}
		f.FinalizeFields(finalAt)
		final := finalOf(f.Fields)
		if len(final) > 0 {
			r = proto.CloneOf(r)
			f.Work += filter.Work(len(r.Body))
			RemoveFields(r, final)
		}
		if next.addsProtection() && (r.Parent == nil || f.Protects(next.since) || ancestors.WasLive(Version{next.version, next.since})) {
			next.protect(r, &f)
		}
		work := f.Work
		f = next.evaluate(r, f.Protection)
		f.Fields, f.Work = append(final, f.Fields...), f.Work+work
	}
	return f
}

func (c *compiledVersion) evaluate(r *pb.StoredRecord, protection Protection) Evaluation {
	f := Evaluation{Deadline: ttl.Time(r.OwnDeadline), Protection: protection}
	f.addOwnFields(r)
	for _, rule := range c.rules {
		fields := rule.presentFields(r, &f.Work)
		if RemovesFields(rule.Rule) && len(fields) == 0 {
			continue
		}
		deadline, problem := rule.evaluate(r, &f.Work)
		switch {
		case len(fields) > 0 && deadline != ttl.Never:
			f.Fields = append(f.Fields, &pb.FieldDeadline{Rule: rule.Name, Paths: fields, Deadline: int64(max(deadline, f.RetainedUntil))})
		case len(fields) == 0 && deadline < f.Deadline:
			f.Deadline, f.Rule = deadline, rule.Name
		}
		// Report the first problem, unless a later one is the first that refuses the write.
		if refuses := !rule.KeepInvalid; problem != "" && (!f.Invalid || refuses && !f.Refused) {
			f.Invalid, f.Refused, f.Problem = true, refuses, problem
		}
	}
	if f.RetainedUntil != 0 && f.Deadline < f.RetainedUntil {
		f.Deadline, f.Rule = f.RetainedUntil, ""
	}
	return f
}

// evaluate applies one rule. It may return both a deadline and a problem, because an array can hold a time and a
// value that is not one.
func (r rule) evaluate(record *pb.StoredRecord, work *filter.Work) (deadline ttl.Time, problem string) {
	if r.when != nil {
		if !record.Document {
			return ttl.Never, ""
		}
		matched, err := r.when.Match(record.Body, work)
		if err != nil {
			return ttl.Never, fmt.Sprintf("the condition of the rule %q cannot be judged: %v", r.Name, err)
		}
		if !matched {
			return ttl.Never, ""
		}
	}
	switch r.Basis {
	case pb.Rule_BASIS_CREATION:
		return min(ttl.Time(record.CreatedAt+ttl.Shorten(r.After, record.Jitter)), ttl.Never), ""
	case pb.Rule_BASIS_LAST_WRITE:
		return min(ttl.Time(record.UpdatedAt+ttl.Shorten(r.After, record.Jitter)), ttl.Never), ""
	}
	if !record.Document {
		return ttl.Never, fmt.Sprintf("the body is opaque bytes; the rule %q needs a document, in which to look for %s", r.Name, r.Path)
	}
	*work += filter.Work(len(record.Body))
	return r.readField(record)
}
