package redis

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/lapse/lapse/internal/migrate"
)

// database is one database of the source or the target.
type database struct {
	*server
	number int
}

// Scan implements migrate.Reader. Like SCAN, it may give a key more than once.
func (d database) Scan(ctx context.Context, visit func([]migrate.Record) error) error {
	return d.ScanFrom(ctx, nil, func(page []migrate.Record, _ []byte) error { return visit(page) })
}

// ScanFrom implements migrate.Collection. A cursor is the server's run id, a space, and the cursor of SCAN.
func (d database) ScanFrom(ctx context.Context, cursor []byte, visit func([]migrate.Record, []byte) error) error {
	for {
		keys, next, err := d.nextKeys(ctx, cursor)
		if err != nil {
			return err
		}
		for size := migrate.BatchKeys; len(keys) > 0; {
			batch := keys[:min(size, len(keys))]
			page, err := d.Get(ctx, batch)
			if errors.Is(err, migrate.ErrTooLarge) {
				size = len(batch) / 2
				continue
			} else if err != nil {
				return err
			}
			// The cursor advances only with the last batch of the keys that one SCAN has returned.
			if keys = keys[len(batch):]; len(keys) == 0 && next != nil {
				cursor = next
			}
			if err := visit(page, cursor); err != nil {
				return err
			}
		}
		if cursor = next; next == nil {
			return nil
		}
	}
}

// nextKeys makes one call of SCAN, and returns distinct keys. next is nil at the end.
func (d database) nextKeys(ctx context.Context, cursor []byte) (keys []migrate.Key, next []byte, _ error) {
	err := d.use(ctx, d.number, func(c *connection) error {
		runID, position, _ := strings.Cut(string(cursor), " ")
		// Each process of Redis orders the keys in its own way, so a cursor from another process would skip
		// some keys.
		if cursor == nil || runID != c.server.runID {
			position = "0"
		}
		r, err := c.call("SCAN", position, "COUNT", strconv.Itoa(migrate.BatchKeys))
		if err != nil {
			return err
		} else if len(r.items) != 2 || r.truncated {
			return errNotRESP
		}
		if position = r.items[0].text; position != "0" {
			next = []byte(c.server.runID + " " + position)
		}
		var names []string
		for _, item := range r.items[1].items {
			names = append(names, item.text)
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			keys = append(keys, keyOf(name))
		}
		return nil
	})
	return keys, next, err
}
