package redaction

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// findFeeds lists the feeds of the selected collection and of those in which it can have descendants. A drop removes
// the catalog's links between parent and child collections. So the feeds of dropped collections are listed too, and
// those of the collections that have had parents in one. After a drop of the selected collection all feeds are. The
// feeds under the former names of all those collections are listed as well.
func (p *planner) findFeeds() error {
	selected := p.selection.Collection
	exists := p.view.Settings(selected) != nil
	searched := p.withDescendants(func(c *pb.Collection) bool { return c.Name == selected || len(c.DroppedParents) > 0 })
	p.ownFeeds = p.withDescendants(func(c *pb.Collection) bool {
		return c.Name == selected || slices.ContainsFunc(c.DroppedParents, func(d *pb.DroppedParent) bool { return d.Name == selected })
	})
	listed := map[string]bool{}
	err := storage.Walk(p.view.Snapshot, keys.SpaceSpan(keys.StatsSpace), func(key, value []byte) error {
		name, stats := string(key[1:]), &pb.CollectionStats{}
		if exists && p.view.Settings(name) != nil && !searched[name] {
			return nil
		}
		err := proto.Unmarshal(value, stats)
		listed[name], p.formerNames[name] = true, stats.FormerNames
		for _, former := range stats.FormerNames {
			listed[former.Name] = true
		}
		return err
	})
	if err == nil && len(p.ownFeeds) == 0 && !listed[selected] {
		// Otherwise an erase with a mistyped name would find nothing, and report success.
		return state.CollectionNotFound(selected)
	}
	p.feeds, p.ownFeeds[selected] = slices.Sorted(maps.Keys(listed)), true
	return err
}

// withDescendants returns the names of the collections that pick accepts, and of those in which they can have descendants.
func (p *planner) withDescendants(pick func(*pb.Collection) bool) map[string]bool {
	names := map[string]bool{}
	for _, c := range p.view.Catalog.ByID {
		if pick(c) && !names[c.Name] {
			for _, related := range p.view.Catalog.WithDescendants(c) {
				names[related.Name] = true
			}
		}
	}
	return names
}
