package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/pb"
)

func (m *migration) describeTarget(ctx context.Context, name string) (*Definition, error) {
	return retried(ctx, m, func() (*Definition, error) { return m.target.Describe(ctx, name) })
}

// checkVacant fails unless the migration may write to the target's collection. It may if the collection does not
// exist, or is a copy that Recopy is about to drop. It also may if the collection is empty, and differs from the
// source's only by lacking parts that can be added.
func (c *collection) checkVacant(ctx context.Context) error {
	existing, err := c.describeTarget(ctx, c.saved.Source.Name)
	if err != nil {
		return err
	}
	policy, info, err := c.db.Collection(c.name).Policy(ctx)
	switch {
	case errors.Is(err, client.ErrNotFound):
		return nil
	case err != nil:
		return err
	case existing != nil && existing.ID != "" && existing.ID == c.saved.Source.ID:
		return fmt.Errorf("%s is both the source and the target; give another --addr and --door, or another name with --into", c.name)
	case existing != nil && c.discard[c.saved.Source.Name] == existing.ID && existing.ID != "":
		return nil
	}
	isForeign := func(rule client.Rule) bool {
		return existing == nil || !slices.ContainsFunc(c.model.Rules, func(own *pb.Rule) bool { return own.Name == rule.Name })
	}
	var conflicting []string
	if existing != nil {
		conflicting = slices.DeleteFunc(differingParts(existing.Parts, c.saved.Expected), func(name string) bool {
			named := func(p Part) bool { return p.Name == name }
			return !slices.ContainsFunc(existing.Parts, named) && c.target.CanAdd(c.saved.Expected[slices.IndexFunc(c.saved.Expected, named)])
		})
	}
	holds, err := c.db.Collection(c.name).FilterHolds(ctx)
	if err != nil {
		return err
	}
	var has string
	switch {
	case info.Records+info.Backlog > 0:
		has = "records that this migration did not write"
	case !c.model.OwnDeadlines && (info.DefaultTTL != 0 || info.MaxTTL != 0) || slices.ContainsFunc(policy.Rules, isForeign):
		has = "a TTL setting or a rule that the source lacks"
	case info.MinRetention != 0 || len(holds) > 0:
		has = "a minimum retention or a hold by filter, which would keep the copies from expiring or following their source"
	case len(conflicting) > 0:
		has = "a definition that differs from the source's in: " + strings.Join(conflicting, ", ")
	default:
		return nil
	}
	return fmt.Errorf("%w: %s has %s. To resume an earlier migration, give its --checkpoint. "+
		"Otherwise give another name with --into, or first run: lapse collection drop %[2]s", ErrOccupied, c.name, has)
}

// readMaxTTL reads the maximum TTL of the target's collection, if the records are written with their own deadlines,
// which that limit applies to.
func (c *collection) readMaxTTL(ctx context.Context) error {
	if !c.model.OwnDeadlines {
		return nil
	}
	info, err := c.db.Collection(c.name).Info(ctx)
	if errors.Is(err, client.ErrNotFound) {
		return nil
	}
	c.maxTTL = info.MaxTTL
	return err
}

// checkDoor fails unless the door belongs to the cluster with the given id. Any other server might be the source,
// which must not be written to.
func (m *migration) checkDoor(ctx context.Context, clusterID string) error {
	id, err := retried(ctx, m, func() (string, error) {
		id, err := m.target.ClusterID(ctx)
		if err != nil {
			err = fmt.Errorf("%w; check that --door %s is a member's port for the source's protocol", err, m.Door.Address)
		}
		return id, err
	})
	if err == nil && id != clusterID {
		return fmt.Errorf("the door at %s does not belong to the cluster at --addr, or its member runs a release before 1.1.0", m.Door.Address)
	}
	return err
}

// create creates the target's collection, unless an earlier run has created it.
func (c *collection) create(ctx context.Context) error {
	if c.saved.TargetID != "" {
		return nil
	}
	if err := c.retry(ctx, func(func()) error { return c.target.Create(ctx, c.saved.accepted()) }); err != nil {
		return fmt.Errorf("cannot create %s: %w", c.name, err)
	}
	created, err := c.describeTarget(ctx, c.saved.Source.Name)
	if err != nil {
		return err
	} else if created == nil {
		return fmt.Errorf("%s was dropped from the target while it was being created", c.name)
	}
	if names := differingParts(c.saved.Expected, created.Parts); names != nil {
		return fmt.Errorf("%w: %s exists, and differs from the source in: %s. Give another name with --into, or first run: lapse collection drop %[2]s",
			ErrOccupied, c.name, strings.Join(names, ", "))
	}
	c.checkpoint.update(func() { c.saved.TargetID = created.ID })
	return c.checkpoint.save()
}
