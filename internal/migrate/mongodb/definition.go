package mongodb

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/document"
)

// A part's Spec is canonical Extended JSON: an index as createIndexes takes it, or some of the options of create.
const indexPrefix, optionPrefix = "index ", "option "

// optionGroups maps an option of a collection to the main option that it depends on. They form one Part, and so are
// accepted or left out together.
var optionGroups = map[string]string{"validationLevel": "validator", "validationAction": "validator", "size": "capped", "max": "capped"}

func isCapped(parts []migrate.Part) bool {
	return slices.ContainsFunc(parts, func(p migrate.Part) bool { return p.Name == optionPrefix+"capped" })
}

func newPart(name string, spec bson.D) (migrate.Part, error) {
	text, err := bson.MarshalExtJSON(spec, true, false)
	return migrate.Part{Name: name, Spec: string(text)}, err
}

func specOf(p migrate.Part) (spec bson.Raw, _ error) {
	if err := bson.UnmarshalExtJSON([]byte(p.Spec), true, &spec); err != nil {
		return nil, fmt.Errorf("the definition of %s: %w", p.Name, err)
	}
	return spec, nil
}

// listedCollection is an entry of listCollections.
type listedCollection struct {
	Name, Type string
	Options    bson.Raw
	Info       struct{ UUID bson.Binary }
}

// definitions describes the collections that match a filter of listCollections.
func (d database) definitions(ctx context.Context, filter bson.D) (all []migrate.Definition, _ error) {
	var listed []listedCollection
	cursor, err := d.ListCollections(ctx, filter)
	if err == nil {
		err = cursor.All(ctx, &listed)
	}
	if err != nil {
		return nil, d.explain(err)
	}
	slices.SortFunc(listed, func(a, b listedCollection) int { return strings.Compare(a.Name, b.Name) })
	for _, c := range listed {
		// These are the server's internal collections. The views and time series that they hold are listed under
		// their own names.
		if c.Name == "system.views" || c.Name == "system.profile" || strings.HasPrefix(c.Name, "system.buckets.") {
			continue
		}
		parts, err := d.parts(ctx, c)
		if err != nil {
			return nil, d.explain(err)
		}
		all = append(all, migrate.Definition{Name: c.Name, ID: hex.EncodeToString(c.Info.UUID.Data), Parts: parts})
	}
	return all, nil
}

func (d database) parts(ctx context.Context, c listedCollection) ([]migrate.Part, error) {
	parts := []migrate.Part{{Name: "collection", Spec: "{}"}}
	switch {
	case c.Type == "view":
		parts[0].Unsupported = "it is a view, which Lapse does not have"
	case c.Type == "timeseries":
		parts[0].Unsupported = "it is a time-series collection, which Lapse does not have"
	case c.Type != "collection" && c.Type != "":
		parts[0].Unsupported = fmt.Sprintf("it is of the type %q, which Lapse does not have", c.Type)
	case strings.HasPrefix(c.Name, "system."):
		parts[0].Unsupported = "it is a system collection, which has no meaning in Lapse"
	}
	if parts[0].Unsupported != "" {
		return parts, nil
	}
	specs := map[string]bson.D{}
	for field, v := range document.Fields(c.Options) {
		group, ok := optionGroups[string(field)]
		if !ok {
			group = string(field)
		}
		specs[optionPrefix+group] = append(specs[optionPrefix+group], bson.E{Key: string(field), Value: v})
	}
	var indexes []bson.Raw
	cursor, err := d.Collection(c.Name).Indexes().List(ctx)
	if err == nil {
		err = cursor.All(ctx, &indexes)
	}
	if err != nil {
		return nil, err
	}
	if len(indexes) == 0 {
		return nil, fmt.Errorf("the collection %s is %w: it was dropped or renamed while it was being listed", c.Name, migrate.ErrUnavailable)
	}
	for _, x := range indexes {
		name, _ := x.Lookup("name").StringValueOK()
		if name == "_id_" || x.Lookup("clustered").Type != 0 {
			continue // This index is created with the collection.
		}
		for field, v := range document.Fields(x) {
			// These fields say how the server built or stores the index, and can differ between the members of a
			// replica set.
			if !slices.Contains([]string{"v", "ns", "background"}, string(field)) {
				specs[indexPrefix+name] = append(specs[indexPrefix+name], bson.E{Key: string(field), Value: v})
			}
		}
	}
	for name, spec := range specs {
		slices.SortFunc(spec, func(a, b bson.E) int { return strings.Compare(a.Key, b.Key) })
		part, err := newPart(name, spec)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	slices.SortFunc(parts[1:], func(a, b migrate.Part) int { return strings.Compare(a.Name, b.Name) })
	return parts, nil
}
