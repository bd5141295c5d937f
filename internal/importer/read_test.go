package importer

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/humantime"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// transcript returns a line for each record, refusal and remark, and for the error that ends the file.
func transcript(in io.Reader, o Options, policy ...client.Rule) []string {
	if o.Key == nil {
		o.Key = []string{"id"}
	}
	return transcriptUnder(in, o, must(compileRules(policy)))
}

func transcriptUnder(in io.Reader, o Options, rules rules) (lines []string) {
	r, err := newReader(in, &o, rules)
	for err == nil {
		var rec *record
		if rec, err = r.next(); err != nil {
			break
		}
		lines = append(lines, rec.remarks...)
		if rec.problem != nil {
			lines = append(lines, fmt.Sprintf("%v: %v", rec.Place, rec.problem))
			continue
		}
		line := fmt.Sprintf("%s %s", rec.Key, document.ToExactJSON(rec.Body))
		if !rec.Deadline.IsZero() {
			line += " until " + rec.Deadline.UTC().Format(time.RFC3339Nano)
		}
		lines = append(lines, line)
	}
	if !errors.Is(err, io.EOF) {
		lines = append(lines, "stop: "+err.Error())
	}
	return lines
}

// expect compares lines. A wanted one may have … for any text.
func expect(t *testing.T, name string, got []string, want ...string) {
	t.Helper()
	ok := len(got) == len(want)
	for i := 0; ok && i < len(want); i++ {
		parts, rest := strings.Split(want[i], "…"), got[i]
		ok = strings.HasPrefix(rest, parts[0]) && strings.HasSuffix(rest, parts[len(parts)-1]) && (len(parts) > 1 || rest == want[i])
		for _, part := range parts {
			var found bool
			_, rest, found = strings.Cut(rest, part)
			ok = ok && found
		}
	}
	if !ok {
		t.Errorf("%.200q\n got: %.2000s\nwant: %s", name, strings.Join(got, "\n      "), strings.Join(want, "\n      "))
	}
}

func reads(t *testing.T, file string, o Options, want ...string) {
	t.Helper()
	expect(t, file, transcript(strings.NewReader(file), o), want...)
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(io.WriteString(w, text))
	must(0, w.Close())
	return out.String()
}

func savedForms(clean string) []string {
	return []string{
		clean, gzipped(clean), byteOrderMark + clean, strings.TrimSpace(clean), "\n\n" + clean + "\n \n",
		strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, "\n", "\r\r\n"),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		gzipped(must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean))),
	}
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	const clean = "id,name,sum,ends\n00123,José,1234.5,2031-01-25T10:30:00Z\n7,\"Lovelace, Ada\",-2,2031-02-03T20:00:00Z\n"
	want := []string{
		`00123 {"id":"00123","name":"José","sum":1234.5,"ends":{"$date":"2031-01-25T10:30:00.000Z"}} until 2031-01-25T10:30:00Z`,
		`7 {"id":"7","name":"Lovelace, Ada","sum":-2,"ends":{"$date":"2031-02-03T20:00:00.000Z"}} until 2031-02-03T20:00:00Z`,
	}
	o := Options{ExpiresField: "ends", Zone: time.UTC}
	for _, file := range append(savedForms(clean),
		"sep=;\nID;name;sum;Ends;;\n;;;;;\n00123;José;1.234,5;25.01.2031 10:30;;\n7;Lovelace, Ada;-2;03.02.2031 20:00;;\n",
		"id\tname\tsum\tends\n00123\tJosé\t1,234.5\t1/25/2031 10:30 AM\n7\tLovelace, Ada\t−2\t2/3/2031 8:00 PM\n",
		"id, name, sum, ends\n00123 , José, 1234.5, 25/01/2031 10:30\n7, \"Lovelace, Ada\", -2, 03/02/2031 20:00\n\x1a",
		"\"id\"|\"name\"|\"sum\"|\"ends\"\n\"00123\"|José|\"1234.5\"|25-Jan-31 10:30\n7|Lovelace, Ada|-2|Monday, February 3, 2031 at 8:00 pm\n",
	) {
		reads(t, file, o, want...)
	}
	reads(t, "ID,,,\nMade \"today,,,\n,,,\n"+clean, o, append([]string{`line 1: left out…"ID"`, `line 2: left out…`}, want...)...)
	reads(t, clean+byteOrderMark+clean, o, want[0], want[1], "line 4: left out, since it repeats the header", want[0], want[1])
	latin := must(charmap.Windows1252.NewEncoder().String(clean))
	reads(t, latin, o, "line 2: …--encoding windows-1252", want[1])
	reads(t, byteOrderMark+latin, o, "line 2: …not UTF-8…", want[1])
	o.Encoding = "windows-1252"
	reads(t, latin, o, want...)
}

