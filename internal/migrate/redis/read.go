package redis

import (
	"context"
	"slices"
	"strconv"

	"github.com/lapse/lapse/internal/migrate"
)

const (
	// maxReads is the most times that a key is read. A key is read again if its type, or the names of its fields,
	// changed since the previous read.
	maxReads = 6
	// maxBatchBytes is the size at which a Get of several keys fails with migrate.ErrTooLarge.
	maxBatchBytes = 2 * migrate.PageBytes
	// noSuchField is what HPEXPIRETIME returns for a field that does not exist.
	noSuchField = -2
)

// Get implements migrate.Reader. Each key is read in one transaction with its deadlines.
func (d database) Get(ctx context.Context, keys []migrate.Key) ([]migrate.Record, error) {
	b := batchRead{divisible: len(keys) > 1}
	for _, key := range keys {
		b.pending = append(b.pending, &candidate{key: key})
	}
	err := d.use(ctx, d.number, func(c *connection) (err error) {
		b.connection = c
		b.offsetMillis, err = c.offset()
		for attempt := 1; err == nil && len(b.pending) > 0; attempt++ {
			if attempt > maxReads {
				return errKeepsChanging
			}
			err = b.readPending(attempt == maxReads)
		}
		return err
	})
	return b.records, err
}

// batchRead is the state of one Get.
type batchRead struct {
	*connection
	offsetMillis int64
	// divisible is set if the caller can ask for fewer keys.
	divisible bool
	pending   []*candidate
	records   []migrate.Record
	bytes     int
}

// readPending reads the pending keys, and leaves pending those that have to be read again.
func (b *batchRead) readPending(isLastAttempt bool) error {
	existing, err := b.measure(b.pending)
	if err != nil {
		return err
	}
	var estimate int64
	for _, k := range existing {
		if k.problem != "" {
			b.records = append(b.records, migrate.Record{Key: k.key, Problem: k.problem})
		} else {
			estimate += k.bytes
		}
	}
	if b.divisible && estimate > maxBatchBytes {
		return migrate.ErrTooLarge
	}
	b.pending, existing = nil, readable(existing)
	counts := make([]int, len(existing))
	for i, k := range existing {
		counts[i] = b.sendRead(k)
	}
	// incomplete has the hashes with a field whose deadline was not asked for.
	incomplete := map[*candidate]*value{}
	size := b.bytes
	for i, k := range existing {
		r, err := b.receiveTransaction(counts[i])
		if err != nil {
			return err
		}
		v, err := b.parse(k, r, counts[i])
		if err != nil {
			return err
		} else if v == nil {
			continue
		}
		if size += v.size(); b.divisible && size > maxBatchBytes {
			return migrate.ErrTooLarge
		}
		if v.typeName == "hash" && b.server.hasFieldDeadlines && !k.updateFields(v) {
			incomplete[k] = v
		} else {
			b.add(v.record(k.key))
		}
	}
	for k, v := range incomplete {
		if !isLastAttempt {
			b.pending = append(b.pending, k)
			continue
		}
		// The hash has had new fields at every attempt, so read the fields' deadlines now, outside the transaction that
		// read their values.
		r, err := b.call(k.fieldDeadlinesCommand()...)
		if err != nil {
			return err
		}
		if b.setFieldDeadlines(v, k.fields, r); len(v.elements) > 0 {
			b.add(v.record(k.key))
		}
	}
	return nil
}

func (b *batchRead) add(r migrate.Record) { b.records, b.bytes = append(b.records, r), b.bytes+r.Size }

// sendRead sends the transaction that reads a key, and returns how many commands it has.
func (b *batchRead) sendRead(k *candidate) int {
	name, read := string(k.key.Raw), valueTypes[k.typeName].read
	deadline := "PTTL"
	if b.server.hasExpireTime {
		deadline = "PEXPIRETIME"
	}
	commands := [][]string{{"TYPE", name}, {"TIME"}, {deadline, name}, slices.Concat(read[:1], []string{name}, read[1:])}
	if k.typeName == "hash" && k.fields != nil {
		commands = append(commands, k.fieldDeadlinesCommand())
	}
	b.sendTransaction(commands)
	return len(commands)
}

func (c *connection) sendTransaction(commands [][]string) {
	c.send("MULTI")
	for _, command := range commands {
		c.send(command...)
	}
	c.send("EXEC")
}

// parse reads the result of sendRead's transaction. It returns no value if the key has gone, has become too large, or
// has changed its type. For a key that is too large it adds a record with that problem, and a key whose type has
// changed is made pending again.
func (b *batchRead) parse(k *candidate, r reply, commands int) (*value, error) {
	switch {
	case r.isError:
		return nil, r.err()
	case r.truncated:
		b.add(migrate.Record{Key: k.key, Problem: tooLarge})
		return nil, nil
	case len(r.items) != commands:
		return nil, errNotRESP
	case !r.items[0].isError && r.items[0].text != k.typeName:
		if r.items[0].text != "none" {
			b.pending = append(b.pending, k)
		}
		return nil, nil
	}
	if i := slices.IndexFunc(r.items, func(item reply) bool { return item.isError }); i >= 0 {
		return nil, r.items[i].err()
	}
	now, deadline, content := timeOf(r.items[1]), r.items[2].integer(), r.items[3]
	if content.null || k.typeName != "string" && len(content.items) == 0 {
		return nil, nil // Before Redis 7, a key can expire during a transaction.
	}
	if k.typeName == "hash" && len(content.items)%2 != 0 {
		return nil, errNotRESP
	}
	v := newValue(k.typeName, content)
	if deadline >= 0 {
		if !b.server.hasExpireTime {
			deadline = min(deadline, latestDeadline) + now.UnixMilli()
		}
		v.deadline = b.toLocal(deadline)
	}
	if len(r.items) > 4 {
		b.setFieldDeadlines(v, k.fields, r.items[4])
	}
	return v, nil
}

// toLocal converts a deadline from the server's clock to this machine's.
func (b *batchRead) toLocal(deadline int64) int64 {
	if deadline >= latestDeadline {
		return latestDeadline
	}
	return max(deadline-b.offsetMillis, never+1)
}

// setFieldDeadlines sets the deadlines of a hash's fields from r, the reply to HPEXPIRETIME for names. It removes from
// the hash the fields that no longer exist.
func (b *batchRead) setFieldDeadlines(v *value, names []string, r reply) {
	replies := make(map[string]int64, len(names))
	for i, item := range r.items[:min(len(r.items), len(names))] {
		replies[names[i]] = item.integer()
	}
	var kept []string
	v.fieldDeadlines = map[string]int64{}
	for pair := range slices.Chunk(v.elements, 2) {
		deadline := replies[pair[0]]
		if deadline > 0 {
			v.fieldDeadlines[pair[0]] = b.toLocal(deadline)
		}
		if deadline != noSuchField {
			kept = append(kept, pair...)
		}
	}
	v.elements = kept
}

func (k *candidate) fieldDeadlinesCommand() []string {
	return append([]string{"HPEXPIRETIME", string(k.key.Raw), "FIELDS", strconv.Itoa(len(k.fields))}, k.fields...)
}

// updateFields stores the names of a hash's fields, and reports whether they were all known before. HPEXPIRETIME has to
// be given the names, so a hash is read at least twice from a server that has that command.
func (k *candidate) updateFields(v *value) (allKnown bool) {
	known := make(map[string]bool, len(k.fields))
	for _, name := range k.fields {
		known[name] = true
	}
	k.fields = v.fields()
	return !slices.ContainsFunc(k.fields, func(name string) bool { return !known[name] })
}
