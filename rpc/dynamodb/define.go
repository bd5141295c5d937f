package dynamodb

import (
	"cmp"
	"crypto/rand"
	"fmt"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
)

// changeDefinition plans and applies a command that creates, redefines or deletes a table. It needs the admin role.
func (c *call) changeDefinition(given tableName, plan func(r *query.Reader, name string) (*pb.Command, any, error)) ([]byte, error) {
	name, err := given.parse()
	if err != nil {
		return nil, err
	}
	return c.evaluate(node.Evaluation{
		// The name in Keys is that of the table, without a record's key. Locking it makes this member change the
		// table's definition for one request at a time.
		Needs: []access.Need{access.Admin(name)}, Keys: []*pb.Name{{Collection: name}},
		Subjects: func([]byte) []*pb.Name { return nil }, // The reply describes a table, and no item.
		Plan: func(r *query.Reader) (*pb.Command, []byte, error) {
			command, answer, err := plan(r, name)
			if err != nil {
				return nil, nil, err
			}
			command.Guards = []*pb.Guard{r.Guard(name)}
			reply, err := encode(answer)
			return command, reply, err
		},
	})
}

// redefine calls edit, which changes a table's definition and may add changes of the table's collection to the
// pb.Define. It then applies both in one command.
func (c *call) redefine(given tableName, edit func(*query.Reader, *table, *pb.Define) (reply any, _ error)) ([]byte, error) {
	return c.changeDefinition(given, func(r *query.Reader, name string) (*pb.Command, any, error) {
		t, err := loadTable(r, name)
		if err != nil {
			return nil, nil, err
		}
		define := &pb.Define{}
		reply, err := edit(r, t, define)
		if err != nil {
			return nil, nil, err
		}
		command, err := t.command(define)
		return command, reply, err
	})
}

// command adds the table's definition to define, and returns define as a command.
func (t *table) command(define *pb.Define) (_ *pb.Command, err error) {
	define.Collection, define.Schema = t.name, &pb.Schema{Door: pb.Schema_DOOR_DYNAMODB}
	for _, a := range t.attributesOf(t.KeySchema) {
		define.Schema.Key = append(define.Schema.Key, &pb.KeyAttribute{Name: a.Name, Type: string(a.Type)})
	}
	define.Schema.Definition, err = encode(t.definition)
	return &pb.Command{Kind: &pb.Command_Define{Define: define}}, err
}

// encryption is the parameter SSESpecification. A request for encryption is refused, since a table must not be
// reported as safer than it is.
type encryption struct {
	Enabled bool
	SSEType string
	KeyID   string `json:"KMSMasterKeyId"`
}

func (e encryption) check() error {
	if e != (encryption{}) {
		return dynamo.Invalid("SSESpecification is not supported: Lapse has no encryption by KMS; for encryption at rest, see docs/security.md")
	}
	return nil
}

type createTableRequest struct {
	TableName tableName
	layout
	StreamSpecification *streamSpecification
	SSESpecification    encryption
	Tags                shortList[tag]
	// ResourcePolicy is not supported. It is declared only so that the error can name the missing feature, rather
	// than an unknown parameter.
	ResourcePolicy string
}

func (c *call) createTable(in *createTableRequest) ([]byte, error) {
	if in.ResourcePolicy != "" {
		return nil, errResourcePolicy
	}
	if err := cmp.Or(in.checkNew(), in.SSESpecification.check()); err != nil {
		return nil, err
	}
	if in.BillingMode == onDemand {
		in.ProvisionedThroughput = nil // See switchedToOnDemand.
	}
	return c.changeDefinition(in.TableName, func(r *query.Reader, name string) (*pb.Command, any, error) {
		if err := c.checkVacant(r, name); err != nil {
			return nil, nil, err
		}
		t := &table{name: name, definition: definition{layout: in.layout, ID: newID(), Region: defaultRegion, CreatedAt: r.Now()}}
		if c.region != "" && len(c.region) <= 32 && hasOnlyNameCharacters(c.region) {
			t.Region = c.region
		}
		define := &pb.Define{}
		for _, x := range t.indexes() {
			define.CreateIndexes = append(define.CreateIndexes, t.storedDefinition(x))
		}
		if s := in.StreamSpecification; s != nil && (s.StreamEnabled == nil || *s.StreamEnabled) {
			if err := t.changeStream(r, *s, define); err != nil {
				return nil, nil, err
			}
		}
		if err := t.addTags(in.Tags); err != nil {
			return nil, nil, err
		}
		command, err := t.command(define)
		return command, changedTable{t.describe(func(string) string { return active })}, err
	})
}

// checkVacant refuses to create a table over an existing table, or over a collection that has records or another door's
// schema. Any other collection becomes the table, and keeps its settings and its policy.
func (c *call) checkVacant(r *query.Reader, name string) error {
	if isTable(r.Settings(name)) {
		return inUse.with("Table already exists: %s", name)
	}
	if r.Settings(name) == nil {
		return nil
	}
	summary, err := r.Collection(c.ctx, name)
	if err != nil {
		return err
	}
	if summary.Records > 0 || summary.Settings.Schema != nil {
		return inUse.with("%s is a collection that is in use through another door; give another name, or drop it with: lapse collection drop", name)
	}
	return nil
}

func newID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

type tableRequest struct{ TableName tableName }

func (c *call) deleteTable(in *tableRequest) ([]byte, error) {
	return c.changeDefinition(in.TableName, func(r *query.Reader, name string) (*pb.Command, any, error) {
		described, err := c.describe(r, name)
		if err != nil {
			return nil, nil, err
		}
		if *described.DeletionProtectionEnabled {
			return nil, nil, dynamo.Invalid("Resource cannot be deleted as it is currently protected against deletion. Disable deletion protection first.")
		}
		described.TableStatus = "DELETING"
		return &pb.Command{Kind: &pb.Command_DropCollection{DropCollection: &pb.DropCollection{Name: name}}}, changedTable{described}, nil
	})
}

// CheckDrop refuses to let another door drop a table that has deletion protection. c may be nil.
func CheckDrop(c *pb.Collection) error {
	if !isTable(c) {
		return nil
	}
	t, err := decodeTable(c)
	if err != nil || t.DeletionProtectionEnabled == nil || !*t.DeletionProtectionEnabled {
		return err
	}
	return errcode.New(errcode.ConditionFailed, "%s is a DynamoDB table with deletion protection; "+
		"to turn that off: aws dynamodb update-table --table-name %[1]s --no-deletion-protection-enabled", c.Name)
}
