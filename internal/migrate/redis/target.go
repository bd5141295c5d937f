package redis

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/lapse/lapse/internal/migrate"
)

// lapseDatabases is how many databases the door has.
const lapseDatabases = 16

// target is Lapse's Redis door.
type target struct {
	server *server
	// into is the database that is written, or allDatabases if each keeps its number.
	into int
}

func (s *source) Target(door migrate.Door, into string) (migrate.Target, error) {
	t := &target{server: newServer("the target", endpoint{address: door.Address, password: door.Token, tls: door.TLS}), into: allDatabases}
	if s.db == allDatabases {
		if into != s.Name() {
			return nil, errors.New("--into needs a source that names one database, as in redis://HOST:PORT/0")
		}
		return t, nil
	}
	var err error
	if t.into, err = parseDatabase(into); err != nil {
		return nil, fmt.Errorf("--into: %w", err)
	}
	return t, nil
}

// database returns the target's database to which the source's database of the given
// name is copied.
func (t *target) database(name string) database {
	if t.into != allDatabases {
		return database{t.server, t.into}
	}
	number, _ := parseDatabase(name) // This cannot fail, since the source made the name from a number.
	return database{t.server, number}
}

func (t *target) ClusterID(ctx context.Context) (id string, _ error) {
	err := t.server.use(ctx, 0, func(c *connection) error {
		id = c.server.clusterID
		return nil
	})
	return id, err
}

func (t *target) LapseName(name string) string {
	return collectionPrefix + strconv.Itoa(t.database(name).number)
}

// Describe implements migrate.Target. Each of the door's databases counts as
// existing, even while it is empty.
func (t *target) Describe(ctx context.Context, name string) (d *migrate.Definition, _ error) {
	if t.database(name).number >= lapseDatabases {
		return nil, nil
	}
	err := t.server.use(ctx, 0, func(c *connection) error {
		d = new(c.define(name, t.database(name).number))
		return nil
	})
	return d, err
}

// Create makes no request, since the first write creates the collection.
func (t *target) Create(_ context.Context, d migrate.Definition) error {
	if t.database(d.Name).number >= lapseDatabases {
		return migrate.Refusal{Reason: fmt.Sprintf("Lapse has the databases 0 to %d; migrate this one by itself, with --into", lapseDatabases-1)}
	}
	return nil
}

func (*target) CanAdd(migrate.Part) bool { return false }

// Drop deletes a database's keys. Its collection keeps its settings.
func (t *target) Drop(ctx context.Context, name string) error {
	return t.server.use(ctx, t.database(name).number, func(c *connection) error {
		_, err := c.call("FLUSHDB")
		return err
	})
}

func (t *target) Collection(d migrate.Definition) (migrate.Writer, error) {
	return writer{t.database(d.Name)}, nil
}

func (t *target) Close() { t.server.closeIdle() }