func TestJSONInEveryLayout(t *testing.T) {
	const a, b = `{"id":"é","n":[1]}`, `{"id":2.0}`
	for _, clean := range []string{
		a + "\n" + b + "\n", "[" + a + "," + b + "]", "[\n" + a + ",\n" + b + "\n]\n", a + b, "[" + a + "]\n[]\n[" + b + "]\n",
		"{\n \"id\": \"é\",\n \"n\": [\n 1]\n}\n" + b + "\n", "{\"id\": \"é\",\n \"n\": [1]}\n" + b + "\n",
	} {
		for _, file := range savedForms(clean) {
			reads(t, file, Options{}, "é "+a, "2 "+b)
		}
	}
}

func TestColumnsHaveOneType(t *testing.T) {
	for file, want := range map[string][]string{
		"id,zip\na,12345\nb,00123": {`a {"id":"a","zip":"12345"}`, `b {"id":"b","zip":"00123"}`},
		"id,a,b,c,d,e\nk,+4930123,12E3,192.168.100.200,1.2.30,12345678901234567890": {`k {"id":"k","a":"+4930123","b":"12E3","c":"192.168.100.200","d":"1.2.30","e":"12345678901234567890"}`},
		"id,on,user.name,user.age,,No.\nk,TRUE,\" Ada \",,x,5\" pipe":               {`k {"id":"k","on":true,"user":{"name":" Ada "},"column_5":"x","No.":"5\" pipe"}`},
		"id,s\nk,\" a\nb \"":                     {`k {"id":"k","s":" a\nb "}`},
		"id,a,a.b\nk,1,2":                        {`k {"id":"k","a":1,"a.b":2}`},
		"id,n\na,1\nb,n/a":                       {`a {"id":"a","n":1}`, `line 3: warning: n: "n/a" is not a number…`, `b {"id":"b","n":"n/a"}`},
		"id,n\na,1\nb,(2)":                       {`the column "n" stays text, since in line 3…`, `a {"id":"a","n":"1"}`, `b {"id":"b","n":"(2)"}`},
		"id,born\na,01/02/1990":                  {`the column "born" stays text…--date-order…--time-zone…`, `a {"id":"a","born":"01/02/1990"}`},
		"id,n\nTotal,1":                          {`line 2: warning: id is "Total"…`, `Total {"id":"Total","n":1}`},
		"id,n\na,1.234":                          {`a {"id":"a","n":1.234}`},
		"id;n;m\na;1.234;0,5":                    {`a {"id":"a","n":1234,"m":0.5}`},
		"id;n\na;1.234":                          {`stop: line 2: "1.234" can be read in two ways…--decimal…--text "n"`},
		"id,n\na,\"1,234\"":                      {`stop: line 2: "1,234" can be read in two ways…`},
		"id,n\na,\"1,2\"":                        {`stop: line 2: "1,2" can be read in two ways…`},
		"id,n\n1.23457E+15,1":                    {"line 2: …a spreadsheet has rounded…"},
		"id\nObjectId(65a1b2c3d4e5f60718293a4b)": {`65a1b2c3d4e5f60718293a4b {"id":{"$oid":"65a1b2c3d4e5f60718293a4b"}}`},
	} {
		reads(t, file, Options{}, want...)
	}
	reads(t, "id;n;m\na;1.234;1.10", Options{Decimal: ',', Text: []string{"m"}}, `a {"id":"a","n":1234,"m":"1.10"}`)
	late := transcript(strings.NewReader("id,n\n"+strings.Repeat("a,1\n", sampleRows)+"b,007\n"), Options{})
	expect(t, "a late code", late[sampleRows:], `line 1002: warning: n: "007"…--text "n"`, `b {"id":"b","n":"007"}`)
	late = transcript(strings.NewReader("id\tn\n"+strings.Repeat("a\t1\n", sampleRows)+"b\t1,234\nc\t1.234\n"), Options{})
	expect(t, "late marks", late[sampleRows:], `line 1002: warning: n: "1,234" is not a clear number…`, `b {"id":"b","n":"1,234"}`, `c {"id":"c","n":1.234}`)
}

