package nemesis

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

// Containers is a Target of the released image under Compose, with faults that Docker does.
type Containers struct {
	*testcluster.Compose
	// undo holds the docker arguments that heal each member that has a fault.
	undo map[string][]string
}

// Kinds implements Target.
func (c *Containers) Kinds() (kinds []Kind) {
	for _, fault := range []struct {
		name string
		do   []string
		undo func(member string) []string
	}{
		{"kill", []string{"kill"}, func(string) []string { return []string{"start"} }},
		{"pause", []string{"pause"}, func(string) []string { return []string{"unpause"} }},
		{"cut", []string{"network", "disconnect", c.Network()}, func(member string) []string {
			return []string{"network", "connect", "--alias", member, c.Network()}
		}},
	} {
		for _, whom := range []string{"leader", "follower", "all"} {
			kinds = append(kinds, Kind{fault.name + "-" + whom, OfMembers, Disables, func(ctx context.Context, r *Round) (string, error) {
				victims, others, err := c.choose(ctx, r, whom)
				c.undo = map[string][]string{}
				for _, member := range victims {
					if _, err := c.Docker(ctx, member, fault.do...); err != nil {
						return member, err
					}
					c.undo[member] = fault.undo(member)
				}
				if err == nil && whom == "leader" {
					err = awaitLeader(ctx, c.Endpoints().Access, others)
				}
				return fmt.Sprint(victims), err
			}})
		}
	}
	return kinds
}

// choose returns the names of the victims, and the addresses of the leader's followers.
func (c *Containers) choose(ctx context.Context, r *Round, whom string) (victims, followers []string, err error) {
	leader, err := c.Endpoints().FindLeader(ctx, c.Addresses())
	if err != nil {
		return nil, nil, err
	}
	victims = c.Names()
	switch whom {
	case "leader":
		victims = victims[leader : leader+1]
	case "follower":
		victims = []string{victims[(leader+1+r.Rand.IntN(len(victims)-1))%len(victims)]}
	}
	return victims, slices.Delete(c.Addresses(), leader, leader+1), nil
}

// Heal implements Target. It heals in no fixed order, so that containers change addresses.
func (c *Containers) Heal(ctx context.Context) (err error) {
	for member, undo := range c.undo {
		_, undoErr := c.Docker(ctx, member, undo...)
		err = errors.Join(err, undoErr)
	}
	c.undo = nil
	return err
}

// RestoreMembers implements Target. No fault changes the members.
func (*Containers) RestoreMembers(context.Context, *client.DB) error { return nil }

// CheckNoCrash implements Target. Docker restarts a container that ends by itself, and counts that.
func (c *Containers) CheckNoCrash(ctx context.Context) error {
	for _, member := range c.Names() {
		if restarts, err := c.Docker(ctx, member, "inspect", "--format", "{{.RestartCount}}"); err != nil || restarts != "0" {
			return errors.Join(err, fmt.Errorf("%s has ended by itself", member))
		}
	}
	return nil
}
