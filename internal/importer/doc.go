// Package importer reads a file of rows and loads it into a collection through the client. It implements `lapse
// import`, and is not for other programs to import.
//
// Invariants:
//
//   - Every row is counted exactly once in the Summary. A row that is refused, or that differs from an existing
//     record, is also reported in a remark (Options.Remark).
//   - Memory does not grow with the file. Whatever has to be remembered about earlier rows is kept on disk.
//   - Rows with the same key are applied in the order of the file.
//   - A row's key depends only on the row, so a second run adds no duplicates.
//   - A value that could be read in two ways is reported, and its meaning is never guessed.
//
// Start with Run. A file (text.go) is split into rows (json.go, csv.go, bson.go), which become records
// (record.go) and are sent (send.go) while the next are read.
package importer