func TestNullOfADatabaseIsAnEmptyCell(t *testing.T) {
	for _, null := range []string{"NULL", "null", `\N`} {
		file := strings.ReplaceAll("id,end,n,on,name,none\na,2040-03-01T09:30:00Z,1,true,Ada,@\nb,@,@,@,@,@", "@", null)
		reads(t, file, Options{ExpiresField: "end"}, `a {"id":"a","end":…,"name":"Ada"} until 2040-03-01T09:30:00Z`, fmt.Sprintf(`b {"id":"b","name":%q}`, null))
		expect(t, null, transcript(strings.NewReader("id,end\nb,"+null), Options{}, client.Rule{Name: "r", Field: "end"}), `b {"id":"b"}`)
		line := fmt.Sprintf(`{"id":"b","end":%q}`, null)
		reads(t, line, Options{ExpiresField: "end"}, "b "+line)
		reads(t, "id,born\nb,"+null, Options{CreatedField: "born"}, "line 2: born: it is missing or empty…")
		reads(t, "id,up\n"+null+","+null, Options{Key: []string{"id"}, ParentKey: []string{"up"}}, fmt.Sprintf(`%s {"id":%q}`, null, null))
	}
}

func TestUUIDOfExtendedJSON(t *testing.T) {
	const text, stored = "3b241101-e2bb-4255-8caf-4136c566a962", `{"$binary":{"base64":"OyQRAeK7QlWMr0E2xWapYg==","subType":"04"}}`
	with := strings.NewReplacer("@", text).Replace
	for line, want := range map[string]string{
		`{"id":{"$uuid":"@"}}`: text + ` {"id":` + stored + `}`,
		`{"id":1,"u":[{ "$uuid" : "3B241101E2BB42558CAF4136C566A962" }]}`: `1 {"id":1,"u":[` + stored + `]}`,
		`{"id":1,"a":{"$plainObject":{"$uuid":"x"}},"u":{"$uuid":"@"}}`:   `1 {"id":1,"a":{"$uuid":"x"},"u":` + stored + `}`,
		`{"id":1,"s":"{\"$uuid\":\"@\"}","u":{"$uuid":"@","n":1}}`:        `1 {"id":1,"s":"{\"$uuid\":\"@\"}","u":{"$uuid":"@","n":1}}`,
		`{"id":1,"u":{"$uuid":"3b241101"}}`:                               "line 1: $uuid takes 32 hexadecimal digits…",
	} {
		reads(t, with(line), Options{}, with(want))
	}
}

