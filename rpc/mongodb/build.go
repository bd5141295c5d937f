package mongodb

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// buildPoll is the longest pause between two checks of an index's build.
const buildPoll = 200 * time.Millisecond

// createIndexes creates indexes, and waits until they are built. It sets the expiry rules of TTL indexes only after
// that, so that a command that fails has expired nothing. If the command is interrupted, repeating it finishes the
// work.
func createIndexes(c *call) (*value.Doc, error) {
	c.ignore("commitQuorum")
	specs, ignoresUnknown := c.objects("indexes"), c.flag("ignoreUnknownIndexOptions")
	name, err := c.collection()
	if err != nil {
		return nil, err
	}
	if len(specs) == 0 {
		return nil, code.BadValue.Errorf("Must specify at least one index to create")
	}
	wanted := make([]indexSpec, len(specs))
	for i, spec := range specs {
		if wanted[i], err = parseIndex(name, spec, ignoresUnknown); err != nil {
			return nil, err
		}
	}
	var before, added []indexSpec
	var existed bool
	err = c.alter(name, func(t *table, d *pb.Define) (err error) {
		before, existed = t.indexes(), t.settings != nil
		added, err = t.addIndexes(wanted, d)
		return err
	})
	if errcode.Is(err, errcode.ConditionFailed) {
		err = c.explainBuild(name, added, err.Error())
	}
	if err == nil {
		err = c.finishBuild(name, wanted, added)
	}
	return value.With("numIndexesBefore", value.Int(int64(len(before)))).Add("numIndexesAfter", value.Int(int64(len(before)+len(added)))).
		Add("createdCollectionAutomatically", value.Bool(!existed)), err
}

// knownIndexOptions are options that MongoDB's indexes have and that parseIndex does not support. They are refused
// even with ignoreUnknownIndexOptions.
var knownIndexOptions = []string{
	"weights", "default_language", "language_override", "textIndexVersion", "2dsphereIndexVersion", "bits", "min", "max", "bucketSize",
	"wildcardProjection", "clustered", "prepareUnique",
}

func parseIndex(collection string, spec bson.Raw, ignoresUnknown bool) (x indexSpec, err error) {
	a := newArguments("an index", spec)
	a.require("key")
	x = indexSpec{name: a.text("name"), key: a.object("key"), unique: a.flag("unique"), sparse: a.flag("sparse"), when: a.object("partialFilterExpression")}
	lifetime := a.take("expireAfterSeconds")
	x.collation = a.collation()
	a.refuse("hidden")
	a.ignore("background", "v", "ns", "storageEngine")
	if ignoresUnknown {
		a.left = slices.DeleteFunc(a.left, func(option argument) bool { return !slices.Contains(knownIndexOptions, string(option.name)) })
	}
	if a.err != nil {
		return x, a.err
	}
	defaultName, err := nameOfKey(x.key)
	if x.name, x.lifetime = cmp.Or(x.name, defaultName), lifetimeOf(lifetime); value.Count(x.when) == 0 {
		x.when = nil
	}
	hashed := x.hashedFields()
	switch isID := slices.Equal(x.fields(), idIndex.fields()) && hashed == 0; {
	case err != nil:
		return x, err
	case a.done() != nil:
		return x, code.InvalidIndexSpecificationOption.Errorf("%v", a.err)
	case hashed > 1:
		return x, code.Code(31303).Errorf("an index can have only one hashed field")
	case hashed > 0 && x.unique:
		return x, code.Code(16764).Errorf("a hashed index cannot be unique; use an ordinary one")
	case lifetime.Type != 0 && hashed > 0 && x.fields()[0] == "_id":
		return x, code.InvalidIndexSpecificationOption.Errorf("an index of _id cannot have expireAfterSeconds")
	case isID && (lifetime.Type != 0 || x.unique || x.sparse || x.when != nil || x.collation != nil):
		return x, code.InvalidIndexSpecificationOption.Errorf("the index of _id takes no options")
	case isID && value.SameDocument(x.key, idIndex.key):
		return idIndex, nil
	case isID:
		return x, code.BadValue.Errorf("the key of the index of _id is {_id: 1}")
	case x.name == "*" || x.name == index.Natural:
		return x, code.BadValue.Errorf("%s cannot name an index", x.name)
	case lifetime.Type != 0 && x.lifetime == nil:
		return x, code.CannotCreateIndex.Errorf("expireAfterSeconds is a number from 0 to %d", math.MaxInt32)
	case lifetime.Type != 0 && len(x.fields()) > 1:
		return x, code.CannotCreateIndex.Errorf("TTL indexes are single-field indexes, compound indexes do not support TTL")
	case lifetime.Type != 0 && x.collation != nil && collation.HasText(value.Object(x.when)):
		return x, code.Unsupported("a collation on a TTL index whose partialFilterExpression compares strings")
	case x.sparse && x.when != nil:
		return x, code.CannotCreateIndex.Errorf("an index cannot be both sparse and partial")
	}
	err = kinds.Validate(&pb.Command{Kind: &pb.Command_CreateIndex{CreateIndex: &pb.CreateIndex{Collection: collection, Index: x.definition()}}})
	if err == nil && x.lifetime != nil {
		err = validate.Rule(collection, x.rule())
	}
	if err != nil {
		err = code.CannotCreateIndex.Errorf("%v", err)
	}
	return x, err
}

