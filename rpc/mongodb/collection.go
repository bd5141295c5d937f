package mongodb

import (
	"bytes"
	"cmp"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/records"
	"github.com/lapse/lapse/rpc/mongodb/validator"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// options are the options of the commands create and collMod. Each is empty unless it was given.
type options struct {
	validator.Settings `bson:",inline"`
	// Images is the option changeStreamPreAndPostImages: whether a change stream may show a document as it was
	// before and after a change.
	Images *bool `bson:"images,omitempty"`
}

func (c *call) options() options {
	o := options{Settings: validator.Settings{
		Validator: c.object("validator"),
		Level:     c.choice("validationLevel", "", "strict", "moderate", "off"), Action: c.choice("validationAction", "", "error", "warn"),
	}}
	_, err := c.parser().Filter(o.Validator)
	c.fail(err)
	if doc := c.object("changeStreamPreAndPostImages"); doc != nil {
		images := newArguments("changeStreamPreAndPostImages", doc)
		images.require("enabled")
		o.Images = new(images.flag("enabled"))
		c.fail(images.done())
	}
	c.refuse("viewOn", "pipeline", "timeseries")
	if !value.Nullish(c.take("expireAfterSeconds")) { // c.refuse is not used here, because it takes 0 to mean off, and 0 is a valid lifetime.
		c.fail(code.Unsupported("expireAfterSeconds on a collection; give it to an index"))
	}
	return o
}

func (o options) hasImages() bool { return o.Images != nil && *o.Images }

// describe returns the options in the form that listCollections gives.
func (o options) describe() bson.Raw {
	doc := value.With("validator", value.Object(o.Validator))
	if o.Level != "" {
		doc.Add("validationLevel", value.Text(o.Level))
	}
	if o.Action != "" {
		doc.Add("validationAction", value.Text(o.Action))
	}
	if o.hasImages() {
		doc.Add("changeStreamPreAndPostImages", value.With("enabled", value.Bool(true)).Value())
	}
	return doc.Raw()
}

// amended returns a copy of o in which each option that is set in given has the value from given.
func (o options) amended(given options) options {
	if given.Validator != nil {
		if o.Validator = given.Validator; value.Count(o.Validator) == 0 {
			o.Validator = nil
		}
	}
	o.Level, o.Action, o.Images = cmp.Or(given.Level, o.Level), cmp.Or(given.Action, o.Action), cmp.Or(given.Images, o.Images)
	return o
}

func (t *table) amend(given options, d *pb.Define) {
	if given.Images != nil {
		t.defineImages(*given.Images, d)
	}
	t.Options = t.Options.amended(given)
}

func create(c *call) (*value.Doc, error) {
	given := c.options()
	if c.collation() != nil {
		c.fail(code.Unsupported("a default collation for a collection; give it to each index and query"))
	}
	limits := c.capOfCreate()
	c.refuse("clusteredIndex", "encryptedFields")
	c.ignore("storageEngine", "indexOptionDefaults", "autoIndexId", "flags")
	idSpec := c.object("idIndex")
	name, err := c.collection()
	if err == nil && idSpec != nil {
		var x indexSpec
		if x, err = parseIndex(name, idSpec, false); err == nil && !value.SameDocument(x.key, idIndex.key) {
			err = code.BadValue.Errorf("the key of idIndex is {_id: 1}")
		}
	}
	if err != nil {
		return nil, err
	}
	return new(value.Doc), c.alter(name, func(t *table, d *pb.Define) error {
		if t.settings == nil {
			d.Cap = limits
			t.amend(given, d)
		} else if !proto.Equal(limits, t.settings.Cap) || !bytes.Equal(t.Options.describe(), options{}.amended(given).describe()) {
			return code.NamespaceExists.Errorf("Collection %s already exists, with other options: %s", name, value.Abbreviate(t.Options.describe()))
		}
		return nil
	})
}

func collMod(c *call) (reply *value.Doc, _ error) {
	given, index := c.options(), c.object("index")
	size, count := c.number("cappedSize"), c.number("cappedMax")
	c.refuse("dryRun")
	name, err := c.collection()
	if err != nil {
		return nil, err
	}
	err = c.alter(name, func(t *table, d *pb.Define) (err error) {
		if reply, err = new(value.Doc), t.mustExist(); err == nil && index != nil {
			reply, err = t.changeLifetime(newArguments("collMod.index", index), d)
		}
		if err == nil && (size.Type != 0 || count.Type != 0) {
			d.Cap, err = t.resizedCap(size, count)
		}
		t.amend(given, d)
		return err
	})
	return reply, err
}

func drop(c *call) (*value.Doc, error) {
	name, err := c.collection()
	if err != nil {
		return nil, err
	}
	return c.drop(name, false)
}

// drop drops a collection. endsDatabase is set for the last collection of a dropDatabase.
func (c *call) drop(name string, endsDatabase bool) (reply *value.Doc, _ error) {
	_, err := c.Node.Evaluate(c.ctx, node.Evaluation{
		Needs: []access.Need{access.Admin(name)}, Applied: c.noteApplied,
		Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
			t, err := tableOf(r, name)
			if reply = new(value.Doc); err != nil || t.settings == nil {
				return nil, nil, err
			}
			reply.Add("nIndexesWas", value.Int(int64(len(t.indexes())))).Add("ns", value.Text(name))
			drop := &pb.DropCollection{Name: name, EndsDatabase: endsDatabase && r.Format() >= 2}
			return &pb.Command{Guards: []*pb.Guard{r.Guard(name)}, Kind: &pb.Command_DropCollection{DropCollection: drop}}, nil, refuseDynamoDBTable(t.settings)
		},
		Refused: func(err error) error {
			_, err = records.NilIfNotFound(nil, err) // Another request has dropped it meanwhile.
			return err
		},
	})
	return reply, err
}