func TestFileWithoutTheFieldOfARuleIsRefused(t *testing.T) {
	const refusal = `stop: no row has the field "end", which the rule "r" reads…"id", "until"…--expires-field…--persist`
	rule := client.Rule{Name: "r", Field: "end"}
	ruled := func(file string, o Options, policy []client.Rule, want ...string) {
		t.Helper()
		expect(t, file, transcript(strings.NewReader(file), o, policy...), want...)
	}
	one := []client.Rule{rule}
	for _, file := range []string{"id,until\na,1927103400", `{"id":"a","until":1927103400}`, `{"id":{"S":"a"},"until":{"N":"1927103400"}}`} {
		ruled(file, Options{}, one, refusal)
		ruled(file, Options{Deadline: new(client.Persist())}, one, `a {"id":"a","until":1927103400}`)
		ruled(file, Options{ExpiresField: "until"}, one, `a … until 2031-01-25T10:30:00Z`)
		ruled(file, Options{}, []client.Rule{{Name: "r", Field: "end", When: json.RawMessage(`{"id":"a"}`)}}, refusal)
		ruled(file, Options{}, []client.Rule{{Name: "r", Field: "end", When: json.RawMessage(`{"id":"b"}`)}}, `a {"id":"a","until":1927103400}`)
		ruled(file, Options{}, []client.Rule{rule, {Name: "s", Field: "until"}}, `warning: no row has the field "end"…`, `a {"id":"a","until":1927103400}`)
	}
	ruled(`{"id":"a","End":1927103400}`, Options{}, one, `stop: no row has the field "end"…"End"…`)
	ruled(strings.Repeat(`{"id":"a"}`+"\n", sampleRows+1), Options{}, one, `stop: none of the first 1000 rows has the field "end"…`)
	ruled("id,end\na,", Options{}, one, `a {"id":"a"}`)
	ruled(`{"id":"a"} {"id":"b","end":null}`, Options{}, one, `a {"id":"a"}`, `b {"id":"b","end":null}`)
	ruled(`{"id":"a","in":[{},{"end":1927103400}]}`, Options{}, []client.Rule{{Name: "r", Field: "in.end"}}, `a {"id":"a","in":…`)
	ruled(`{"key":"a","value":{"id":"a"},"created_at":null,"own_expires_at":null}`, Options{}, one, `a {"id":"a"}`)
}

func TestBadRowsSpoilNoOthers(t *testing.T) {
	reads(t, "id,s\na,\"open\nb,x\n\n\"c\",\"two\nlines\"\nd\ne,x,y\n,x\nf,\"end", Options{},
		"line 2: a quote…", `b {"id":"b","s":"x"}`, `c {"id":"c","s":"two\nlines"}`, "line 7: it has 1 of the header's 2 cells…",
		"line 8: it has 3 cells…", "line 9: it has no key: id is missing or empty", "line 10: a quote…")
	reads(t, "# note\n{\"id\":1,\n{\"id\":2}\n\n[]\n{\"id\":[3]}\n{\"id\":4,\"id\":5}\n{\"id\":\"\xff\"}", Options{},
		"line 1: …JSON object…", "line 2: the JSON ends…", `2 {"id":2}`, "line 5: …JSON object…", "line 6: it has no key: id is [3]…",
		"line 7: …twice", "line 8: …not UTF-8…")
	reads(t, "[\n{\"id\":1,\n\"id\":2},\n7,\n{\"id\":3},\n{\"id\":\nNaN},{\"id\":4}]", Options{},
		"line 2, item 1: …twice", "line 4, item 2: …JSON object…", `3 {"id":3}`, "stop: line 7: the JSON is not valid…no row from there on…")
	reads(t, `[{"id":1},`, Options{}, `1 {"id":1}`, "stop: line 1: the file ends before…")
}

