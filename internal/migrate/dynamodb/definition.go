package dynamodb

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/dynamo"
)

// settings is a table's definition. The Spec of each part is the JSON of a settings that has only that part's fields.
type settings struct {
	Key        []keyAttribute        `json:",omitempty"`
	Indexes    []secondaryIndex      `json:",omitempty"`
	TTL        string                `json:",omitempty"`
	Stream     string                `json:",omitempty"`
	Throughput map[string]throughput `json:",omitempty"` // By the index's name, and "" for the table. It is nil for an on-demand table.
	Class      string                `json:",omitempty"`
	Tags       []tag                 `json:",omitempty"`
	Encrypted  bool                  `json:",omitempty"`
	Protected  bool                  `json:",omitempty"`
}

type keyAttribute struct {
	Name string
	Role string
	Type string
}

func (a keyAttribute) model() dynamo.KeyAttribute {
	return dynamo.KeyAttribute{Name: a.Name, Type: dynamo.Type(a.Type)}
}

type secondaryIndex struct {
	Name       string
	Local      bool
	Key        []keyAttribute
	Projection projection
}

// settingsOf merges the Specs of parts into one settings.
func settingsOf(parts []migrate.Part) (s settings, _ error) {
	var indexes []secondaryIndex
	for _, part := range parts {
		if err := json.Unmarshal([]byte(part.Spec), &s); err != nil {
			return s, fmt.Errorf("the definition of %s: %w", part.Name, err)
		}
		indexes, s.Indexes = append(indexes, s.Indexes...), nil
	}
	s.Indexes = indexes
	return s, nil
}

// ttlPart names the part that has the TTL attribute.
const ttlPart = "TTL"

func newPart(name string, s settings) migrate.Part {
	spec, _ := json.Marshal(s) // Every field can be encoded.
	return migrate.Part{Name: name, Spec: string(spec)}
}

func incidentalPart(name string, s settings) migrate.Part {
	part := newPart(name, s)
	part.Incidental = true
	return part
}

func unsupportedPart(name, reason string) migrate.Part {
	return migrate.Part{Name: name, Spec: "{}", Unsupported: reason, Incidental: true}
}

// describeTable returns the result of DescribeTable, or nil if the table does not exist or is being deleted.
func (s service) describeTable(ctx context.Context) (*tableDescription, error) {
	var out struct{ Table *tableDescription }
	err := s.tables.call(ctx, "DescribeTable", object{"TableName": s.table}, &out)
	if isNotFound(err) || err == nil && (out.Table == nil || out.Table.TableStatus == "DELETING") {
		return nil, nil
	} else if err != nil {
		return nil, s.explain(err)
	}
	return out.Table, nil
}

// describe returns the table's definition, or nil if it does not exist.
func (s service) describe(ctx context.Context) (*migrate.Definition, error) {
	t, err := s.describeTable(ctx)
	if t == nil {
		return nil, err
	}
	d := &migrate.Definition{Name: s.table, ID: fmt.Sprint(t.TableID, "@", t.CreationDateTime.time().UnixMilli()), Parts: keyParts(t)}
	attribute, err := s.ttlAttribute(ctx)
	if err != nil {
		return nil, s.explain(err)
	} else if attribute != "" {
		d.Parts = append(d.Parts, newPart(ttlPart, settings{TTL: attribute}))
	}
	if t.StreamSpecification.StreamEnabled {
		d.Parts = append(d.Parts, newPart("stream", settings{Stream: t.StreamSpecification.StreamViewType}))
	}
	others, err := s.tagAndRecoveryParts(ctx, t)
	d.Parts = slices.Concat(d.Parts, others, settingParts(t))
	if err != nil {
		return nil, s.explain(err)
	}
	return d, nil
}

// ttlAttribute returns the table's TTL attribute, or "" if TTL is off or is being turned off.
func (s service) ttlAttribute(ctx context.Context) (string, error) {
	var out struct {
		TimeToLiveDescription struct{ TimeToLiveStatus, AttributeName string }
	}
	err := s.tables.call(ctx, "DescribeTimeToLive", object{"TableName": s.table}, &out)
	if status := out.TimeToLiveDescription.TimeToLiveStatus; err != nil || status != "ENABLED" && status != "ENABLING" {
		return "", err
	}
	return out.TimeToLiveDescription.AttributeName, nil
}

