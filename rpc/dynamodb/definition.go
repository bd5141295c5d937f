package dynamodb

import (
	"cmp"
	"slices"

	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// DynamoDB's bounds on a table.
const (
	maxGlobalIndexes, maxLocalIndexes = 20, 5
	maxProjected, maxProjectedByIndex = 100, 20
	// maxKeyParts is the most hash attributes that the key of a global index may have, and also the most range
	// attributes.
	maxKeyParts = 4
)

// definition is all that the door stores about a table. Its JSON is in the collection's schema, and so is part of
// the stored format. TTL is not here: it is a rule of the collection's policy.
type definition struct {
	layout
	ID, Region string
	CreatedAt  ttl.Time
	// Streams is oldest first, and only the last can be open.
	Streams []stream
	Tags    []tag
}

// layout is the part of a table's definition that a CreateTable request gives and DescribeTable reports.
type layout struct {
	KeySchema              shortList[keyElement]
	AttributeDefinitions   shortList[attributeDefinition]
	GlobalSecondaryIndexes shortList[indexDefinition]
	LocalSecondaryIndexes  shortList[indexDefinition]
	settings
}

// settings is the part of a table's definition that UpdateTable can replace. Only DeletionProtectionEnabled has
// any effect; the rest is only stored and reported.
type settings struct {
	throughput
	BillingMode, TableClass   string
	DeletionProtectionEnabled *bool
}

type keyElement struct{ AttributeName, KeyType string }

type attributeDefinition struct {
	AttributeName string
	AttributeType dynamo.Type
}

type indexDefinition struct {
	IndexName  string
	KeySchema  shortList[keyElement]
	Projection indexProjection
	throughput
}

type indexProjection struct {
	ProjectionType   string
	NonKeyAttributes []string
}

func invalidParameter(format string, args ...any) error {
	return dynamo.Invalid("One or more parameter values were invalid: "+format, args...)
}

func (l *layout) indexes() []indexDefinition {
	return slices.Concat(l.GlobalSecondaryIndexes, l.LocalSecondaryIndexes)
}

// globalIndex returns the position of a global index, or -1.
func (l *layout) globalIndex(name string) int {
	return slices.IndexFunc(l.GlobalSecondaryIndexes, func(x indexDefinition) bool { return x.IndexName == name })
}

// typeOf returns an attribute's type from AttributeDefinitions, or dynamo.Missing if it is not there.
func (l *layout) typeOf(attribute string) dynamo.Type {
	for _, a := range l.AttributeDefinitions {
		if a.AttributeName == attribute {
			return a.AttributeType
		}
	}
	return dynamo.Missing
}

func (l *layout) attributesOf(schema []keyElement) (key []dynamo.KeyAttribute) {
	for _, e := range schema {
		key = append(key, dynamo.KeyAttribute{Name: e.AttributeName, Type: l.typeOf(e.AttributeName)})
	}
	return key
}

// keyed reports whether an attribute is in the key of the table or of an index.
func (l *layout) keyed(attribute string) bool {
	has := func(e keyElement) bool { return e.AttributeName == attribute }
	return slices.ContainsFunc(l.KeySchema, has) ||
		slices.ContainsFunc(l.indexes(), func(x indexDefinition) bool { return slices.ContainsFunc(x.KeySchema, has) })
}

func (l *layout) storedDefinition(x indexDefinition) *pb.IndexDefinition {
	stored := &pb.IndexDefinition{Name: x.IndexName, Sparse: true}
	for _, a := range l.attributesOf(x.KeySchema) {
		stored.Fields, stored.Types = append(stored.Fields, a.Name), append(stored.Types, string(a.Type))
	}
	return stored
}

// hashes counts the HASH elements with which a key schema starts.
func hashes(schema []keyElement) int {
	if first := slices.IndexFunc(schema, func(e keyElement) bool { return e.KeyType != "HASH" }); first >= 0 {
		return first
	}
	return len(schema)
}

// check refuses a table that DynamoDB would refuse.
func (l *layout) check() error {
	if err := cmp.Or(
		within("the number of GlobalSecondaryIndexes", len(l.GlobalSecondaryIndexes), 0, maxGlobalIndexes),
		within("the number of LocalSecondaryIndexes", len(l.LocalSecondaryIndexes), 0, maxLocalIndexes),
		// The table's key has up to two attributes, each local index adds one, and each global index adds up to
		// maxKeyParts hash attributes and as many range attributes.
		within("the number of AttributeDefinitions", len(l.AttributeDefinitions), 1, 2+maxLocalIndexes+2*maxKeyParts*maxGlobalIndexes),
		oneOf("BillingMode", l.BillingMode, "PROVISIONED", onDemand),
		oneOf("TableClass", l.TableClass, "STANDARD", "STANDARD_INFREQUENT_ACCESS"),
	); err != nil {
		return err
	}
	if err := cmp.Or(l.checkKey("the table", l.KeySchema, 1), l.checkProvisioned("the table", l.BillingMode), l.checkIndexes()); err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, a := range l.AttributeDefinitions {
		if err := cmp.Or(checkAttributeName(a.AttributeName), needOneOf("AttributeType", a.AttributeType, dynamo.Binary, dynamo.Number, dynamo.String)); err != nil {
			return err
		}
		if seen[a.AttributeName] || !l.keyed(a.AttributeName) {
			return invalidParameter("AttributeDefinitions must have each attribute of a key once, and no other, but has %s", a.AttributeName)
		}
		seen[a.AttributeName] = true
	}
	return nil
}

func (l *layout) checkIndexes() error {
	names, projected := map[string]bool{}, 0
	for i, x := range l.indexes() {
		parts, local := maxKeyParts, i >= len(l.GlobalSecondaryIndexes)
		if local {
			parts = 1
		}
		if err := cmp.Or(checkName("IndexName", x.IndexName), l.checkKey(x.IndexName, x.KeySchema, parts), x.Projection.check()); err != nil {
			return err
		}
		switch {
		case names[x.IndexName]:
			return invalidParameter("Duplicate index name: %s", x.IndexName)
		case !local:
			if err := x.checkProvisioned(x.IndexName, l.BillingMode); err != nil {
				return err
			}
		case len(l.KeySchema) != 2 || len(x.KeySchema) != 2 || x.KeySchema[0] != l.KeySchema[0] || x.throughput != throughput{}:
			return invalidParameter("the local index %s needs the table's hash key, a range key as the table does, and no throughput", x.IndexName)
		}
		names[x.IndexName], projected = true, projected+len(x.Projection.NonKeyAttributes)
	}
	return within("the number of NonKeyAttributes of all indexes", projected, 0, maxProjected)
}

func (l *layout) checkKey(owner string, schema []keyElement, parts int) error {
	hashed := hashes(schema)
	if hashed < 1 || hashed > parts || len(schema)-hashed > parts ||
		slices.ContainsFunc(schema[hashed:], func(e keyElement) bool { return e.KeyType != "RANGE" }) {
		return invalidParameter("the KeySchema of %.255s needs 1 to %d elements of KeyType HASH, and then up to as many of RANGE", owner, parts)
	}
	for i, e := range schema {
		if l.typeOf(e.AttributeName) == dynamo.Missing {
			return invalidParameter("Some index key attributes are not defined in AttributeDefinitions: %.255s", e.AttributeName)
		}
		if slices.ContainsFunc(schema[:i], func(other keyElement) bool { return other.AttributeName == e.AttributeName }) {
			return invalidParameter("the KeySchema of %.255s has %.255s twice", owner, e.AttributeName)
		}
	}
	return nil
}

// checkNew refuses a table that CreateTable may not make. It is stricter than check, because UpdateTable also
// runs check on tables that earlier releases created.
func (l *layout) checkNew() error {
	if l.GlobalSecondaryIndexes != nil && len(l.GlobalSecondaryIndexes) == 0 || l.LocalSecondaryIndexes != nil && len(l.LocalSecondaryIndexes) == 0 {
		return invalidParameter("a list of GlobalSecondaryIndexes or LocalSecondaryIndexes is empty; leave it out")
	}
	err := cmp.Or(l.check(), l.checkRequested(l.BillingMode))
	for _, x := range l.indexes() {
		err = cmp.Or(err, x.checkNew(l.BillingMode))
	}
	return err
}

// checkNew makes the checks that apply only to an index that is being created. An index that is already stored
// need not pass them.
func (x indexDefinition) checkNew(billingMode string) error {
	names := x.Projection.NonKeyAttributes
	if err := within("the number of an index's NonKeyAttributes", len(names), 0, maxProjectedByIndex); err != nil {
		return err
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return invalidParameter("Duplicate element in NonKeyAttributes: %.255s", name)
		}
	}
	return x.checkRequested(billingMode)
}

func (p indexProjection) check() error {
	if (p.ProjectionType == "INCLUDE") != (len(p.NonKeyAttributes) > 0) {
		return invalidParameter("NonKeyAttributes is for the ProjectionType INCLUDE, which needs it")
	}
	for _, name := range p.NonKeyAttributes {
		if err := checkAttributeName(name); err != nil {
			return err
		}
	}
	return needOneOf("ProjectionType", p.ProjectionType, "ALL", "KEYS_ONLY", "INCLUDE")
}