func TestFilesThatDoNotFitStopAtOnce(t *testing.T) {
	whole := gzipped("id\na\n")
	for file, want := range map[string]string{
		`{"user":1,"at":2}`:         `…lack --key id; their fields are "user", "at"`,
		"Title\nuser;at\n1;2":       `…their fields are "user", "at" (read as CSV, with line 2…`,
		`{"data":[{"id":1}]}`:       `…those in "data", give that array alone`,
		"id,a,a\n1,2,3":             `…names the column "a" twice…`,
		"id,a;id\n1,2;3":            "…--delimiter",
		"PK\x03\x04":                "…save the sheet as CSV",
		"i\x00d\x00\n\x00":          "…--encoding utf-16le…",
		whole[:len(whole)-4]:        "…cut short…",
		"// note\n[\n{\"id\":1}\n]": "line 1: the JSON is not valid…",
		`{"Metadata":{},"Keys":{"id":{"S":"a"}},"NewImage":{}}`: "…incremental export…",
	} {
		reads(t, file, Options{}, "stop: "+want)
	}
	reads(t, `{"id":1}`, Options{ExpiresField: "end"}, `stop: …no field "end"…--ttl or --persist`)
	reads(t, `{"id":1}`, Options{CreatedField: "born"}, `stop: …no field "born"…`)
	reads(t, "id\n1", Options{ExpiresField: "end"}, `stop: …no column "end"…`)
}

func TestTimeSpellings(t *testing.T) {
	berlin := must(time.LoadLocation("Europe/Berlin"))
	for _, c := range []struct {
		text string
		o    Options
		want string
	}{
		{"1927103400", Options{}, "…until 2031-01-25T10:30:00Z"},
		{"1927103400250", Options{}, "…until 2031-01-25T10:30:00.25Z"},
		{"2031-01-25 16:00:00.25+0530", Options{}, "…until 2031-01-25T10:30:00.25Z"},
		{"2031-01-25 05:30:00 -0500 EST", Options{}, "…until 2031-01-25T10:30:00Z"},
		{"Sat, 25 Jan 2031 10:30:00 GMT", Options{}, "…until 2031-01-25T10:30:00Z"},
		{"Jan 25th 2031 12:05 AM UTC", Options{}, "…until 2031-01-25T00:05:00Z"},
		{"20310125", Options{Zone: berlin}, "…until 2031-01-24T23:00:00Z"},
		{"01/02/31", Options{Zone: time.UTC, DateOrder: humantime.MonthFirst}, "…until 2031-01-02T00:00:00Z"},
		{"31/02/01", Options{Zone: time.UTC, DateOrder: humantime.YearFirst}, "…until 2031-02-01T00:00:00Z"},
		// An hour that comes twice, and one that never does.
		{"2031-10-26 02:30", Options{Zone: berlin}, "…until 2031-10-26T01:30:00Z"},
		{"2031-03-30 02:30", Options{Zone: berlin}, "…until 2031-03-30T01:30:00Z"},
		{"2031-01-25 10:30", Options{}, "stop: line …does not tell the time zone; give --time-zone…"},
		{"01/02/2031", Options{Zone: time.UTC}, "stop: line …the order of day and month; give --date-order…"},
		{"25/01/31", Options{Zone: time.UTC}, "stop: line …--date-order…"},
		{"25/01/2031", Options{Zone: time.UTC, DateOrder: humantime.MonthFirst}, "line …not a day of the calendar in the order mdy"},
		{"2031-02-30", Options{Zone: time.UTC}, "line …not a day of the calendar…"},
		{"2031-01-25 10:30 CST", Options{Zone: time.UTC}, "line …is not a time…"},
		{"47873.4375", Options{}, "line …a spreadsheet's count of days…"},
		{"3600", Options{}, "line …Unix seconds or milliseconds…"},
		{"0001-01-01T00:00:00Z", Options{}, "line …the zero time…"},
	} {
		c.o.ExpiresField = "end"
		reads(t, fmt.Sprintf("id,end\nk,%q", c.text), c.o, c.want)
		reads(t, fmt.Sprintf(`{"id":"k","end":%q}`, c.text), c.o, c.want)
	}
}