// nameOfKey returns the name that drivers give an index with this key. It refuses the kinds of index that the door
// does not support.
func nameOfKey(key bson.Raw) (string, error) {
	var parts []string
	for name, v := range document.Fields(key) {
		switch kind, isText := v.StringValueOK(); {
		case kind == hashedKind:
			parts = append(parts, string(name), kind)
			continue
		case isText:
			return "", code.CannotCreateIndex.Errorf("Lapse does not support %.40s indexes", kind)
		case strings.Contains(string(name), "$**"):
			return "", code.CannotCreateIndex.Errorf("Lapse does not support wildcard indexes")
		case !v.IsNumber() || !value.Truthy(v) || document.IsNaN(v):
			return "", code.CannotCreateIndex.Errorf("the direction of %.80q is 1 or -1", name)
		}
		parts = append(parts, string(name), strconv.Itoa(document.Compare(v, value.Int(0))))
	}
	return strings.Join(parts, "_"), nil
}

// addIndexes adds to d those of the wanted indexes that the table lacks, and returns them. If a rule already has the
// name of such an index, it must be that index's TTL rule, with the same lifetime.
func (t *table) addIndexes(wanted []indexSpec, d *pb.Define) (added []indexSpec, _ error) {
	for _, x := range wanted {
		present, err := x.isAmong(append(t.indexes(), added...))
		if rule := t.rule(x.name); err == nil && !present && rule != nil && (!x.isOwnRule(rule) || x.lifetime == nil || *x.lifetime != rule.After) {
			err = t.conflictingRule(x.name)
		}
		if err != nil {
			return nil, err
		}
		if !present {
			added, d.CreateIndexes = append(added, x), append(d.CreateIndexes, x.definition())
			t.deleteExtras(x.name)
			extras := indexExtras{Name: x.name, Key: x.key}
			if t.rule(x.name) == nil {
				extras.Pending = x.lifetime
			}
			t.Indexes = append(t.Indexes, extras)
		}
	}
	return added, nil
}

// isAmong reports whether others contains an index that is identical to x. It returns an error if others contains
// an index that differs from x only in its name or its TTL, or a different index with the same name.
func (x indexSpec) isAmong(others []indexSpec) (bool, error) {
	var conflict error
	for _, other := range others {
		sameDefinition := value.SameDocument(x.key, other.key) && value.SameDocument(x.when, other.when) && x.unique == other.unique && x.sparse == other.sparse &&
			x.collation.Equal(other.collation)
		sameTTL := x.lifetime == other.lifetime || x.lifetime != nil && other.lifetime != nil && *x.lifetime == *other.lifetime
		switch sameName := x.name == other.name; {
		case sameDefinition && sameName && sameTTL:
			return true, nil
		case sameDefinition:
			conflict = code.IndexOptionsConflict.Errorf("An equivalent index already exists with a different name or options: %s", value.Abbreviate(other.describe()))
		case sameName:
			return false, code.IndexKeySpecsConflict.Errorf("An existing index has the same name as the requested index: %s", value.Abbreviate(other.describe()))
		}
	}
	return false, conflict
}

