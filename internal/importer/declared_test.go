package importer

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/dynamo"
)

// intoTable reads a file for a table whose key is id, and which has an index on x.
func intoTable(t *testing.T, id, x dynamo.Type, file string, o Options, policy []client.Rule, want ...string) {
	t.Helper()
	r := must(compileRules(policy))
	r.table, r.indexKeys = dynamo.TableKey{{Name: "id", Type: id}}, []dynamo.KeyAttribute{{Name: "x", Type: x}}
	expect(t, file, transcriptUnder(strings.NewReader(file), o, r), want...)
}

func TestColumnsTakeTheTypesThatATableDeclares(t *testing.T) {
	const wide = "12345678901234567890123456789012345678"
	for _, c := range []struct {
		id, x dynamo.Type
		file  string
		want  []string
	}{
		{"S", "S", "id,X,n\n1,10115,10115", []string{`1 {"id":"1","x":"10115","n":10115}`}},
		{"S", "S", "id,x\na,2040-03-01T09:30:00Z\nb,NULL\nc,", []string{`a {"id":"a","x":"2040-03-01T09:30:00Z"}`, `b {"id":"b","x":"NULL"}`, `c {"id":"c"}`}},
		{"S", "S", "id\nObjectId(65a1b2c3d4e5f60718293a4b)", []string{`ObjectId(65a1b2c3d4e5f60718293a4b) {"id":"ObjectId(…`}},
		{"N", "N", "Report\nID,x\n007,010\n8,NULL\n9,many\nten,1\n" + wide + ",1.5", []string{
			"line 1: left out…", `7 {"id":7,"x":10}`, `8 {"id":8}`, `line 5: x: "many" is not a number…declares the type N`,
			`line 6: id: "ten" is not a number…`, wide + ` {"id":{"$binary"…"x":1.5}`,
		}},
		{"N", "N", "id;x\n1;1.234,5", []string{`1 {"id":1,"x":1234.5}`}},
		{"N", "N", "id,x\n1,\"1,234\"\n2,007", []string{`stop: line 2: "1,234" can be read in two ways…--decimal comma`}},
		{"N", "N", "id\n1.23457E+15", []string{"line 2: …a spreadsheet has rounded…"}},
		{"B", "B", "id,x\nYQ==,1234\n?,", []string{`a {"id":{"$binary":{"base64":"YQ==",…"x":{"$binary":{"base64":"1234",…`, `line 3: id: "?" is not base64…`}},
		// The server has not reported the type of the index's key.
		{"S", "", "id,x\na,2040-03-01T09:30:00Z", []string{`a {"id":"a","x":"2040-03-01T09:30:00Z"}`}},
		{"S", "", "id,x\na,10115", []string{`warning: the column "x" is the key of an index…--text "x"`, `a {"id":"a","x":10115}`}},
	} {
		intoTable(t, c.id, c.x, c.file, Options{}, nil, c.want...)
	}
	intoTable(t, "S", "", "id,x\na,1", Options{Text: []string{"x"}}, nil, `a {"id":"a","x":"1"}`)
	intoTable(t, "S", "N", "id,x\na,1", Options{Text: []string{"x"}}, nil, `stop: the table declares "x" as N…`)

	const dated = "id,x\na,2031-01-25 10:30"
	ttl := []client.Rule{{Name: "ttl", Field: "x", Format: client.DynamoDB, KeepInvalid: true}}
	intoTable(t, "S", "N", dated, Options{Zone: time.UTC}, ttl, `a {"id":"a","x":1927103400}`)
	intoTable(t, "S", "S", dated, Options{Zone: time.UTC}, ttl, `a {"id":"a","x":"2031-01-25 10:30"}`)
	intoTable(t, "S", "N", dated, Options{}, ttl, "stop: line 2: …--time-zone…")
}

func TestIDOfACSVIsWhatDriversLookFor(t *testing.T) {
	const hex = "65a1b2c3d4e5f60718293a4b"
	const file = "_id\n7\n-9007199254740993\n007\nada\n=1\n" + hex + "\nObjectId(" + hex + ")"
	o := Options{Collection: "app.c", Key: []string{}}
	reads(t, file, o, `7 {"_id":7}`, `-9007199254740993 {"_id":-9007199254740993}`, `007 {"_id":"007"}`, `ada {"_id":"ada"}`, `="=1" {"_id":"=1"}`,
		hex+` {"_id":{"$oid":"`+hex+`"}}`, hex+` {"_id":{"$oid":"`+hex+`"}}`)
	reads(t, "_id\n7.0\n1.10\n.0", o, `7 {"_id":7}`, `1.10 {"_id":"1.10"}`, `.0 {"_id":".0"}`)
	o.Text = []string{"_id"}
	reads(t, "_id\n7", o, `="7" {"_id":"7"}`)
	reads(t, "_id\n7", Options{Collection: "c", Key: []string{}}, `7 {"_id":"7"}`)
}