func TestTimesSuitTheRules(t *testing.T) {
	const table, line = "id,Expires At\nk,25.01.2031 10:30", `{"id":"k","expires_at":"25.01.2031 10:30"}`
	ruled := func(file string, rule client.Rule, want ...string) {
		t.Helper()
		rule.Field, rule.Name = "expires_at", "r"
		expect(t, file, transcript(strings.NewReader(file), Options{Zone: time.UTC}, rule), want...)
	}
	for format, want := range map[client.TimeFormat]string{
		client.Auto: `{"$date":"2031-01-25T10:30:00.000Z"}`, client.Date: `{"$date":"2031-01-25T10:30:00.000Z"}`,
		client.Seconds: "1927103400", client.Millis: "1927103400000", client.RFC3339: `"2031-01-25T10:30:00Z"`,
	} {
		ruled(table, client.Rule{Format: format}, `k {"id":"k","expires_at":`+want+`}`)
		ruled(line, client.Rule{Format: format}, `k {"id":"k","expires_at":`+want+`}`)
	}
	// A TTL index of MongoDB has kept such a document, so it must not begin to expire.
	ruled(line, client.Rule{Format: client.Date, KeepInvalid: true}, "k "+line)
	ruled(line, client.Rule{When: json.RawMessage(`{"id":"other"}`)}, "k "+line)
	ruled(`{"id":"k","expiresAt":1} {"id":"l","expires_at":1}`, client.Rule{},
		`line 1: warning: the rule "r" reads expires_at…"expiresAt"`, `k {"id":"k","expiresAt":1}`, `l {"id":"l","expires_at":1}`)
}

func TestOtherStoresExports(t *testing.T) {
	reads(t, `{"_id":{"$oid":"65a1b2c3d4e5f60718293a4b"},"n":{"$numberLong":"5"},"at":{"$date":{"$numberLong":"0"}}}
{"_id":{"a":1},"at":{"$date":"2031-01-25T11:30:00.000+0100"},"b":{"$binary":"AAH/","$type":"00"}}
{"_id":{"$binary":{"base64":"AAECAwQFBgcICQoLDA0ODw==","subType":"04"}}}`, Options{Key: []string{}},
		`65a1b2c3d4e5f60718293a4b {"_id":{"$oid":"65a1b2c3d4e5f60718293a4b"},"n":{"$numberLong":"5"},"at":{"$date":"1970-01-01T00:00:00.000Z"}}`,
		`{"a":1} {"_id":{"a":1},"at":{"$date":"2031-01-25T10:30:00.000Z"},"b":{"$binary":{"base64":"AAH/","subType":"00"}}}`,
		"00010203-0405-0607-0809-0a0b0c0d0e0f …")
	const items = `{"Item":{"pk":{"S":"a/b%"},"sk":{"S":"c"}}}
{"Item":{"pk":{"S":"a"},"sk":{"S":"b%/c"}}}
{"pk":{"S":"a"},"sk":{"N":"2.50"}}
{"Item":{"pk":{"S":"a"},"sk":7}}`
	reads(t, items, Options{Key: []string{"pk", "sk"}},
		`a%2Fb%25/c {"pk":"a/b%","sk":"c"}`, `a/b%/c {"pk":"a","sk":"b%/c"}`, `a/2.5 {"pk":"a","sk":2.5}`, `line 4: the attribute "sk": …`)
	reads(t, `{"id":{"S":"a"}}`, Options{Key: []string{"id.S"}, Format: JSON}, `a {"id":{"S":"a"}}`)
}

func TestRowsWithAKeyAndAValueAreNoExport(t *testing.T) {
	const line = `{"key":"a","value":{"n":1},"created_at":"2030-01-01T00:00:00Z","expires_at":null}`
	reads(t, line, Options{Key: []string{"key"}}, "a "+line)
	reads(t, line, Options{Key: []string{}}, `stop: the rows need a key: give --key…"key", "value"…`)
}

