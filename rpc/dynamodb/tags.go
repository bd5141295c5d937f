package dynamodb

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/pb"
)

// DynamoDB's bounds on tags. The lengths are in characters.
const maxTags, longestTagKey, longestTagValue = 50, 128, 256

type tag struct {
	Key   string
	Value *string
}

const tagSigns = "+-=._:/@"

func isTagText(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Number, unicode.Z) && !strings.ContainsRune(tagSigns, r)
	})
}

func (t *table) addTags(tags []tag) error {
	for i, next := range tags {
		switch {
		case next.Value == nil:
			return missing("Tags.Value")
		case !isTagText(next.Key) || !isTagText(*next.Value):
			return invalidParameter("the tag %.128q may have only letters, digits, spaces and the signs %s", next.Key, tagSigns)
		case strings.HasPrefix(next.Key, "aws:"):
			return invalidParameter("the tag %.128q starts with aws:, which is reserved", next.Key)
		case slices.ContainsFunc(tags[:i], func(other tag) bool { return other.Key == next.Key }):
			return invalidParameter("Duplicate Tag Keys provided as input: %s", next.Key)
		}
		t.Tags = append(slices.DeleteFunc(t.Tags, func(old tag) bool { return old.Key == next.Key }), next)
		if err := cmp.Or(
			within("the length of a tag's key", utf8.RuneCountInString(next.Key), 1, longestTagKey),
			within("the length of a tag's value", utf8.RuneCountInString(*next.Value), 0, longestTagValue),
			within("the number of a table's tags", len(t.Tags), 0, maxTags),
		); err != nil {
			return err
		}
	}
	return nil
}

type resource struct{ ResourceArn tableName }

func (r resource) check() error {
	if _, ok := resourceOf(string(r.ResourceArn)); !ok {
		return dynamo.Invalid("Invalid TableArn: %.300q", r.ResourceArn)
	}
	return nil
}

func (c *call) changeTags(of resource, change func(*table) error) ([]byte, error) {
	if err := of.check(); err != nil {
		return nil, err
	}
	return c.redefine(of.ResourceArn, func(_ *query.Reader, t *table, _ *pb.Define) (any, error) { return struct{}{}, change(t) })
}

type tagRequest struct {
	resource
	Tags shortList[tag]
}

func (c *call) tagResource(in *tagRequest) ([]byte, error) {
	if in.Tags == nil {
		return nil, missing("Tags")
	}
	return c.changeTags(in.resource, func(t *table) error { return t.addTags(in.Tags) })
}

type untagRequest struct {
	resource
	TagKeys []string
}

func (c *call) untagResource(in *untagRequest) ([]byte, error) {
	if in.TagKeys == nil {
		return nil, missing("TagKeys")
	}
	return c.changeTags(in.resource, func(t *table) error {
		t.Tags = slices.DeleteFunc(t.Tags, func(old tag) bool { return slices.Contains(in.TagKeys, old.Key) })
		return nil
	})
}

// listTags returns all the tags at once, and so takes no NextToken.
func (c *call) listTags(in *resource) ([]byte, error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	return c.readTable(in.ResourceArn, func(_ *query.Reader, t *table) (any, error) {
		return struct{ Tags []tag }{append([]tag{}, t.Tags...)}, nil
	})
}
