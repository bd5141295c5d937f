package state

import (
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// Catalog holds the settings of all collections, and the tokens, in memory. Views share a Catalog, so an entry
// that changes one works on a Clone. The messages in it are replaced, never modified.
type Catalog struct {
	ByName   map[string]*pb.Collection
	ByID     map[uint64]*pb.Collection
	Policies map[uint64]policy.History
	// Protecting has, by collection id, the policy versions that add a hold by filter or raise the minimum retention,
	// for as long as the rebuild has yet to store that protection in every record. It is usually empty.
	Protecting map[uint64][]policy.Version
	// Indexes has the compiled secondary indexes, by index id.
	Indexes map[uint64]*index.Index
	// Tokens has the tokens, by id. Clone does not copy this map, so it must be copied before it is changed.
	Tokens map[string]*pb.Token
}

func loadCatalog(r pebble.Reader) (*Catalog, error) {
	c := &Catalog{
		ByName: map[string]*pb.Collection{}, ByID: map[uint64]*pb.Collection{},
		Policies: map[uint64]policy.History{}, Protecting: map[uint64][]policy.Version{}, Indexes: map[uint64]*index.Index{},
	}
	var err error
	if c.Tokens, err = loadTokens(r); err != nil {
		return nil, err
	}
	return c, storage.Walk(r, keys.SpaceSpan(keys.CollectionSpace), storage.Decoding(func(_ []byte, collection *pb.Collection) error {
		for _, x := range collection.Indexes {
			if err := c.Compile(x); err != nil {
				return err
			}
		}
		return c.SetWithPolicies(collection)
	}))
}

// Clone returns a copy whose collections, policies and indexes can be set and removed.
func (c *Catalog) Clone() *Catalog {
	return &Catalog{
		ByName: maps.Clone(c.ByName), ByID: maps.Clone(c.ByID), Policies: maps.Clone(c.Policies), Protecting: maps.Clone(c.Protecting),
		Indexes: maps.Clone(c.Indexes), Tokens: c.Tokens,
	}
}

// Set adds or replaces a collection whose policies have not changed.
func (c *Catalog) Set(collection *pb.Collection) {
	c.ByName[collection.Name], c.ByID[collection.Id] = collection, collection
}

// SetWithPolicies adds or replaces a collection, and compiles its policies.
func (c *Catalog) SetWithPolicies(collection *pb.Collection) (err error) {
	c.Set(collection)
	c.Policies[collection.Id], err = policy.Compile(collection.Policies)
	delete(c.Protecting, collection.Id)
	if versions := c.Policies[collection.Id].Protecting(); collection.Rebuilding && len(versions) > 0 {
		c.Protecting[collection.Id] = versions
	}
	return err
}

// Compile compiles a secondary index, and adds it to Indexes.
func (c *Catalog) Compile(x *pb.Index) (err error) {
	c.Indexes[x.Id], err = index.Compile(x.Definition)
	return err
}

// Remove removes a collection, with its policies and indexes.
func (c *Catalog) Remove(collection *pb.Collection) {
	for _, x := range collection.Indexes {
		delete(c.Indexes, x.Id)
	}
	delete(c.ByName, collection.Name)
	delete(c.ByID, collection.Id)
	delete(c.Policies, collection.Id)
	delete(c.Protecting, collection.Id)
}

// WithDescendants returns a collection, followed by every collection in which its records can have descendants.
func (c *Catalog) WithDescendants(from *pb.Collection) []*pb.Collection {
	return c.reachable(from, (*pb.Collection).GetChildCollections)
}

// WithAncestors returns a collection, followed by every collection in which its records can have ancestors.
func (c *Catalog) WithAncestors(from *pb.Collection) []*pb.Collection {
	return c.reachable(from, (*pb.Collection).GetParentCollections)
}

// reachable returns a collection and all that are reached from it by following next, each once.
func (c *Catalog) reachable(from *pb.Collection, next func(*pb.Collection) []uint64) []*pb.Collection {
	found, seen := []*pb.Collection{from}, map[uint64]bool{from.Id: true}
	for i := 0; i < len(found); i++ {
		for _, id := range next(found[i]) {
			if !seen[id] {
				found, seen[id] = append(found, c.ByID[id]), true
			}
		}
	}
	return found
}

// DescendsFromItself reports whether a collection's records can have ancestors among its own.
func (c *Catalog) DescendsFromItself(collection *pb.Collection) bool {
	return slices.ContainsFunc(c.WithAncestors(collection), func(related *pb.Collection) bool {
		return slices.Contains(related.ParentCollections, collection.Id)
	})
}

// PolicyOf returns the policy in force; nil if there has been none.
func PolicyOf(c *pb.Collection) *pb.Policy {
	if len(c.GetPolicies()) == 0 {
		return nil
	}
	return c.Policies[len(c.Policies)-1]
}

// PolicyWithoutHolds returns the policy in force as events and replies have it, without its holds; nil if there has been none.
func PolicyWithoutHolds(c *pb.Collection) *pb.Policy {
	p := PolicyOf(c)
	if p == nil {
		return nil
	}
	return &pb.Policy{Version: p.Version, Since: p.Since, Rules: p.Rules, Lowering: p.Lowering}
}

// WithRules returns a copy of a collection with a new version of its policy, which has the given rules from now
// on, and the same holds by filter. The copy is marked as rebuilding.
func WithRules(c *pb.Collection, rules []*pb.Rule, now ttl.Time) *pb.Collection {
	next := proto.CloneOf(c)
	if !c.Rebuilding {
		next.Policies = nil // Every record is up to date with the last version, so none is needed.
	}
	next.Policies = append(next.Policies, &pb.Policy{
		Version: PolicyOf(c).GetVersion() + 1, Since: int64(now), Rules: rules, FilterHolds: slices.Clip(PolicyOf(c).GetFilterHolds()),
	})
	next.Rebuilding = true
	return next
}

// SweepIsPaced reports whether a collection is paused or has a sweep rate, so that its due records may stay for a
// while.
func SweepIsPaced(c *pb.Collection) bool { return c.Paused || c.SweepRate > 0 }

// CollectionNotFound returns the error for a collection that does not exist.
func CollectionNotFound(name string) error {
	return errcode.New(errcode.NotFound, "there is no collection %s", name)
}

func invalid(format string, args ...any) error { return errcode.New(errcode.Invalid, format, args...) }

// ErasedProblem replaces the problem of a failed index once an erase has redacted it.
const ErasedProblem = "the reason named records, and an erase has removed it; create the index again to see it"
