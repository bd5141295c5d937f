package redis

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/limit"
)

// valueType has the commands for one of the types that Lapse has.
type valueType struct {
	length, add string
	// read is the command that returns the whole value. The key goes after its first word.
	read []string
	// elementBytes is the size that the Redis door counts for each element, in addition to its text. See Size in
	// rpc/redis/value.
	elementBytes int
}

var valueTypes = map[string]valueType{
	"string": {"STRLEN", "SET", []string{"GET"}, 0},
	"hash":   {"HLEN", "HSET", []string{"HGETALL"}, 7},
	"list":   {"LLEN", "RPUSH", []string{"LRANGE", "0", "-1"}, 16},
	"set":    {"SCARD", "SADD", []string{"SMEMBERS"}, 16},
	"zset":   {"ZCARD", "ZADD", []string{"ZRANGE", "0", "-1", "WITHSCORES"}, 36},
}

const (
	// containerBytes is the size that the Redis door counts for any value but a string, in addition to its elements.
	containerBytes = 32
	// never is the deadline of a key or a field that has none.
	never = 0
	// latestDeadline is the latest deadline that is migrated, in the year 9999. Redis accepts times beyond Lapse's
	// range, so a later deadline is reduced to this one.
	latestDeadline = 253_380_000_000_000
)

var tooLarge = fmt.Sprintf("its value is over the %d MiB of a record", limit.Body>>20)

// value is what a key holds. It is the Native of a migrate.Record. Its deadlines are in Unix milliseconds, by this
// machine's clock.
type value struct {
	typeName string
	// elements has the arguments of the type's add command: a string, the elements of a list, the members of a set in
	// sorted order, pairs of a field and its text, or pairs of a score and its member.
	elements       []string
	deadline       int64
	fieldDeadlines map[string]int64
}

// newValue builds a value from the reply to its type's read command.
func newValue(typeName string, r reply) *value {
	v := &value{typeName: typeName}
	for _, item := range r.items {
		v.elements = append(v.elements, item.text)
	}
	switch typeName {
	case "string":
		v.elements = []string{r.text}
	case "set":
		slices.Sort(v.elements)
	case "zset":
		for pair := range slices.Chunk(v.elements, 2) {
			slices.Reverse(pair)
			pair[0] = canonicalScore(pair[0])
		}
	}
	return v
}

// canonicalScore returns the shortest text for a score. Releases of Redis write one number in different ways.
func canonicalScore(text string) string {
	score, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return text
	}
	if score == 0 {
		return "0" // Redis keeps the sign of zero in only some of its encodings.
	}
	return strings.ToLower(strconv.FormatFloat(score, 'g', -1, 64))
}

// fields returns the names of a hash's fields.
func (v *value) fields() (names []string) {
	for pair := range slices.Chunk(v.elements, 2) {
		names = append(names, pair[0])
	}
	return names
}

// size returns the size that the door compares with limit.Body.
func (v *value) size() int {
	if v.typeName == "string" {
		return len(v.elements[0])
	}
	size, overhead := containerBytes, valueTypes[v.typeName].elementBytes
	for i, element := range v.elements {
		switch isFirstOfPair := i%2 == 0; {
		case v.typeName == "hash" && isFirstOfPair:
			size += storedNameBytes(element)
		case v.typeName == "zset" && isFirstOfPair: // The overhead includes the score.
		default:
			size += len(element) + overhead
		}
	}
	return size
}

// storedNameBytes returns the size of a field's name in Lapse, which writes some bytes as %XX.
func storedNameBytes(name string) int {
	size := max(len(name), 1)
	if name == "_id" || strings.HasPrefix(name, "$") {
		size += 2
	}
	for name != "" {
		r, width := utf8.DecodeRuneInString(name)
		if name = name[width:]; r == utf8.RuneError || unicode.IsControl(r) || strings.ContainsRune("%.,", r) {
			size += 2 * width
		}
	}
	return size
}

// record returns the record for a key that has this value.
func (v *value) record(key migrate.Key) migrate.Record {
	r := migrate.Record{Key: key, Size: v.size(), Native: v}
	switch {
	case r.Size > limit.Body:
		return migrate.Record{Key: key, Problem: tooLarge}
	case len(v.fieldDeadlines) > limit.OwnFieldDeadlines:
		r.Problem = fmt.Sprintf("over %d of its fields have a deadline", limit.OwnFieldDeadlines)
	}
	deadline := v.deadline
	if count := len(v.fieldDeadlines); count > 0 && count == len(v.elements)/2 {
		// Every field has a deadline, so the key expires with its last field at the latest.
		if last := slices.Max(slices.Collect(maps.Values(v.fieldDeadlines))); deadline == never || last < deadline {
			deadline = last
		}
	}
	if deadline != never {
		r.Deadline = time.UnixMilli(deadline)
	}
	return r
}

// equalRecords reports whether two records have the same value and, within the tolerance, the same deadlines.
func equalRecords(first, second migrate.Record, tolerance time.Duration) bool {
	a, aIsRead := first.Native.(*value)
	b, bIsRead := second.Native.(*value)
	switch {
	case !aIsRead || !bIsRead || a.typeName != b.typeName || !equalDeadlines(a.deadline, b.deadline, tolerance):
		return false
	case a.typeName == "hash":
		return hasFieldsOf(a, b, tolerance) && hasFieldsOf(b, a, tolerance)
	}
	return slices.Equal(a.elements, b.elements)
}

// hasFieldsOf reports whether the hash a has every field of the hash b. The hash a may lack the fields that are about
// to expire.
func hasFieldsOf(a, b *value, tolerance time.Duration) bool {
	texts := make(map[string]string, len(a.elements)/2)
	for pair := range slices.Chunk(a.elements, 2) {
		texts[pair[0]] = pair[1]
	}
	soon := time.Now().Add(tolerance).UnixMilli()
	for pair := range slices.Chunk(b.elements, 2) {
		name, deadline := pair[0], b.fieldDeadlines[pair[0]]
		text, exists := texts[name]
		if !exists && deadline != never && deadline <= soon {
			continue
		}
		if !exists || text != pair[1] || !equalDeadlines(a.fieldDeadlines[name], deadline, tolerance) {
			return false
		}
	}
	return true
}

func equalDeadlines(a, b int64, tolerance time.Duration) bool {
	return (a == never) == (b == never) && max(a-b, b-a) <= tolerance.Milliseconds()
}

func keyOf(name string) migrate.Key { return migrate.Key{ID: strconv.Quote(name), Raw: []byte(name)} }

// keyProblem says why Lapse cannot have a key, or returns "".
func keyProblem(key migrate.Key) string {
	switch {
	case len(key.Raw) == 0:
		return "the key is empty"
	case len(key.Raw) > limit.Key:
		return fmt.Sprintf("the key is over %d KiB", limit.Key>>10)
	}
	return ""
}
