package importer

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/lapse/lapse/internal/importer/foreign"
)

func TestFilesOfOtherKindsAreNamed(t *testing.T) {
	for file, want := range map[string]string{
		"REDIS0011\xfa\x09redis-ver\x057.2.4\xff\x00":                      "a Redis dump (RDB)…",
		"VALKEY080\xfa\x0avalkey-ver":                                      "a Redis dump (RDB)…",
		"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n":                                "a Redis append-only file (AOF)…",
		"#TS:1700000000\r\n*2\r\n$6\r\nSELECT\r\n":                         "a Redis append-only file (AOF)…",
		"file appendonly.aof.1.base.rdb seq 1 type b\n":                    "the manifest of a Redis…",
		"\x6d\xe2\x99\x81" + dumped(1, 1):                                  "…mongodump --archive…--out…",
		"dump/" + strings.Repeat("\x00", 252) + "ustar\x00":                "a tar archive…",
		"SQLite format 3\x00":                                              "an SQLite database…",
		"lapse backup\n\x01":                                               "…lapse restore",
		"age-encryption.org/v1\n":                                          "encrypted with age…",
		"None\t2\t2\nID\ta\nID\tb\n":                                       "…--output json",
		"1\t1\nID\ta\n":                                                    "…--output json",
		"--------\n|   Scan   |\n":                                         "…--output json",
		"ConsumedCapacity: null\nCount: 1\nItems:\n- id:\n":                "…--output json",
		`{"indexes":[{"v":2,"key":{"_id":1},"name":"_id_"}],"uuid":"00"}`:  "mongodump's .metadata.json…the .bson file beside it",
		`{"options":{},"indexes":[]}`:                                      "mongodump's .metadata.json…",
		`{"ServerVersion":"8.0.0","ToolVersion":"100.11.0"}`:               "mongodump's prelude…",
		`{"op":"i","ns":"a.b","o":{"_id":1},"ts":1}`:                       "MongoDB's oplog…",
		`{"itemCount":1,"dataFileS3Key":"AWSDynamoDB/1/data/abc.json.gz"}`: "a manifest of a DynamoDB export…",
	} {
		reads(t, file, Options{}, "stop: the file is "+want)
		reads(t, gzipped(file), Options{}, "stop: the file is "+want)
	}
	reads(t, "REDIS,id\n1,a", Options{}, `a {"REDIS":1,"id":"a"}`)
	reads(t, `{"id":1,"indexes":[],"uuid":"00"}`, Options{}, `1 {"id":1,"indexes":[],"uuid":"00"}`)
}

func TestDirectoryGetsTheCommandForItsFiles(t *testing.T) {
	for files, want := range map[string]string{
		"admin/system.version.bson app/carts.bson oplog.bson": "…lapse import app.carts d/app/carts.bson",
		"carts.bson.gz carts.metadata.json.gz":                "…lapse import d.carts d/carts.bson.gz",
		"AWSDynamoDB/01/data/a.json.gz":                       "…cat d/AWSDynamoDB/01/data/*.json.gz | lapse import TABLE -",
		"appendonly.aof.1.incr.aof":                           "…Redis…",
		"notes.txt":                                           "it is a directory; give one file…",
	} {
		dir := fstest.MapFS{}
		for file := range strings.FieldsSeq(files) {
			dir[file] = &fstest.MapFile{}
		}
		expect(t, files, []string{foreign.DirectoryError(dir, "d/").Error()}, want)
	}
}
