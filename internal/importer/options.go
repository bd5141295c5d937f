package importer

import (
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/humantime"
)

// Format is a kind of file.
type Format string

const (
	// CSV has a header, and any delimiter.
	CSV Format = "csv"
	// JSON is objects, one on each line or in an array. They may hold MongoDB's Extended JSON.
	JSON Format = "json"
	// BSON is a collection's file from mongodump.
	BSON Format = "bson"
	// DynamoDB is items in DynamoDB's JSON, either alone or wrapped as the aws command prints or takes them.
	DynamoDB Format = "dynamodb"
	// Export is what `lapse export` writes.
	Export Format = "export"
	// Archive is what an action with --archive writes.
	Archive Format = "archive"
)

// Options describes an import. An option that is left zero is worked out from the file.
type Options struct {
	Collection string
	// FileName is a hint of the format, and tells where mongodump's metadata for the file is.
	FileName string

	Format   Format
	Encoding string
	// Table chooses among the DynamoDB tables that a file names.
	Table string
	// Delimiter, Decimal and Text are for CSV. Decimal is '.' or ','.
	Delimiter, Decimal rune
	Text               []string
	DateOrder          humantime.DateOrder
	Zone               *time.Location

	// Key and ParentKey each name the fields that make up one key.
	Key, ParentKey   []string
	ParentCollection string

	ExpiresField, CreatedField, UpdatedField string
	// Deadline applies to the rows that have none of their own.
	Deadline *client.Option
	// KeepTTL makes a row without a deadline keep the deadline of the record which it replaces. Unlike
	// Deadline, it does not apply to new records, so the file must still have the field that the collection's
	// rule reads.
	KeepTTL bool

	OnConflict client.Conflict
	DryRun     bool

	// Remark is called with a message for each row that needs attention, and for each assumption that the
	// importer makes. The text can hold bytes of the file, unescaped.
	Remark func(text string)
	// Progress is called with the number of bytes and of rows that have been processed.
	Progress func(bytes int64, rows int)
}

// Cause is why rows were refused.
type Cause string

const (
	causeUnreadable Cause = "unreadable"
	causeTable      Cause = "other table"
	causeKey        Cause = "bad key"
	causeTime       Cause = "bad time"
	causeOrphan     Cause = "no parent"
	causeConflict   Cause = "key exists"
	causeDuplicate  Cause = "unique value taken"
	causeCollection Cause = "rule or limit"
)

// Summary counts the rows by what became of them.
type Summary struct {
	Written int `json:"written"`
	// Present counts the rows whose key already had a record with the same body, and Skipped those with a
	// different body.
	Present int           `json:"present"`
	Skipped int           `json:"skipped"`
	Expired int           `json:"expired"`
	Refused int           `json:"refused"`
	Causes  map[Cause]int `json:"refused_because,omitempty"`
	// Line is the line of the last row that was processed. Waiting counts the rows up to there that were still
	// waiting for a parent when the import stopped.
	Line    int `json:"last_line"`
	Waiting int `json:"waiting,omitempty"`
	// InBSON is set if Line counts the documents of a BSON file.
	InBSON bool `json:"-"`
}

// Place returns the position of the last row that was processed, such as "line 7".
func (s Summary) Place() string { return place{Line: s.Line, InBSON: s.InBSON}.String() }

// Rows returns the number of rows that have been processed.
func (s Summary) Rows() int { return s.Written + s.Present + s.Skipped + s.Expired + s.Refused }
