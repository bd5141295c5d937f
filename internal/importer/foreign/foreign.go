// Package foreign recognizes the files and directories that people give to `lapse import` by mistake. Each function
// returns an error that says what the input is, and what to give instead. None reads more than the start of a file or
// the names in a directory.
//
// Start with CheckStart. The package is not for other programs to import.
package foreign

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	fromRedis = ", which import cannot read; write its keys as JSON lines or CSV, each with its deadline, and give --key and --expires-field"
	unpackIt  = "; unpack it into a pipe, and give - as the file"
)

// starts describes the kinds of file that can be recognised by a fixed prefix, by that prefix.
var starts = map[string]string{
	"PK\x03\x04":          "a ZIP archive or a workbook; unpack it, or save the sheet as CSV",
	"\xd0\xcf\x11\xe0":    "an Excel workbook; save the sheet as CSV",
	"\x28\xb5\x2f\xfd":    "compressed with zstd" + unpackIt,
	"\xfd7zXZ":            "compressed with xz" + unpackIt,
	"BZh91AY":             "compressed with bzip2" + unpackIt,
	"$ion_1_0":            "Amazon Ion; export the table as DynamoDB JSON",
	"\x6d\xe2\x99\x81":    "an archive from mongodump --archive; run mongodump with --out in its place, and import each collection's .bson file",
	"SQLite format 3\x00": "an SQLite database; write a table as CSV, with sqlite3 -header -csv",
	"PAR1\x15":            "Parquet; convert it to JSON lines or CSV",
	"lapse backup\n":      "a backup of Lapse; give it to lapse restore",
	"age-encryption.org/": "encrypted with age; decrypt it into a pipe or, if it is a backup of Lapse, give it to lapse restore with --identity",
}

// patterns describes the files whose first bytes vary.
var patterns = []struct {
	start *regexp.Regexp
	what  string
}{
	{regexp.MustCompile(`^(REDIS00\d\d|VALKEY0\d\d)`), "a Redis dump (RDB)" + fromRedis},
	{regexp.MustCompile(`^(#TS:\d+\r\n)?\*\d+\r\n\$\d+\r\n`), "a Redis append-only file (AOF)" + fromRedis},
	{regexp.MustCompile(`^file \S+ seq \d+ type [bhi]\b`), "the manifest of a Redis append-only file (AOF)" + fromRedis},
	{
		regexp.MustCompile(`^((None\t)?\d+\t\d+\r?\n[A-Z_][^\ta-z]*\t|-+\r?\n\| +(Scan|Query) +\||(- )?(ConsumedCapacity: null\r?\n *)?Count: \d+\r?\n *Items:)`),
		"the aws command's output as text, a table or YAML; run that again with --output json",
	},
}

// CheckStart refuses a file whose first bytes show it to be of a known kind which cannot be imported.
func CheckStart(head []byte) error {
	// enough is how many bytes of the file are examined, and tarMagicAt is the offset of "ustar" in a tar header.
	const enough, tarMagicAt = 512, 257
	start := string(head[:min(len(head), enough)])
	for prefix, what := range starts {
		if strings.HasPrefix(start, prefix) {
			return fmt.Errorf("the file is %s", what)
		}
	}
	for _, pattern := range patterns {
		if pattern.start.MatchString(start) {
			return fmt.Errorf("the file is %s", pattern.what)
		}
	}
	if len(start) > tarMagicAt && strings.HasPrefix(start[tarMagicAt-1:], "\x00ustar") {
		return errors.New("the file is a tar archive; unpack it, and import each of its files")
	}
	return nil
}

// metadataFiles describes the metadata files that exports put beside their data, by the fields of their first row.
var metadataFiles = []struct {
	fields []string
	what   string
}{
	{[]string{"indexes", "uuid"}, dumpMetadata},
	{[]string{"indexes", "options"}, dumpMetadata},
	{[]string{"indexes", "collectionName"}, dumpMetadata},
	{[]string{"ServerVersion", "ToolVersion"}, "mongodump's prelude, which holds no documents; import each collection's .bson file"},
	{[]string{"op", "ns", "ts", "o"}, "MongoDB's oplog, which holds changes; import each collection's .bson file"},
	{[]string{"dataFileS3Key"}, exportManifest},
	{[]string{"manifestFilesS3Key"}, exportManifest},
}

const (
	dumpMetadata = "mongodump's .metadata.json, which holds a collection's indexes and options and no documents; " +
		"create those through a MongoDB driver, TTL indexes included, and import the .bson file beside it"
	exportManifest = "a manifest of a DynamoDB export, which holds no items; import the files in the data directory beside it"
)

// CheckMetadataFile refuses a file that is one of metadataFiles, given the names of the fields in its first row. It
// is called for a file whose rows have no key.
func CheckMetadataFile(names []string) error {
	for _, c := range metadataFiles {
		if !slices.ContainsFunc(c.fields, func(field string) bool { return !slices.Contains(names, field) }) {
			return fmt.Errorf("the file is %s", c.what)
		}
	}
	return nil
}

// DirectoryError returns the error for an attempt to import a directory, which says what to import instead. name is
// the directory's name, for the message.
func DirectoryError(dir fs.FS, name string) error {
	find := func(globs ...string) string {
		for _, glob := range globs {
			matches, _ := fs.Glob(dir, glob) // The patterns are well formed.
			for _, match := range matches {
				// MongoDB's admin database and its oplog are not collections to import, so neither serves as the
				// example.
				if !strings.HasPrefix(match, "admin/") && !strings.HasPrefix(match, "oplog.bson") {
					return path.Join(name, match)
				}
			}
		}
		return ""
	}
	if file := find("*/*.bson", "*/*.bson.gz", "*.bson", "*.bson.gz"); file != "" {
		collection, _, _ := strings.Cut(path.Base(file), ".bson")
		database := path.Base(path.Dir(file))
		if database == "." || database == ".." {
			database = "DATABASE"
		}
		return fmt.Errorf("it is a directory from mongodump; import each .bson file by itself, as in: lapse import %s.%s %s", database, collection, file)
	}
	if file := find("data/*.json.gz", "*/data/*.json.gz", "AWSDynamoDB/*/data/*.json.gz"); file != "" {
		return fmt.Errorf("it is a directory with a DynamoDB export; give its data files, as in: cat %s/*.json.gz | lapse import TABLE -", path.Dir(file))
	}
	if find("*.rdb", "*.aof") != "" {
		return errors.New("it is a directory with Redis's files" + fromRedis)
	}
	return errors.New("it is a directory; give one file, or pipe several through cat and give - as the file")
}