func dropDatabase(c *call) (*value.Doc, error) {
	var names []string
	var needs []access.Need
	err := cmp.Or(c.done(), c.read(access.Need{}, func(r *query.Reader) error {
		names, needs = nil, nil
		for _, settings := range r.Catalog() {
			if db, _ := splitName(settings.Name); db == c.db && refuseDynamoDBTable(settings) == nil {
				names, needs = append(names, settings.Name), append(needs, access.Admin(settings.Name))
			}
		}
		// Check every permission before dropping anything. The refusal names no collection, since the token may
		// not be allowed to list them.
		err := c.Node.Permit(c.ctx, needs...)
		if errcode.Is(err, errcode.Forbidden) {
			err = errcode.New(errcode.Forbidden, "the token %s does not allow this, which needs the role admin on each collection of %s", c.token, c.db)
		}
		return err
	}))
	for i := 0; i < len(names) && err == nil; i++ {
		if _, err = c.drop(names[i], i == len(names)-1); i > 0 && errcode.Is(err, errcode.ConditionFailed) {
			err = errcode.New(errcode.ConditionFailed, "stopped after dropping %d of the %d collections: %v", i, len(names), err)
		}
	}
	return value.With("dropped", value.Text(c.db)), err
}

func renameCollection(c *call) (*value.Doc, error) {
	c.require("to")
	c.ignore("stayTemp")
	from, _ := c.subject.StringValueOK()
	rename := &pb.RenameCollection{From: from, To: c.text("to"), DropTarget: c.flag("dropTarget")}
	if err := c.done(); err != nil {
		return nil, err
	}
	if c.db != "admin" {
		return nil, code.Unauthorized.Errorf("renameCollection may only be run against the admin database")
	}
	for _, name := range []string{rename.From, rename.To} {
		db, collection, _ := strings.Cut(name, ".")
		if !isDatabaseName(db) {
			return nil, code.InvalidNamespace.Errorf("Invalid database name: %.80q", db)
		}
		if _, err := c.qualify(db, collection); err != nil {
			return nil, err
		}
	}
	return new(value.Doc), c.rename(rename, nil)
}

// rename gives a Lapse collection another name, in one step. check, if not nil, may refuse it, given the state just before.
func (c *call) rename(rename *pb.RenameCollection, check func(*query.Reader) error) error {
	from, to := rename.From, rename.To
	_, err := c.Node.Evaluate(c.ctx, node.Evaluation{
		Needs: []access.Need{access.Admin(from), access.Admin(to)}, Applied: c.noteApplied,
		Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
			switch source, target := r.Settings(from), r.Settings(to); {
			case source == nil:
				return nil, nil, code.NamespaceNotFound.Errorf("Source collection %s does not exist", from)
			case source == target:
				return nil, nil, code.IllegalOperation.Errorf("a collection cannot be renamed to itself")
			case target != nil && !rename.DropTarget:
				return nil, nil, code.NamespaceExists.Errorf("target namespace exists: %s", to)
			default:
				if err := cmp.Or(refuseDynamoDBTable(source), refuseDynamoDBTable(target)); err != nil {
					return nil, nil, err
				}
			}
			planned := proto.CloneOf(rename)
			if check != nil {
				if err := check(r); err != nil {
					return nil, nil, err
				}
				planned.AdminChanges = new(r.AdminChanges())
			}
			return &pb.Command{Guards: []*pb.Guard{r.Guard(from), r.Guard(to)}, Kind: &pb.Command_RenameCollection{RenameCollection: planned}}, nil, nil
		},
	})
	return err
}
