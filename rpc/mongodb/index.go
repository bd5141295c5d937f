package mongodb

import (
	"cmp"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// indexSpec is an index as MongoDB defines it.
type indexSpec struct {
	name string
	// key is the key pattern. when is the partialFilterExpression, or nil.
	key, when      bson.Raw
	unique, sparse bool
	collation      *collation.Collation
	// lifetime is a TTL index's expireAfterSeconds, in milliseconds. It is nil for any other index.
	// pending is true until the index is built and its expiry rule has been set.
	lifetime *int64
	pending  bool
}

// idIndex describes the index of _id that drivers expect every collection to have. It is not stored, since records
// are ordered by their keys.
var idIndex = indexSpec{name: query.IDIndex, key: value.With("_id", value.Int(1)).Raw()}

func (x indexSpec) fields() (fields []string) {
	for name := range document.Fields(x.key) {
		fields = append(fields, string(name))
	}
	return fields
}

// hashedKind takes the place of a direction in the key of a hashed index. Such an index is stored as an ordinary
// one, which serves the same queries.
const hashedKind = "hashed"

func (x indexSpec) hashedFields() (count int) {
	for _, v := range document.Fields(x.key) {
		if kind, _ := v.StringValueOK(); kind == hashedKind {
			count++
		}
	}
	return count
}

func (x indexSpec) definition() *pb.IndexDefinition {
	return &pb.IndexDefinition{Name: x.name, Fields: x.fields(), Unique: x.unique, Sparse: x.sparse, When: x.when, Collation: x.collation.Spec()}
}

// rule returns the expiry rule of a TTL index. As in MongoDB, the field may hold any value, and only a date makes
// the document expire.
func (x indexSpec) rule() *pb.Rule {
	return &pb.Rule{Name: x.name, Path: x.fields()[0], After: *x.lifetime, When: x.when, Format: pb.Rule_FORMAT_DATE, KeepInvalid: true}
}

func (x indexSpec) expires() bool { return x.lifetime != nil && !x.pending }

// describe returns the index as listIndexes shows it.
func (x indexSpec) describe() bson.Raw {
	doc := value.With("v", value.Int(2)).Add("key", value.Object(x.key)).Add("name", value.Text(x.name))
	if x.unique {
		doc.Add("unique", value.Bool(true))
	}
	if x.sparse {
		doc.Add("sparse", value.Bool(true))
	}
	if x.expires() {
		doc.Add("expireAfterSeconds", seconds(*x.lifetime))
	}
	return doc.Add("partialFilterExpression", value.Object(x.when)).Add("collation", value.Object(x.collation.Spec())).Raw()
}

func seconds(millis int64) bson.RawValue {
	if millis%1000 != 0 {
		return value.Double(float64(millis) / 1000)
	}
	return value.Int(millis / 1000)
}

// lifetimeOf converts an expireAfterSeconds to milliseconds. It returns nil unless that is a number in range.
func lifetimeOf(v bson.RawValue) *int64 {
	if n, _, ok := document.Integer(v); ok && n >= 0 && n <= math.MaxInt32 {
		return new(n * 1000)
	}
	return nil
}

// indexes returns the indexes that are ready or being built, whichever door created them.
func (t *table) indexes() []indexSpec {
	all := []indexSpec{idIndex}
	for _, x := range t.settings.GetIndexes() {
		if x.State != pb.Index_STATE_FAILED && !index.IsNatural(x.Definition) {
			all = append(all, t.specOf(x.Definition))
		}
	}
	return all
}

// specOf returns the MongoDB form of a stored index. The directions of its key come from its indexExtras, and its
// TTL from the rule of the same name.
func (t *table) specOf(d *pb.IndexDefinition) indexSpec {
	x := indexSpec{name: d.Name, unique: d.Unique, sparse: d.Sparse}
	x.collation, _ = collation.Parse(d.Collation) // It was validated before it was stored.
	if len(d.When) > 0 {
		x.when = d.When
	}
	if extras := t.findExtras(d.Name); extras != nil && slices.Equal(indexSpec{key: extras.Key}.fields(), d.Fields) {
		x.key, x.lifetime, x.pending = extras.Key, extras.Pending, extras.Pending != nil
	} else {
		var key value.Doc
		for _, field := range d.Fields {
			key.Add(field, value.Int(1))
		}
		x.key = key.Raw()
	}
	if rule := t.rule(d.Name); x.isOwnRule(rule) {
		x.lifetime, x.pending = &rule.After, false
	}
	return x
}

// rule returns the collection's rule with the given name, or nil.
func (t *table) rule(name string) *pb.Rule {
	rules := state.PolicyOf(t.settings).GetRules()
	if i := slices.IndexFunc(rules, func(r *pb.Rule) bool { return r.Name == name }); i >= 0 {
		return rules[i]
	}
	return nil
}

// isOwnRule reports whether a rule with the index's name makes it a TTL index: the rule has the same field and
// filter, and reads dates. rule may be nil.
func (x indexSpec) isOwnRule(rule *pb.Rule) bool {
	return rule != nil && len(rule.Unset) == 0 && rule.Basis == pb.Rule_BASIS_FIELD && (rule.Format == pb.Rule_FORMAT_DATE || rule.Format == pb.Rule_FORMAT_AUTO) &&
		slices.Equal(x.fields(), []string{rule.Path}) && value.SameDocument(x.when, rule.When)
}

// IsTTLIndex reports whether MongoDB drivers see a rule as a TTL index. It is always false for a collection whose
// schema does not belong to this door.
func IsTTLIndex(settings *pb.Collection, rule *pb.Rule) (bool, error) {
	if settings.GetSchema().GetDoor() != pb.Schema_DOOR_MONGODB {
		return false, nil
	}
	t, err := newTable(settings.Name, settings)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(t.indexes(), func(x indexSpec) bool { return x.name == rule.Name && x.expires() }), nil
}

// CheckDropIndex refuses to let another door drop a TTL index. The index's rule would stay and go on expiring
// documents, and no driver could see that rule. settings may be nil.
func CheckDropIndex(settings *pb.Collection, name string) error {
	if is, err := IsTTLIndex(settings, &pb.Rule{Name: name}); !is || err != nil {
		return err
	}
	return errcode.New(errcode.ConditionFailed, "the index %q of %s is a MongoDB TTL index, whose rule would go on expiring documents; "+
		"drop it through a driver, or first: lapse policy clear %[2]s --name %[1]q", name, settings.Name)
}

// findIndex returns the index that which identifies: a string is the index's name, and an object is its key
// pattern. It fails if no index matches, or if several do.
func (t *table) findIndex(which bson.RawValue) (indexSpec, error) {
	name, byName := which.StringValueOK()
	key, _ := which.DocumentOK()
	found := slices.DeleteFunc(t.indexes(), func(x indexSpec) bool { return byName && x.name != name || !byName && !value.SameDocument(x.key, key) })
	switch text := value.Abbreviate(value.With("index", which).Raw()); {
	case len(found) == 0:
		return indexSpec{}, code.IndexNotFound.Errorf("index not found in %s: %s", t.name, text)
	case len(found) > 1 && !byName && found[0].name != idIndex.name: // The lapse command can add a second index of _id; the built-in one wins.
		return indexSpec{}, code.IndexNotFound.Errorf("%d indexes of %s fit %s; give a name", len(found), t.name, text)
	}
	return found[0], nil
}

func (a *arguments) hint() bson.RawValue {
	hint := a.typed("hint", bson.TypeString, bson.TypeEmbeddedDocument)
	if doc, isObject := hint.DocumentOK(); isObject && value.Count(doc) == 0 {
		return bson.RawValue{}
	}
	return hint
}

// applyHint refuses a hint that names no index. If the index is sparse or partial, it narrows the selection to the
// documents that the index lists, as MongoDB does. Lapse still chooses the index to read. s may be nil if there is no
// hint.
func (s *selection) applyHint(r *query.Reader, hint bson.RawValue) error {
	if hint.Type == 0 || r.Settings(s.collection) == nil || value.Operator(hint) == "$natural" {
		return nil
	}
	t, err := tableOf(r, s.collection)
	if err != nil {
		return err
	}
	x, err := t.findIndex(hint)
	if err != nil {
		return code.BadValue.Errorf("hint provided does not correspond to an existing index")
	}
	listed := x.when
	if x.sparse && listed == nil {
		var present value.List
		for _, field := range x.fields() {
			present.Add(value.With(field, value.With("$exists", value.Bool(true)).Value()).Value())
		}
		listed = value.With("$or", present.Value()).Raw()
	}
	if s.indexed = nil; listed != nil {
		p := mql.NewParser(nil) // The filter of an index has no expressions.
		p.Collation = x.collation
		s.indexed, err = p.Filter(listed)
	}
	return err
}

func listIndexes(c *call) (*value.Doc, error) {
	size := c.batchSize()
	name, err := c.collection()
	if err != nil {
		return nil, err
	}
	t, err := c.inspect(name)
	if err == nil {
		err = t.mustExist()
	}
	if err != nil {
		return nil, err
	}
	var rows []*mql.Row
	for _, x := range t.indexes() {
		rows = append(rows, &mql.Row{Doc: x.describe()})
	}
	return c.answerWith(name, rows, size)
}

func dropIndexes(c *call) (*value.Doc, error) {
	c.require("index")
	which := c.typed("index", bson.TypeString, bson.TypeEmbeddedDocument, bson.TypeArray)
	name, err := c.collection()
	if err != nil {
		return nil, err
	}
	var before int
	err = c.alter(name, func(t *table, d *pb.Define) error {
		before = len(t.indexes())
		chosen, err := t.indexesToDrop(which)
		for _, x := range chosen {
			t.drop(x, d)
		}
		return cmp.Or(t.mustExist(), err)
	})
	return value.With("nIndexesWas", value.Int(int64(before))), err
}

// indexesToDrop resolves the argument of dropIndexes: a name, a key pattern, an array of those, or "*" for all.
func (t *table) indexesToDrop(which bson.RawValue) (chosen []indexSpec, _ error) {
	if which.Equal(value.Text("*")) {
		return t.indexes()[1:], nil
	}
	if which.Type != bson.TypeArray {
		which = value.Array(which)
	}
	for _, one := range value.Distinct(value.Elements(which)) {
		x, err := t.findIndex(one)
		if err != nil {
			return nil, err
		}
		if x.name == idIndex.name {
			return nil, code.InvalidOptions.Errorf("cannot drop _id index")
		}
		chosen = append(chosen, x)
	}
	return chosen, nil
}

func (t *table) drop(x indexSpec, d *pb.Define) {
	if d.DropIndexes = append(d.DropIndexes, x.name); x.expires() {
		d.ClearRules = append(d.ClearRules, x.name)
	}
	t.deleteExtras(x.name)
}

// changeLifetime applies the option "index" of collMod, which changes expireAfterSeconds.
func (t *table) changeLifetime(a *arguments, d *pb.Define) (*value.Doc, error) {
	which, byKey, given := a.typed("name", bson.TypeString), value.Object(a.object("keyPattern")), a.number("expireAfterSeconds")
	a.refuse("hidden", "unique", "prepareUnique", "forceNonUnique")
	if err := a.done(); err != nil {
		return nil, err
	}
	lifetime := lifetimeOf(given)
	if (which.Type == 0) == (byKey.Type == 0) || lifetime == nil {
		return nil, code.InvalidOptions.Errorf("collMod takes an index's name or its keyPattern, and an expireAfterSeconds from 0 to %d", math.MaxInt32)
	}
	if which.Type == 0 {
		which = byKey
	}
	x, err := t.findIndex(which)
	switch {
	case err != nil:
		return nil, err
	case x.collation != nil && collation.HasText(value.Object(x.when)):
		return nil, code.Unsupported("a TTL on an index with a collation whose partialFilterExpression compares strings")
	case len(x.fields()) > 1 || x.fields()[0] == "_id":
		return nil, code.InvalidOptions.Errorf("a TTL index has one field, which is not _id")
	case !x.expires() && t.rule(x.name) != nil:
		return nil, t.conflictingRule(x.name)
	}
	reply := new(value.Doc)
	if x.expires() {
		reply.Add("expireAfterSeconds_old", value.Long(*x.lifetime/1000))
	}
	x.lifetime = lifetime
	t.setRule(x, d)
	return reply.Add("expireAfterSeconds_new", value.Long(*lifetime/1000)), nil
}

func (t *table) setRule(x indexSpec, d *pb.Define) {
	if extras := t.findExtras(x.name); extras != nil {
		extras.Pending = nil
	}
	d.SetRules = append(d.SetRules, x.rule())
}

func (t *table) conflictingRule(name string) error {
	return code.IndexOptionsConflict.Errorf("%s has another rule named %.80q; give the index a name of its own, or see: lapse policy show", t.name, name)
}