// finishBuild waits until the indexes are built, and then sets the expiry rules of those that are TTL indexes. If a
// build fails, it drops the indexes that the command added.
func (c *call) finishBuild(name string, wanted, added []indexSpec) error {
	for pause := time.Millisecond; ; pause = min(2*pause, buildPoll) {
		var building bool
		var problem string
		err := c.alter(name, func(t *table, d *pb.Define) (err error) {
			switch building, problem, err = t.buildProgress(wanted); {
			case problem != "":
				for _, x := range added {
					d.DropIndexes = append(d.DropIndexes, x.name)
					t.deleteExtras(x.name)
				}
			case !building && err == nil:
				for _, x := range t.indexes() {
					if x.pending && slices.ContainsFunc(wanted, func(w indexSpec) bool { return w.name == x.name }) {
						t.setRule(x, d)
					}
				}
			}
			return err
		})
		switch {
		case err == nil && problem != "":
			return c.explainBuild(name, wanted, problem)
		case err != nil || !building:
			return err
		case !wait.For(c.ctx, pause):
			return c.ctx.Err()
		}
	}
}

// buildProgress reports whether any of the indexes is still being built and, if one has failed, why.
func (t *table) buildProgress(wanted []indexSpec) (building bool, problem string, _ error) {
	stored := t.settings.GetIndexes()
	for _, x := range wanted {
		switch i := slices.IndexFunc(stored, func(s *pb.Index) bool { return s.Definition.Name == x.name }); {
		case i >= 0:
			building, problem = building || stored[i].State == pb.Index_STATE_BUILDING, cmp.Or(problem, stored[i].Problem)
		case x.name != idIndex.name || t.settings == nil:
			return false, "", code.IndexBuildAborted.Errorf("the index %.80q has been dropped during its build", x.name)
		}
	}
	return building, problem, nil
}

// explainBuild returns the error for a build that has failed. If it finds two documents with the same unique
// value, the error names that value.
func (c *call) explainBuild(collection string, indexes []indexSpec, problem string) error {
	for _, x := range indexes {
		if !x.unique {
			continue
		}
		err := c.findDuplicate(collection, x)
		if err == nil {
			continue
		}
		switch e := code.Translate(err); e.Code {
		case code.DuplicateKey:
			return e
		// The search has run out of memory. The cause is taken to be a duplicate, whose value cannot be named.
		case code.QueryExceededMemoryLimitNoDiskUseAllowed:
			return code.DuplicateKey.Errorf("E11000 duplicate key error collection: %s index: %s: %s", collection, x.name, problem)
		}
	}
	return code.CannotCreateIndex.Errorf("%s", problem)
}

// findDuplicate scans a collection, and returns a DuplicateKey error for the first entry of the index x that occurs
// twice. It keeps only a hash of each entry.
func (c *call) findDuplicate(collection string, x indexSpec) error {
	const bytesPerHash = 32 // The memory that is reserved for one entry of seen.
	compiled, err := index.Compile(x.definition())
	if err != nil {
		return err
	}
	s, err := c.newSource(c.parser(), collection, nil)
	if err != nil {
		return err
	}
	defer s.memory.Close()
	seen, seed := map[uint64]struct{}{}, maphash.MakeSeed()
	return mql.Stream(s.next).Each(c.ctx, func(row *mql.Row) error {
		entries, err := compiled.Entries(row.Key, &pb.StoredRecord{Document: true, Body: row.Doc})
		for _, entry := range entries.Values {
			hash := maphash.Bytes(seed, entry)
			if _, again := seen[hash]; again {
				return duplicateKey(collection, x, entryValues(x, entry, row.Doc))
			}
			seen[hash] = struct{}{}
		}
		return cmp.Or(err, s.memory.Take(bytesPerHash*len(entries.Values)))
	})
}
