package dynamodb

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/pb"
)

type updateTableRequest struct {
	TableName            tableName
	AttributeDefinitions shortList[attributeDefinition]
	settings
	GlobalSecondaryIndexUpdates shortList[indexUpdate]
	StreamSpecification         *streamSpecification
	SSESpecification            *encryption
	// ReplicaUpdates is not supported. It is declared only so that the error can name the missing feature, rather
	// than an unknown parameter.
	ReplicaUpdates jsontext.Value
}

type indexUpdate struct {
	Create *indexDefinition
	Update *struct {
		IndexName string
		throughput
	}
	Delete *struct{ IndexName string }
}

func (u indexUpdate) name() string {
	switch {
	case u.Create != nil:
		return u.Create.IndexName
	case u.Update != nil:
		return u.Update.IndexName
	}
	return u.Delete.IndexName
}

func (c *call) updateTable(in *updateTableRequest) ([]byte, error) {
	switch {
	case in.ReplicaUpdates != nil:
		return nil, dynamo.Invalid("ReplicaUpdates is not supported: Lapse has no global tables")
	case in.settings == settings{} && len(in.GlobalSecondaryIndexUpdates) == 0 && in.StreamSpecification == nil && in.SSESpecification == nil:
		return nil, dynamo.Invalid("At least one setting, index or stream to update is required")
	}
	if err := cmp.Or(
		cmp.Or(in.SSESpecification, &encryption{}).check(),
		within("the number of GlobalSecondaryIndexUpdates", len(in.GlobalSecondaryIndexUpdates), 0, 2*maxGlobalIndexes),
		in.checkIndexUpdates(),
	); err != nil {
		return nil, err
	}
	return c.redefine(in.TableName, func(r *query.Reader, t *table, define *pb.Define) (any, error) {
		t.forgetDroppedIndexes(r)
		if in.changesNoCapacity(t) {
			return nil, dynamo.Invalid("The provisioned throughput for the table will not change. The requested value equals the current value.")
		}
		if err := t.updateSettings(in.settings); err != nil {
			return nil, err
		}
		for _, a := range in.AttributeDefinitions {
			if known := t.typeOf(a.AttributeName); known == dynamo.Missing {
				t.AttributeDefinitions = append(t.AttributeDefinitions, a)
			} else if known != a.AttributeType {
				return nil, invalidParameter("the attribute %s has the type %s, which cannot change", a.AttributeName, known)
			}
		}
		for _, u := range in.GlobalSecondaryIndexUpdates {
			if err := t.updateIndex(u, define); err != nil {
				return nil, err
			}
		}
		t.forgetUnusedAttributes()
		err := t.check()
		if err == nil && in.StreamSpecification != nil {
			err = t.changeStream(r, *in.StreamSpecification, define)
		}
		return changedTable{t.describe(func(index string) string {
			if slices.ContainsFunc(define.CreateIndexes, func(x *pb.IndexDefinition) bool { return x.Name == index }) {
				return creating
			}
			return indexStatus(r, t.name, index)
		})}, err
	})
}

// checkIndexUpdates refuses a list of index updates that is invalid for any table.
func (in *updateTableRequest) checkIndexUpdates() error {
	seen, createdOrDeleted := map[string]bool{}, 0
	for _, u := range in.GlobalSecondaryIndexUpdates {
		switch {
		case countTrue(u.Create != nil, u.Update != nil, u.Delete != nil) != 1:
			return invalidParameter("each of GlobalSecondaryIndexUpdates is one Create, Update or Delete")
		case seen[u.name()]:
			return invalidParameter("Only one global secondary index update per index is allowed simultaneously. Index: %.255s", u.name())
		case u.Update == nil:
			createdOrDeleted++
		case u.Update.throughput == throughput{}:
			return invalidParameter("the Update of the index %.255s gives no throughput", u.name())
		}
		seen[u.name()] = true
	}
	if createdOrDeleted > 1 {
		return overLimit.with("Subscriber limit exceeded: Only 1 online index can be created or deleted simultaneously per table")
	}
	return nil
}

// changesNoCapacity reports whether the request gives provisioned capacity, and every value that it gives equals
// the present value for the table or the index.
func (in *updateTableRequest) changesNoCapacity(t *table) bool {
	for _, u := range in.GlobalSecondaryIndexUpdates {
		if i := t.globalIndex(u.name()); u.Update == nil || i < 0 || !u.Update.repeats(t.GlobalSecondaryIndexes[i].throughput) {
			return false
		}
	}
	if in.throughput == (throughput{}) {
		return len(in.GlobalSecondaryIndexUpdates) > 0
	}
	return in.repeats(t.throughput)
}

// switchedToOnDemand reports whether an on-demand table was provisioned before. The stored definition has no field
// for that, so the switch sets ProvisionedThroughput to zeros, whereas CreateTable sets it to nil for an on-demand
// table.
func (l *layout) switchedToOnDemand() bool {
	return l.BillingMode == onDemand && l.ProvisionedThroughput != nil
}

// updateSettings applies the settings that a request gives in next, and leaves the others as they are.
func (l *layout) updateSettings(next settings) error {
	if next.BillingMode == onDemand && l.BillingMode != onDemand {
		l.ProvisionedThroughput = &provisioned{}
		for i := range l.GlobalSecondaryIndexes {
			l.GlobalSecondaryIndexes[i].ProvisionedThroughput = nil
		}
	}
	l.BillingMode, l.TableClass = cmp.Or(next.BillingMode, l.BillingMode), cmp.Or(next.TableClass, l.TableClass)
	l.DeletionProtectionEnabled = cmp.Or(next.DeletionProtectionEnabled, l.DeletionProtectionEnabled)
	return l.update(next.throughput, l.BillingMode)
}

func (t *table) updateIndex(u indexUpdate, define *pb.Define) error {
	switch i := t.globalIndex(u.name()); {
	case u.Create != nil && len(t.GlobalSecondaryIndexes) == maxGlobalIndexes:
		return overLimit.with("a table has up to %d global indexes", maxGlobalIndexes)
	case u.Create != nil:
		t.GlobalSecondaryIndexes, define.CreateIndexes = append(t.GlobalSecondaryIndexes, *u.Create), append(define.CreateIndexes, t.storedDefinition(*u.Create))
		return u.Create.checkNew(t.BillingMode)
	case i < 0:
		return noSuchIndex(u.name())
	case u.Update != nil:
		return t.GlobalSecondaryIndexes[i].update(u.Update.throughput, t.BillingMode)
	default:
		t.GlobalSecondaryIndexes, define.DropIndexes = slices.Delete(t.GlobalSecondaryIndexes, i, i+1), append(define.DropIndexes, u.name())
		return nil
	}
}

func countTrue(all ...bool) int { return len(slices.DeleteFunc(all, func(b bool) bool { return !b })) }

// forgetDroppedIndexes removes from the definition the indexes that have been dropped through another door.
func (t *table) forgetDroppedIndexes(r *query.Reader) {
	dropped := func(x indexDefinition) bool { return storedIndex(r, t.name, x.IndexName) == nil }
	t.GlobalSecondaryIndexes = slices.DeleteFunc(t.GlobalSecondaryIndexes, dropped)
	t.LocalSecondaryIndexes = slices.DeleteFunc(t.LocalSecondaryIndexes, dropped)
	t.forgetUnusedAttributes()
}

func (l *layout) forgetUnusedAttributes() {
	l.AttributeDefinitions = slices.DeleteFunc(l.AttributeDefinitions, func(a attributeDefinition) bool { return !l.keyed(a.AttributeName) })
}
