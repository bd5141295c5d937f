package redis

import (
	"fmt"
	"slices"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/limit"
)

// A value is measured before it is read. Reading a huge one would block the source, and fill its memory with the reply.

// maxMemoryUsage is more than Redis needs for any value that fits into a record.
const maxMemoryUsage = 32 * limit.Body

// candidate is a key that is about to be read.
type candidate struct {
	key      migrate.Key
	typeName string
	// problem, if not empty, says why the value is not to be read.
	problem string
	// bytes is an estimate of the value's size.
	bytes int64
	// fields has the names that a hash had when it was last read.
	fields []string
}

// measure finds the types and the sizes of some keys, and returns those that exist.
func (c *connection) measure(all []*candidate) ([]*candidate, error) {
	err := c.askEach(all, func(k *candidate) []string { return []string{"TYPE", string(k.key.Raw)} }, func(k *candidate, r reply) error {
		k.typeName, k.problem = r.text, keyProblem(k.key)
		if _, known := valueTypes[k.typeName]; !known && k.problem == "" {
			k.problem = fmt.Sprintf("it is of the type %s, which Lapse does not have", k.typeName)
		}
		return r.err()
	})
	if err != nil {
		return nil, err
	}
	// A key whose name nameBounds has truncated cannot be looked up. It is assumed to exist, unless the server is
	// Lapse.
	isLapse := c.server.clusterID != ""
	all = slices.DeleteFunc(all, func(k *candidate) bool {
		return k.typeName == "none" && (isLapse || len(k.key.Raw) < nameBounds.text)
	})

	err = c.askEach(readable(all), func(k *candidate) []string {
		return []string{valueTypes[k.typeName].length, string(k.key.Raw)}
	}, func(k *candidate, r reply) error {
		if k.bytes = r.integer() * int64(max(valueTypes[k.typeName].elementBytes, 1)); k.bytes > limit.Body {
			k.problem = tooLarge
		}
		if hasCode(r.err(), "WRONGTYPE") {
			return nil // The key's type has changed, which the later read of its value will notice.
		}
		return r.err()
	})
	if err != nil || isLapse { // No value in Lapse is too large.
		return all, err
	}

	containers := slices.DeleteFunc(readable(all), func(k *candidate) bool { return k.typeName == "string" })
	return all, c.askEach(containers, func(k *candidate) []string {
		return []string{"MEMORY", "USAGE", string(k.key.Raw), "SAMPLES", "0"}
	}, func(k *candidate, r reply) error {
		// If the server refuses the command, the value is read, and valueBounds limits what is kept of it.
		if k.bytes = max(k.bytes, r.integer()); k.bytes > maxMemoryUsage {
			k.problem = tooLarge
		}
		return nil
	})
}

func readable(all []*candidate) []*candidate {
	return slices.DeleteFunc(slices.Clone(all), func(k *candidate) bool { return k.problem != "" })
}

// askEach sends one command for each candidate in a pipeline, and gives handle the replies.
func (c *connection) askEach(all []*candidate, command func(*candidate) []string, handle func(*candidate, reply) error) error {
	for _, k := range all {
		c.send(command(k)...)
	}
	for _, k := range all {
		r, err := c.receive(nameBounds)
		if err == nil {
			err = handle(k, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
