package importer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/humantime"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// rules is the collection's policy, evaluated by the same code as on the server.
type rules struct {
	policy policy.History
	fields []fieldRule
	// lifetime and idle are set if there is a rule of that kind.
	lifetime, idle bool
	// minRetention and jitter are the collection's settings. Jitter may bring a rule's deadline forward by that much.
	minRetention, jitter time.Duration
	// table is the table's key if the collection is a DynamoDB table. Records then get the keys that the DynamoDB
	// door would give them.
	table dynamo.TableKey
	// indexKeys is the key attributes of that table's indexes.
	indexKeys []dynamo.KeyAttribute
}

type fieldRule struct {
	client.Rule
	when *filter.Filter
}

func fetchRules(ctx context.Context, c *client.Collection) (rules, error) {
	p, info, err := c.Policy(ctx)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return rules{}, err
	}
	r, err := compileRules(p.Rules)
	r.minRetention, r.jitter = info.MinRetention, info.Jitter
	for _, a := range []client.KeyAttribute{info.HashKey, info.RangeKey} {
		if a.Name != "" {
			r.table = append(r.table, dynamo.KeyAttribute{Name: a.Name, Type: dynamo.Type(a.Type)})
		}
	}
	if err == nil && r.table != nil {
		r.indexKeys, err = fetchIndexKeys(ctx, c)
	}
	return r, err
}

func compileRules(all []client.Rule) (r rules, err error) {
	stored := &pb.Policy{}
	for _, rule := range all {
		s := &pb.Rule{
			Name: rule.Name, Basis: pb.Rule_BASIS_FIELD, Path: rule.Field, After: cmp.Or(rule.Lifetime, rule.Idle, rule.After).Milliseconds(),
			Format: pb.Rule_Format(pb.Rule_Format_value["FORMAT_"+strings.ToUpper(string(cmp.Or(rule.Format, client.Auto)))]),
		}
		field := fieldRule{Rule: rule}
		if when, ok := rule.When.(json.RawMessage); ok {
			if s.When, err = document.FromJSON(when); err == nil {
				field.when, err = filter.Parse(s.When)
			}
			if err != nil {
				return r, fmt.Errorf("the condition of the rule %q: %w", rule.Name, err)
			}
		}
		if rule.Unset != "" {
			s.Unset = strings.Split(rule.Unset, ",")
		}
		switch {
		case rule.Lifetime != 0:
			s.Basis, r.lifetime = pb.Rule_BASIS_CREATION, true
		case rule.Idle != 0:
			s.Basis, r.idle = pb.Rule_BASIS_LAST_WRITE, true
		case rule.Unset == "": // A rule that unsets fields gives no record a deadline, so a file need not have its field.
			r.fields = append(r.fields, field)
		}
		stored.Rules = append(stored.Rules, s)
	}
	r.policy, err = policy.Compile([]*pb.Policy{stored})
	return r, err
}

// unusedTimes returns a warning for each of --created-field and --updated-field that is given although no rule counts
// from that time.
func (r rules) unusedTimes(o *Options) (warnings []string) {
	const warning = "warning: no rule of %s counts from %s, and a TTL counts from the import; to expire by it: lapse policy set %[1]s %[3]s D"
	if o.CreatedField != "" && !r.lifetime {
		warnings = append(warnings, fmt.Sprintf(warning, o.Collection, "--created-field", "--lifetime"))
	}
	if o.UpdatedField != "" && !r.idle {
		warnings = append(warnings, fmt.Sprintf(warning, o.Collection, "--updated-field", "--idle"))
	}
	return warnings
}

// expireBy reports whether the rules would make a record expire at or before deadline. It reports false if the record
// lacks its time of creation or of last write.
func (r rules) expireBy(rec *record, deadline time.Time) bool {
	return !rec.CreatedAt.IsZero() && !rec.UpdatedAt.IsZero() && r.evaluate(rec).Deadline <= ttl.At(deadline)
}

// evaluate returns the deadlines that the rules alone would give a record and its fields.
func (r rules) evaluate(rec *record) policy.Evaluation {
	return r.policy.Evaluate(&pb.StoredRecord{
		Body: rec.Body, Document: rec.Document, OwnDeadline: int64(ttl.Never),
		CreatedAt: rec.CreatedAt.UnixMilli(), UpdatedAt: rec.UpdatedAt.UnixMilli(),
	})
}

func (r fieldRule) covers(doc bson.Raw) bool {
	if r.when == nil {
		return true
	}
	matched, err := r.when.Match(doc, new(filter.Work))
	return matched && err == nil
}

// convert returns a value in the form that the rule reads. It returns no value if the value is right as it is, or
// is not a time; the server then decides what happens.
func (r fieldRule) convert(v bson.RawValue, from Format, times *timeReader) (none bson.RawValue, _ error) {
	format := cmp.Or(r.Format, client.Auto)
	var t time.Time
	switch text, isText := v.StringValueOK(); {
	case from != CSV && r.KeepInvalid && format != client.Auto:
		// MongoDB and DynamoDB never expire a record whose field is text, so such text is not converted.
		return none, nil
	case from == CSV && v.Type == bson.TypeDateTime && format != client.Auto && format != client.Date:
		t = v.Time()
	case !isText:
		return none, nil
	default:
		if _, err := ttl.FromText(text); err == nil && (format == client.Auto || format == client.RFC3339) {
			return none, nil
		}
		var err error
		if t, err = times.parse(text); errors.Is(err, humantime.ErrNotTime) {
			n, _ := readNumber(strings.TrimSpace(text), '.')
			return n, nil
		}
		if _, unclear := errors.AsType[ambiguity](err); err != nil && (unclear || !r.KeepInvalid) {
			return none, err
		}
		if t.IsZero() {
			return none, nil
		}
	}
	switch format {
	case client.Seconds, client.DynamoDB:
		return secondsValue(t)
	case client.Millis:
		return document.Number(strconv.FormatInt(t.UnixMilli(), 10))
	case client.RFC3339:
		return textValue(t.UTC().Format(time.RFC3339Nano)), nil
	}
	return dateValue(t), nil
}
