package mongodb

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/document"
)

// target is a database behind Lapse's MongoDB door.
type target struct{ database }

func (t target) ClusterID(ctx context.Context) (string, error) {
	status, err := t.RunCommand(ctx, bson.D{{Key: "serverStatus", Value: 1}}).Raw()
	id, _ := status.Lookup("lapseClusterId").StringValueOK()
	return id, t.explain(err)
}

func (t target) LapseName(name string) string { return t.Name() + "." + name }

func (t target) Describe(ctx context.Context, name string) (*migrate.Definition, error) {
	found, err := t.definitions(ctx, bson.D{{Key: "name", Value: name}})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

func (t target) Create(ctx context.Context, d migrate.Definition) error {
	create := bson.D{{Key: "create", Value: d.Name}}
	var indexes bson.A
	for _, part := range d.Parts {
		spec, err := specOf(part)
		if err != nil {
			return err
		}
		if strings.HasPrefix(part.Name, indexPrefix) {
			indexes = append(indexes, spec)
			continue
		}
		for name, v := range document.Fields(spec) {
			create = append(create, bson.E{Key: string(name), Value: v})
		}
	}
	err := t.RunCommand(ctx, create).Err()
	if hasCode(err, codeNamespaceExists) {
		err = nil // The collection exists already. The caller checks that its options are right.
	}
	if err == nil && indexes != nil {
		err = t.RunCommand(ctx, bson.D{{Key: "createIndexes", Value: d.Name}, {Key: "indexes", Value: indexes}}).Err()
	}
	return t.explainDefinition(err)
}

func (target) CanAdd(part migrate.Part) bool { return strings.HasPrefix(part.Name, indexPrefix) }

func (t target) Drop(ctx context.Context, name string) error {
	if err := t.RunCommand(ctx, bson.D{{Key: "drop", Value: name}}).Err(); !hasCode(err, codeNamespaceNotFound) {
		return t.explain(err)
	}
	return nil
}

func (t target) Collection(d migrate.Definition) (migrate.Writer, error) {
	return writer{t.reader(d.Name)}, nil
}

type writer struct{ reader }

// storable returns the keys whose _id Lapse can store. The door might refuse even a query for one of the others.
func storable(keys []migrate.Key) []migrate.Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key migrate.Key) bool { return strings.HasPrefix(key.ID, unstorable) })
}

func (w writer) Get(ctx context.Context, keys []migrate.Key) ([]migrate.Record, error) {
	if keys = storable(keys); len(keys) == 0 {
		return nil, nil
	}
	return w.reader.Get(ctx, keys)
}

// Put bypasses the validator, since the source may hold documents that are older than its validator.
func (w writer) Put(ctx context.Context, records []migrate.Record) (map[string]migrate.Refusal, error) {
	if len(records) == 0 {
		return nil, nil
	}
	if err := w.deleteRetyped(ctx, records); err != nil {
		return nil, err
	}
	writes := make([]mongo.WriteModel, len(records))
	for i, r := range records {
		writes[i] = mongo.NewReplaceOneModel().SetFilter(bson.Raw(r.Key.Raw)).SetReplacement(r.Body).SetUpsert(true)
	}
	_, err := w.collection.BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false).SetBypassDocumentValidation(true))
	failed, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok || failed.WriteConcernError != nil || isTransient(err) || hasCode(err, fatalCodes...) {
		return nil, w.database.explain(err)
	}
	refusals := map[string]migrate.Refusal{}
	for _, e := range failed.WriteErrors {
		refusals[records[e.Index].Key.ID] = migrate.Refusal{Reason: e.Message, Duplicate: e.Code == codeDuplicateKey}
	}
	return refusals, nil
}

// deleteRetyped deletes the stored documents whose _id equals that of a record and has another type, as 1 and 1.0
// do. A replacement would keep the stored _id.
func (w writer) deleteRetyped(ctx context.Context, records []migrate.Record) error {
	var keys, retyped []migrate.Key
	wanted := map[string][]byte{}
	for _, r := range records {
		if id := bson.Raw(r.Key.Raw).Lookup("_id"); id.IsNumber() || id.Type == bson.TypeEmbeddedDocument {
			keys, wanted[r.Key.ID] = append(keys, r.Key), r.Key.Raw
		}
	}
	for len(keys) > 0 {
		n := len(keys)
		for checkKeyBytes(keys[:n]) != nil {
			n /= 2
		}
		err := w.find(ctx, byIDs(idsOf(keys[:n])), options.Find().SetProjection(bson.D{{Key: "_id", Value: 1}}), func(page []migrate.Record) error {
			for _, stored := range page {
				if !bytes.Equal(stored.Key.Raw, wanted[stored.Key.ID]) {
					retyped = append(retyped, stored.Key)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		keys = keys[n:]
	}
	return w.Delete(ctx, retyped)
}

func (w writer) Delete(ctx context.Context, keys []migrate.Key) error {
	var writes []mongo.WriteModel
	for _, key := range storable(keys) {
		writes = append(writes, mongo.NewDeleteOneModel().SetFilter(bson.Raw(key.Raw)))
	}
	if writes == nil {
		return nil
	}
	_, err := w.collection.BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false))
	return w.database.explain(err)
}
