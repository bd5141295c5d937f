package mongodb

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/code"
)

// definition is what the door stores as a collection's schema: the things that only MongoDB's clients know about
// it. Indexes and rules are not repeated here, but are stored only in the collection's settings, so the command
// line can change them too.
type definition struct {
	Options options       `bson:"options"`
	Indexes []indexExtras `bson:"indexes,omitempty"`
}

// indexExtras holds the properties that an index has in MongoDB and not in Lapse.
type indexExtras struct {
	Name string `bson:"name"`
	// Key has the fields' directions. They have no effect, since an index can be read in either direction.
	Key bson.Raw `bson:"key"`
	// Pending is set for a TTL index that is still being built. It is the lifetime, in milliseconds, of the rule
	// that will be set once the build is done.
	Pending *int64 `bson:"pending,omitempty"`
}

// table is a collection as the door sees it.
type table struct {
	name string
	// settings is nil if the collection does not exist.
	settings *pb.Collection
	// format is the cluster's format. Only tableOf sets it.
	format uint32
	definition
}

func tableOf(r *query.Reader, name string) (*table, error) {
	t, err := newTable(name, r.Settings(name))
	t.format = r.Format()
	return t, err
}

func newTable(name string, settings *pb.Collection) (*table, error) {
	t := &table{name: name, settings: settings}
	if schema := settings.GetSchema(); schema.GetDoor() == pb.Schema_DOOR_MONGODB {
		return t, bson.Unmarshal(schema.Definition, &t.definition)
	}
	return t, nil
}

// refuseDynamoDBTable refuses a collection that the DynamoDB door has defined, since its records must keep that door's
// form.
func refuseDynamoDBTable(settings *pb.Collection) error {
	if schema := settings.GetSchema(); schema != nil && schema.Door != pb.Schema_DOOR_MONGODB {
		return code.IllegalOperation.Errorf("%s is a DynamoDB table, and is read-only for MongoDB clients", settings.Name)
	}
	return nil
}

func (t *table) mustExist() error {
	if t.settings == nil {
		return code.NamespaceNotFound.Errorf("ns does not exist: %s", t.name)
	}
	return nil
}

// findExtras returns the extras of the index with this name, or nil.
func (t *table) findExtras(name string) *indexExtras {
	if i := slices.IndexFunc(t.Indexes, func(n indexExtras) bool { return n.Name == name }); i >= 0 {
		return &t.Indexes[i]
	}
	return nil
}

func (t *table) deleteExtras(name string) {
	t.Indexes = slices.DeleteFunc(t.Indexes, func(n indexExtras) bool { return n.Name == name })
}

// inspect reads a collection's settings and definition, as a table.
func (c *call) inspect(name string) (t *table, _ error) {
	err := c.read(access.Read(name), func(r *query.Reader) (err error) {
		t, err = tableOf(r, name)
		return err
	})
	return t, err
}

// alter calls edit, which may change a table's definition and add changes of the collection to the pb.Define. It
// then applies both in one command. If nothing would change, it writes nothing, and so needs no admin token. That
// matters because many programs declare their indexes at each start.
func (c *call) alter(name string, edit func(*table, *pb.Define) error) error {
	_, err := c.Node.Evaluate(c.ctx, node.Evaluation{
		Needs: []access.Need{access.Write(name)}, Keys: []*pb.Name{{Collection: name}},
		Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
			t, err := tableOf(r, name)
			if err != nil {
				return nil, nil, err
			}
			d := &pb.Define{}
			before, err := bson.Marshal(t.definition)
			if err == nil {
				err = refuseDynamoDBTable(t.settings)
			}
			if err == nil {
				err = edit(t, d)
			}
			if err != nil {
				return nil, nil, err
			}
			after, err := bson.Marshal(t.definition)
			if err != nil || t.settings != nil && proto.Size(d) == 0 && bytes.Equal(before, after) {
				return nil, nil, err
			}
			d.Collection, d.Schema = name, &pb.Schema{Door: pb.Schema_DOOR_MONGODB, Definition: after}
			return &pb.Command{Guards: []*pb.Guard{r.Guard(name)}, Kind: &pb.Command_Define{Define: d}}, nil, nil
		},
	})
	return err
}
