package fsm

import (
	"maps"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/pb"
)

// catalog is the collections, in memory. Views share it, so a change makes a copy.
type catalog struct {
	byName map[string]*pb.Collection
	byID   map[uint64]*pb.Collection
}

func loadCatalog(r pebble.Reader) (*catalog, error) {
	c := &catalog{byName: map[string]*pb.Collection{}, byID: map[uint64]*pb.Collection{}}
	return c, walk(r, space(collectionSpace), func(_, value []byte) error {
		collection := &pb.Collection{}
		if err := proto.Unmarshal(value, collection); err != nil {
			return err
		}
		c.set(collection)
		return nil
	})
}

func (c *catalog) clone() *catalog {
	return &catalog{byName: maps.Clone(c.byName), byID: maps.Clone(c.byID)}
}

func (c *catalog) set(collection *pb.Collection) {
	c.byName[collection.Name], c.byID[collection.Id] = collection, collection
}

func (c *catalog) remove(collection *pb.Collection) {
	delete(c.byName, collection.Name)
	delete(c.byID, collection.Id)
}
