package fsm

import (
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
)

// catalog is the collections and the tokens, in memory. Views share it, so a change makes a copy.
type catalog struct {
	byName   map[string]*pb.Collection
	byID     map[uint64]*pb.Collection
	policies map[uint64]policy.History
	// indexes is by the index's id.
	indexes map[uint64]*index.Index
	// tokens is by id. Copies of the catalog share it too.
	tokens map[string]*pb.Token
}

func loadCatalog(r pebble.Reader) (*catalog, error) {
	c := &catalog{
		byName: map[string]*pb.Collection{}, byID: map[uint64]*pb.Collection{},
		policies: map[uint64]policy.History{}, indexes: map[uint64]*index.Index{},
	}
	var err error
	if c.tokens, err = loadTokens(r); err != nil {
		return nil, err
	}
	return c, walk(r, space(collectionSpace), func(_, value []byte) error {
		collection := &pb.Collection{}
		if err := proto.Unmarshal(value, collection); err != nil {
			return err
		}
		for _, x := range collection.Indexes {
			if err := c.compile(x); err != nil {
				return err
			}
		}
		return c.setWithPolicies(collection)
	})
}

func (c *catalog) clone() *catalog {
	return &catalog{byName: maps.Clone(c.byName), byID: maps.Clone(c.byID), policies: maps.Clone(c.policies), indexes: maps.Clone(c.indexes), tokens: c.tokens}
}

func (c *catalog) set(collection *pb.Collection) {
	c.byName[collection.Name], c.byID[collection.Id] = collection, collection
}

// setWithPolicies is set for a collection whose policies may have changed.
func (c *catalog) setWithPolicies(collection *pb.Collection) (err error) {
	c.set(collection)
	c.policies[collection.Id], err = policy.Compile(collection.Policies)
	return err
}

func (c *catalog) compile(x *pb.Index) (err error) {
	c.indexes[x.Id], err = index.Compile(x.Definition)
	return err
}

func (c *catalog) remove(collection *pb.Collection) {
	for _, x := range collection.Indexes {
		delete(c.indexes, x.Id)
	}
	delete(c.byName, collection.Name)
	delete(c.byID, collection.Id)
	delete(c.policies, collection.Id)
}

// kin returns a collection and all that are reached from it by following next, each once.
func (c *catalog) kin(from *pb.Collection, next func(*pb.Collection) []uint64) []*pb.Collection {
	found, seen := []*pb.Collection{from}, map[uint64]bool{from.Id: true}
	for i := 0; i < len(found); i++ {
		for _, id := range next(found[i]) {
			if !seen[id] {
				found, seen[id] = append(found, c.byID[id]), true
			}
		}
	}
	return found
}

// descendsFromItself reports whether a collection's records can have ancestors among its own.
func (c *catalog) descendsFromItself(collection *pb.Collection) bool {
	return slices.ContainsFunc(c.kin(collection, (*pb.Collection).GetParentCollections), func(relative *pb.Collection) bool {
		return slices.Contains(relative.ParentCollections, collection.Id)
	})
}
