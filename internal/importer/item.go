package importer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/dynamo"
)

// isItem reports whether every member is an attribute with one of DynamoDB's types.
func (m members) isItem() bool {
	for _, attribute := range m {
		typed := membersOf(attribute)
		for name := range typed {
			if !dynamo.IsType(name) {
				return false
			}
		}
		if len(typed) != 1 {
			return false
		}
	}
	return len(m) > 0
}

// request returns the kind and the members of one request of a batch or a transaction, or "" for any other row.
func (m members) request() (kind string, _ members) {
	if len(m) != 1 {
		return "", nil
	}
	for _, kind := range []string{"PutRequest", "Put", "DeleteRequest", "Delete", "Update", "ConditionCheck"} {
		if m[kind] == nil {
			continue
		}
		if inner := membersOf(m[kind]); membersOf(inner["Item"]).isItem() || membersOf(inner["Key"]).isItem() {
			return kind, inner
		}
	}
	return "", nil
}

var (
	// conditionMembers are the members that make a put conditional on the stored item.
	conditionMembers = []string{"ConditionExpression", "Expected"}
	// itemSiblings are the members that may appear together with Item, in the output of get-item or the input
	// of put-item.
	itemSiblings = slices.Concat(ignoredMembers, conditionMembers, []string{
		"Item", "TableName", "ExpressionAttributeNames", "ExpressionAttributeValues", "ConditionalOperator", "ReturnValues", "ReturnValuesOnConditionCheckFailure",
	})
)

// wrapsItem reports whether the row's item is its member Item, and not the row itself.
func (m members) wrapsItem() bool {
	if m["Item"] == nil {
		return false
	}
	for name := range m {
		if !slices.Contains(itemSiblings, name) {
			return false
		}
	}
	return len(m) == 1 || !m.isItem()
}

// isDynamoDB reports whether a row is an item, with or without a wrapping.
func (m members) isDynamoDB() bool {
	kind, _ := m.request()
	return kind != "" || m.isItem() || m.wrapsItem() && membersOf(m["Item"]).isItem()
}

// unwrap returns the item of a row, and its table if the row names one.
func unwrap(object []byte, m members) (item []byte, table string, err error) {
	kind, inner := m.request()
	if kind != "" {
		m = inner
	} else if !m.wrapsItem() {
		return object, "", nil
	}
	if m["TableName"] != nil && json.Unmarshal(m["TableName"], &table) != nil {
		return nil, "", errors.New("its TableName is not text")
	}
	switch {
	case m["Item"] == nil:
		err = fmt.Errorf("it is a request of the kind %s, and an import only writes whole items; send it with the aws command", kind)
	case slices.ContainsFunc(conditionMembers, func(name string) bool { return m[name] != nil }):
		err = errors.New("it has a condition, which an import does not check; remove that, or send it with the aws command")
	}
	return m["Item"], tableName(table), err
}

// readItem returns the item of a row as a document, and its table if the row names one.
func readItem(object []byte) (doc bson.Raw, table string, err error) {
	m := membersOf(object)
	if m == nil {
		if _, err := document.FromJSON(object); err != nil {
			return nil, "", err
		}
	}
	if object, table, err = unwrap(object, m); err == nil {
		doc, err = dynamo.ParseItem(object)
	}
	return doc, table, err
}
