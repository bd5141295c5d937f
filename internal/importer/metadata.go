package importer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// This file reads the .metadata.json that mongodump writes beside each .bson file, so that an import does not
// silently lose the expiry that a collection's TTL indexes gave it.

// ttlIndex is a TTL index of a dumped collection.
type ttlIndex struct {
	name, field string
	seconds     int64
	// when is the filter of a partial index, as JSON.
	when []byte
}

// checkDumpTTL refuses a file of mongodump that has a TTL index for which the collection has no rule.
// An option that gives the rows a deadline, or says that they have none, takes the place of the rule.
func checkDumpTTL(o *Options, r rules) error {
	base, isDump := strings.CutSuffix(strings.TrimSuffix(o.FileName, ".gz"), ".bson")
	if !isDump || o.Deadline != nil || o.ExpiresField != "" {
		return nil
	}
	const without = "give --persist, or another deadline with --ttl, --expires-at or --expires-field"
	for _, path := range []string{base + ".metadata.json", base + ".metadata.json.gz"} {
		indexes, err := readTTLIndexes(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot read the TTL indexes in %s: %w; to import without them, %s", path, err, without)
		}
		commands := ""
		for _, x := range indexes {
			if !r.coverTTLIndex(x, o) {
				commands += "\n\t" + x.command(o.Collection)
			}
		}
		if commands != "" {
			return fmt.Errorf("%s has a TTL index for which %s has no rule, so its documents would not expire as they did. First run:%s\nTo import without that, %s",
				path, o.Collection, commands, without)
		}
	}
	return nil
}

func readTTLIndexes(path string) (indexes []ttlIndex, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // The file was only read, so an error does not matter.
	t, err := unpack(file)
	if err == nil {
		t, err = decode(t, "")
	}
	var metadata struct {
		Indexes []dumpedIndex
		// Options has an expireAfterSeconds if the collection is clustered, and then expires by its _id.
		Options dumpedIndex
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(t, maxRowBytes)).Decode(&metadata)
	}
	if err != nil {
		return nil, err
	}
	metadata.Options.Name, metadata.Options.Key = "clustered", map[string]any{defaultKey: 1}
	for _, dumped := range append(metadata.Indexes, metadata.Options) {
		// MongoDB expires nothing by a compound index.
		if dumped.ExpireAfterSeconds == nil || len(dumped.Key) != 1 {
			continue
		}
		x, err := dumped.parse()
		if err != nil {
			return nil, fmt.Errorf("the index %.80q: %w", dumped.Name, err)
		}
		indexes = append(indexes, x)
	}
	return indexes, nil
}

// dumpedIndex is an index as the metadata has it, with values in Extended JSON.
type dumpedIndex struct {
	Name                                        string
	Key                                         map[string]any
	ExpireAfterSeconds, PartialFilterExpression json.RawMessage
}

func (d dumpedIndex) parse() (x ttlIndex, err error) {
	x.name = d.Name
	for field := range d.Key {
		x.field = field
	}
	if d.PartialFilterExpression != nil {
		if x.when, err = normalFilter(d.PartialFilterExpression); err != nil {
			return x, err
		}
	}
	var doc bson.Raw
	if doc, err = readExtendedJSON(fmt.Appendf(nil, `{"v":%s}`, d.ExpireAfterSeconds)); err != nil {
		return x, err
	}
	var isNumber bool
	if x.seconds, _, isNumber = document.Integer(document.Field(doc, "v")); !isNumber || x.seconds < 0 {
		return x, fmt.Errorf("expireAfterSeconds is %.40s, and not a number of seconds", d.ExpireAfterSeconds)
	}
	return x, nil
}

// normalFilter returns a filter in one canonical form of JSON, so that filters can be compared.
func normalFilter(filter []byte) ([]byte, error) {
	doc, err := readExtendedJSON(filter)
	if err != nil {
		return nil, err
	}
	return document.ToJSON(doc), nil
}

// coverTTLIndex reports whether one of the collection's rules takes the place of a TTL index. Such a rule counts from
// the index's field, for the documents that the index covers. The rule's duration may differ, since that is the
// user's choice.
func (r rules) coverTTLIndex(x ttlIndex, o *Options) bool {
	if r.lifetime && o.CreatedField == x.field || r.idle && o.UpdatedField == x.field {
		return true
	}
	return slices.ContainsFunc(r.fields, func(rule fieldRule) bool {
		when, isPartial := rule.When.(json.RawMessage)
		normal, _ := normalFilter(when) // The rule has been compiled, so this fails only if it has no filter.
		return rule.Field == x.field && (!isPartial || rule.Name == x.name || bytes.Equal(normal, x.when))
	})
}

// command returns the lapse command that sets the same rule as creating this TTL index through the MongoDB door would.
func (x ttlIndex) command(collection string) string {
	command := fmt.Sprintf("lapse policy set %s --name %s --field %s", shellWord(collection), shellWord(x.name), shellWord(x.field))
	if x.seconds > 0 {
		command += fmt.Sprintf(" --after %ds", x.seconds)
	}
	command += " --format date --on-invalid keep"
	if x.when != nil {
		command += " --when " + shellWord(string(x.when))
	}
	return command
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

// shellWord quotes text so that a shell reads it as one word.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