// endless repeats a text, and notes the most memory in use meanwhile.
type endless struct {
	text       string
	read, peak uint64
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.read%uint64(len(e.text)):])
	const step = 32 << 20
	if (e.read+uint64(n))/step > e.read/step {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		e.peak = max(e.peak, stats.HeapAlloc)
	}
	e.read += uint64(n)
	return n, nil
}

func TestHugeRowsAreNotHeld(t *testing.T) {
	const size = 5 * maxRowBytes
	for _, c := range []struct {
		start, end string
		want       []string
	}{
		{"{\"id\":1}\n{\"id\":\"", "\n{\"id\":2}", []string{`1 {"id":1}`, "line 2: it is longer than 32 MiB…", `2 {"id":2}`}},
		{"[{\"id\":1},\n{\"id\":\"", `"}]`, []string{`1 {"id":1}`, "stop: the row after line 1: it is longer than 32 MiB…"}},
		{"id\n\"open\n", "\nb", []string{"line 2: a quote…", "line 3: it is longer than 32 MiB…", `b {"id":"b"}`}},
	} {
		filler := &endless{text: strings.Repeat("x", 64<<10)}
		expect(t, c.start, transcript(io.MultiReader(strings.NewReader(c.start), io.LimitReader(filler, size), strings.NewReader(c.end)), Options{}), c.want...)
		if filler.peak > 3*maxRowBytes {
			t.Errorf("%q: %d MiB were in use", c.start, filler.peak>>20)
		}
	}
	filler := &endless{text: "b," + strings.Repeat("x", 64<<10) + "\n"}
	r := must(newReader(io.MultiReader(strings.NewReader("id,s\na,\"open\n"), filler), &Options{Key: []string{"id"}}, rules{}))
	if open, next := must(r.next()), must(r.next()); !errors.Is(open.problem, errOpenQuote) || next.Key != "b" || next.Place.Line != 3 || filler.read > 2*maxRowBytes {
		t.Errorf("an open quote gives %v, then %q in %v, after %d MiB", open.problem, next.Key, next.Place, filler.read>>20)
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{
		"Title\n\nid;a.b;end\n1;1,5;25.01.2031 10:30\n2;\" x\ny\";\n3;\"open\n4;5\" ;1/2/31", `[{"id":1,"end":"Jan 2, 2031 1:00 PM +01"},` + "\n{\"id\":{\"$date\":1}}]",
		`{"Item":{"id":{"N":"1.5"},"s":{"BS":["AA=="]},"m":{"M":{"l":{"L":[]}}}}}`, gzipped("id,end\n1,1927103400\n"),
		`{"Items":[{"id":{"S":"a"},"end":{"N":"1"}}],"NextToken":"x"}`, `{"id":{"$uuid":"3b241101-e2bb-4255-8caf-4136c566a962"},"end":null}`, dumped(1, "a"),
		`{"key":"a","value":{"id":1},"created_at":null,"own_expires_at":null,"expires_at":"2031-01-01T00:00:00Z","rule":"r","parent":{"key":"b"}}`,
	} {
		f.Add([]byte(seed))
	}
	policy := must(compileRules([]client.Rule{{Name: "r", Field: "end", Format: client.Seconds}, {Name: "n", Field: "a.b"}}))
	f.Fuzz(func(t *testing.T, file []byte) {
		r, err := newReader(bytes.NewReader(file), &Options{Key: []string{"id"}, Zone: time.UTC, Deadline: new(client.Persist())}, policy)
		for line := 1; err == nil; {
			var rec *record
			if rec, err = r.next(); err != nil {
				break
			}
			if rec.Place.Line < line {
				t.Fatalf("%v follows line %d", rec.Place, line)
			}
			if line = rec.Place.Line; rec.problem == nil && rec.Document && document.Validate(rec.Body) != nil {
				t.Fatalf("%v: %v", rec.Place, document.Validate(rec.Body))
			}
		}
	})
}
