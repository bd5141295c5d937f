package redis

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/lapse/lapse/internal/migrate"
)

// commandElements is the most elements in one command. It is even, so that pairs stay together.
const commandElements = 10_000

// writer is a database of the target.
type writer struct{ database }

// Put implements migrate.Writer. Each key is written in one transaction with its deadlines, which Lapse applies as one
// write. So no reader sees a key without its deadline, and a collection with a maximum TTL accepts it.
func (w writer) Put(ctx context.Context, records []migrate.Record) (map[string]migrate.Refusal, error) {
	if len(records) == 0 {
		return nil, nil
	}
	refusals := map[string]migrate.Refusal{}
	err := w.use(ctx, w.number, func(c *connection) error {
		offset, err := c.offset()
		if err != nil {
			return err
		}
		counts := make([]int, len(records))
		for i, r := range records {
			commands := r.Native.(*value).commands(string(r.Key.Raw), offset)
			c.sendTransaction(commands)
			counts[i] = len(commands)
		}
		for i, r := range records {
			result, err := c.receiveTransaction(counts[i])
			if err != nil {
				return err
			}
			if failed := slices.IndexFunc(result.items, func(item reply) bool { return item.isError }); failed >= 0 {
				result = result.items[failed]
			}
			if reason, refused := strings.CutPrefix(result.text, "EXECABORT Transaction discarded because of: "); refused && result.isError {
				refusals[r.Key.ID] = migrate.Refusal{Reason: reason}
			} else if hasCode(result.err(), "ERR") {
				refusals[r.Key.ID] = migrate.Refusal{Reason: strings.TrimPrefix(result.text, "ERR ")}
			} else if result.isError {
				return result.err()
			}
		}
		return nil
	})
	return refusals, err
}

// commands returns the commands that give a key this value, on a server whose clock is offset milliseconds ahead.
func (v *value) commands(key string, offset int64) (all [][]string) {
	format := func(deadline int64) string {
		if deadline != latestDeadline {
			deadline = max(deadline+offset, 1)
		}
		return strconv.FormatInt(deadline, 10)
	}
	if v.typeName != "string" {
		all = append(all, []string{"DEL", key})
	}
	for elements := range slices.Chunk(v.elements, commandElements) {
		all = append(all, append([]string{valueTypes[v.typeName].add, key}, elements...))
	}
	if v.deadline == never {
		all = append(all, []string{"PERSIST", key}) // The key would otherwise get the collection's default TTL.
	} else {
		all = append(all, []string{"PEXPIREAT", key, format(v.deadline)})
	}
	for name, deadline := range v.fieldDeadlines {
		all = append(all, []string{"HPEXPIREAT", key, format(deadline), "FIELDS", "1", name})
	}
	return all
}

// Delete implements migrate.Writer.
func (w writer) Delete(ctx context.Context, keys []migrate.Key) error {
	var names []string
	for _, key := range keys {
		if keyProblem(key) == "" {
			names = append(names, string(key.Raw))
		}
	}
	for batch := range slices.Chunk(names, migrate.BatchKeys) {
		err := w.use(ctx, w.number, func(c *connection) error {
			_, err := c.call(append([]string{"DEL"}, batch...)...)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
