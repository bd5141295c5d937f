package importer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// An envelope is a JSON object around many items, as the aws command prints or takes:
//
//	{"Items": [ROW, …]}                   scan, query, execute-statement
//	{"Responses": [ROW, …]}               transact-get-items, batch-execute-statement
//	{"Responses": {TABLE: [ROW, …]}}      batch-get-item
//	{"TransactItems": [ROW, …]}           transact-write-items
//	{"RequestItems": {TABLE: [ROW, …]}}   batch-write-item; also under UnprocessedItems
//	{TABLE: [ROW, …]}                     batch-write-item --request-items
//
// A file may hold several envelopes. The unwrap function takes the item from a ROW.
var (
	rowMembers = []string{"Items", "Responses", "TransactItems", "RequestItems", "UnprocessedItems"}
	// If one of these members is not empty, the envelope is not the last page, and items are missing.
	continuationMembers = []string{"LastEvaluatedKey", "NextToken", "UnprocessedKeys"}
	ignoredMembers      = []string{
		"Count", "ScannedCount", "ConsumedCapacity", "ItemCollectionMetrics", "ResponseMetadata", "$metadata",
		"ReturnConsumedCapacity", "ReturnItemCollectionMetrics", "ClientRequestToken",
	}
)

// These patterns match what follows a member's name. They look only at the start of the first row, which may be longer
// than the head of the file. emptyPage matches an empty array, and writeRequests an array that starts with a PutRequest
// or a DeleteRequest. typedRows matches an array, alone or under a table's name, whose first row that is not empty has
// a value with a DynamoDB type within three levels.
var (
	emptyPage     = regexp.MustCompile(`^\s*:\s*\[\s*\]`)
	writeRequests = regexp.MustCompile(`^\s*:\s*\[\s*\{\s*"(Put|Delete)Request"\s*:\s*\{`)
	typedRows     = regexp.MustCompile(`^\s*:\s*(\{\s*("[^"]*"\s*:\s*\[\s*\]\s*,\s*)*"[^"]*"\s*:\s*)?\[\s*(\{\s*\}\s*,\s*)*` +
		`(\{\s*("(TableName|ConditionExpression)"\s*:\s*"[^"]*"\s*,\s*)*"([^"\\]|\\.)*"\s*:\s*){1,3}\{\s*"(S|N|B|SS|NS|BS|M|L|NULL|BOOL)"\s*:`)
)

// isEnvelope reports whether a file starts with an envelope. An object with a member that no envelope has is a row,
// even if it also has a member called Items.
func isEnvelope(head []byte) (found bool) {
	d := jsontext.NewDecoder(bytes.NewReader(head), lenient)
	if token, err := d.ReadToken(); err != nil || token.Kind() != '{' {
		return false
	}
	for {
		token, err := d.ReadToken()
		if err != nil || token.Kind() == '}' {
			return found
		}
		switch name, rest := token.String(), head[d.InputOffset():]; {
		case writeRequests.Match(rest), name == "ScannedCount", name == "LastEvaluatedKey", name == "UnprocessedKeys":
			found = true
		case slices.Contains(rowMembers, name):
			found = found || name == "TransactItems" || typedRows.Match(rest) || name == "Items" && emptyPage.Match(rest)
		case !slices.Contains(ignoredMembers, name) && !slices.Contains(continuationMembers, name):
			return false
		}
		if d.SkipValue() != nil {
			return found
		}
	}
}

// envelopeReader splits envelopes into their rows, and holds one row at a time.
type envelopeReader struct {
	*jsonStream
	// table is the name of the array that is being read, if that is a table's.
	table string
	// continuation is the name of the member, such as LastEvaluatedKey, with which the latest envelope says that more
	// items follow. It is empty if there is none.
	continuation string
}

func (e *envelopeReader) split(r *row) ([]byte, error) {
	d := e.decoder
	for {
		var err error
		switch inside, _ := d.StackIndex(d.StackDepth()); {
		case d.PeekKind() == '}' || d.PeekKind() == ']':
			_, err = d.ReadToken()
		case inside == '[':
			r.table = e.table
			return e.row(r)
		case inside == '{':
			err = e.member()
		default:
			err = e.begin()
		}
		if err != nil {
			return nil, e.describe(err)
		}
		e.done = d.InputOffset()
	}
}

// begin enters the next envelope. At the end of the file, it fails if the last envelope says that more items follow.
// Earlier envelopes may say so, since the file may hold all the pages of one scan.
func (e *envelopeReader) begin() error {
	token, err := e.decoder.ReadToken()
	switch {
	case errors.Is(err, io.EOF) && e.continuation != "":
		return fmt.Errorf("the file is only a part of the answer, since its last page has a %s; "+
			"import the rest too, or run the aws command again without --limit, --max-items and --no-paginate", e.continuation)
	case err == nil && token.Kind() != '{':
		return e.unexpected("a value that is not an object")
	}
	e.continuation = ""
	return err
}

// member reads the name of an object's next member. If the member holds rows, it steps into the member's value.
// Otherwise it skips the value.
func (e *envelopeReader) member() error {
	d := e.decoder
	outermost := d.StackDepth() == 1
	token, err := d.ReadToken()
	if err != nil {
		return err
	}
	name := token.String()
	switch kind := d.PeekKind(); {
	case outermost && slices.Contains(continuationMembers, name):
		value, err := d.ReadValue()
		if len(bytes.Trim(value, "{}\" \t\r\n")) > 0 && kind != 'n' {
			e.continuation = name
		}
		return err
	// An array under an ignored name is treated as the rows of a table of that name, except under ConsumedCapacity,
	// which can itself be an array. The kind 'n' is null.
	case outermost && slices.Contains(ignoredMembers, name) && (kind != '[' || name == "ConsumedCapacity"), kind == 'n':
		_, err = d.ReadValue()
	case outermost && slices.Contains(rowMembers, name) && (kind == '[' || kind == '{'):
		e.table = ""
		_, err = d.ReadToken()
	case kind == '[':
		e.table = tableName(name)
		_, err = d.ReadToken()
	default:
		if _, err = d.ReadValue(); err == nil {
			err = e.unexpected(fmt.Sprintf("the field %.80q", name))
		}
	}
	return err
}

func (e *envelopeReader) unexpected(what string) error {
	return fmt.Errorf("line %d: the file starts as the aws command's JSON, in which %s does not belong; "+
		"to import each object as it is, give --format json", e.lineAt(e.decoder.InputOffset()), what)
}

// tableName returns a table's name, given the name or the table's ARN.
func tableName(nameOrARN string) string {
	if _, name, isARN := strings.Cut(nameOrARN, ":table/"); isARN {
		return name
	}
	return nameOrARN
}
