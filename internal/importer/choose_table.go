package importer

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// A batch or a transaction of DynamoDB may hold rows for several tables, and an
// import fills one collection. These functions keep the other tables' rows out of it.

// maxTables bounds how many names of tables are remembered for an error message.
const maxTables = 100

func noteTable(tables []string, r row) []string {
	if r.table == "" || len(tables) == maxTables || slices.Contains(tables, r.table) {
		return tables
	}
	return append(tables, r.table)
}

// onlyTable yields the rows of the table that --table names, and leaves out those of other tables.
func onlyTable(next func() (row, error), table string) func() (row, error) {
	var others []string
	found := false
	return func() (row, error) {
		for {
			r, err := next()
			switch {
			case errors.Is(err, io.EOF) && !found:
				return r, fmt.Errorf("the file has no rows for the table %.80q; the tables that it names are %s", table, list(others))
			case err != nil, r.table == "" && r.problem != nil: // A row that cannot be read may be for any table.
				return r, err
			case r.table == table:
				found = true
				return r, nil
			case r.table != "":
				others = noteTable(others, r)
			default:
				return r, fmt.Errorf("%v: the row names no table; leave --table out", r.place)
			}
		}
	}
}

// defaultTable returns the table to import when --table is not given. That is the table with the collection's
// name. whole is set if first has all of the file's rows. In that case, if they name only one table, that
// table is returned whatever its name.
func defaultTable(first []row, whole bool, collection string) (string, error) {
	var tables []string
	for _, r := range first {
		tables = noteTable(tables, r)
	}
	switch {
	case len(tables) == 0, slices.Contains(tables, collection):
		return collection, nil
	case len(tables) == 1 && whole:
		return tables[0], nil
	}
	return "", fmt.Errorf("the first rows are for %s, and not for %s; say which table to import with --table", list(tables), collection)
}