// keyParts returns the part for the table and its key, and then a part for each index, in order of name.
func keyParts(t *tableDescription) []migrate.Part {
	keyOf := func(schema []keySchemaElement) (key []keyAttribute) {
		for _, element := range schema {
			a := keyAttribute{Name: element.AttributeName, Role: element.KeyType}
			for _, defined := range t.AttributeDefinitions {
				if defined.AttributeName == a.Name {
					a.Type = defined.AttributeType
				}
			}
			key = append(key, a)
		}
		return key
	}
	parts := []migrate.Part{newPart("table", settings{Key: keyOf(t.KeySchema)})}
	add := func(x secondaryIndex) {
		slices.Sort(x.Projection.NonKeyAttributes)
		parts = append(parts, newPart("index "+x.Name, settings{Indexes: []secondaryIndex{x}}))
	}
	for _, x := range t.LocalSecondaryIndexes {
		add(secondaryIndex{x.IndexName, true, keyOf(x.KeySchema), x.Projection})
	}
	for _, x := range t.GlobalSecondaryIndexes {
		if x.IndexStatus != "DELETING" {
			add(secondaryIndex{x.IndexName, false, keyOf(x.KeySchema), x.Projection})
		}
	}
	slices.SortFunc(parts[1:], func(a, b migrate.Part) int { return strings.Compare(a.Name, b.Name) })
	return parts
}

// settingParts returns the settings in a table's description that have no effect on its items. Deletion protection is
// last, so that trying the parts on the temporary node never has to drop a protected table.
func settingParts(t *tableDescription) (parts []migrate.Part) {
	if t.BillingModeSummary.BillingMode != "PAY_PER_REQUEST" && t.ProvisionedThroughput != (throughput{}) {
		all := map[string]throughput{"": t.ProvisionedThroughput}
		for _, x := range t.GlobalSecondaryIndexes {
			all[x.IndexName] = x.ProvisionedThroughput
		}
		parts = append(parts, incidentalPart("provisioned throughput", settings{Throughput: all}))
	}
	if t.TableClassSummary.TableClass != "" {
		parts = append(parts, incidentalPart("table class", settings{Class: t.TableClassSummary.TableClass}))
	}
	if t.SSEDescription != nil && t.SSEDescription.Status != "DISABLED" {
		parts = append(parts, incidentalPart("encryption by KMS", settings{Encrypted: true}))
	}
	if len(t.Replicas) > 0 {
		parts = append(parts, unsupportedPart("replicas", "Lapse has no global tables"))
	}
	if t.DeletionProtectionEnabled {
		parts = append(parts, incidentalPart("deletion protection", settings{Protected: true}))
	}
	return parts
}

// tagAndRecoveryParts returns the parts for the table's tags and its point-in-time recovery, which DescribeTable does
// not report. If the credentials do not allow the request for one, that part is marked as unsupported. If an emulator
// lacks the request, the part is left out.
func (s service) tagAndRecoveryParts(ctx context.Context, t *tableDescription) (parts []migrate.Part, _ error) {
	add := func(name, operation string, part *migrate.Part, err error) error {
		switch {
		case hasCode(err, "AccessDeniedException"):
			parts = append(parts, unsupportedPart(name, "it cannot be read without the permission dynamodb:"+operation))
		case hasCode(err, "UnknownOperationException"):
		case err != nil:
			return err
		case part != nil:
			parts = append(parts, *part)
		}
		return nil
	}
	tags, err := s.tagsPart(ctx, t.TableArn)
	if err := add("tags", "ListTagsOfResource", tags, err); err != nil {
		return nil, err
	}
	recovery, err := s.recoveryPart(ctx)
	err = add(recoveryName, "DescribeContinuousBackups", recovery, err)
	return parts, err
}

func (s service) tagsPart(ctx context.Context, arn string) (*migrate.Part, error) {
	var tags []tag
	for in := (object{"ResourceArn": arn}); arn != ""; {
		var out struct {
			Tags      []tag
			NextToken string
		}
		if err := s.tables.call(ctx, "ListTagsOfResource", in, &out); err != nil {
			return nil, err
		}
		if tags, in["NextToken"] = append(tags, out.Tags...), out.NextToken; out.NextToken == "" {
			break
		}
	}
	// AWS sets the tags that start with aws: itself, and no client can set them.
	if tags = slices.DeleteFunc(tags, func(t tag) bool { return strings.HasPrefix(t.Key, "aws:") }); len(tags) == 0 {
		return nil, nil
	}
	return new(incidentalPart("tags", settings{Tags: tags})), nil
}

const recoveryName = "point-in-time recovery"

func (s service) recoveryPart(ctx context.Context) (*migrate.Part, error) {
	var out struct {
		ContinuousBackupsDescription struct {
			PointInTimeRecoveryDescription struct{ PointInTimeRecoveryStatus string }
		}
	}
	err := s.tables.call(ctx, "DescribeContinuousBackups", object{"TableName": s.table}, &out)
	if err != nil || out.ContinuousBackupsDescription.PointInTimeRecoveryDescription.PointInTimeRecoveryStatus != "ENABLED" {
		return nil, err
	}
	return new(unsupportedPart(recoveryName, "Lapse does not have it; schedule lapse backup instead")), nil
}
