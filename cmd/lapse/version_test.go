package main

import (
	"os"
	"strings"
	"testing"
)

func TestVersionNeedsNoCluster(t *testing.T) {
	t.Parallel()
	version := strings.TrimSpace(string(must(os.ReadFile("version.txt"))))
	execute(t.Context(), t, nil, "version").shows("lapse "+version+"\ncommit ", "\ndata format 2\n")
	execute(t.Context(), t, nil, "version", "--json").shows(`{"version":"`+version+`","commit":"`, `"data_format":2,`)
	execute(t.Context(), t, nil, "--version").prints("lapse version " + version)
}
