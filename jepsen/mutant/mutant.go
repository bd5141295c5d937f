// Package mutant holds bugs to plant in Lapse, which the chaos suite or the
// power-failure tests must catch.
// They reach the compiler through go build -overlay, and never the source tree.
package mutant

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Mutant is one bug.
type Mutant struct {
	Name, Bug string
	// Faults are the faults that make the bug show.
	Faults []string
	// CaughtBy is the checker or test that has to fail.
	CaughtBy string
	edits    []edit
}

// edit replaces text that occurs exactly once in a file of the module.
type edit struct{ file, old, new string }

// Overlay writes the changed files into dir, and returns the flag for go build.
func (m Mutant) Overlay(ctx context.Context, dir string) (flag string, err error) {
	module, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("cannot find the module: %w", err)
	}
	replaced := map[string]string{}
	for i, e := range m.edits {
		original := filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), e.file)
		if replaced[original] != "" {
			return "", fmt.Errorf("the mutant %s edits %s twice", m.Name, e.file)
		}
		source, err := os.ReadFile(original)
		if err != nil {
			return "", err
		}
		if n := strings.Count(string(source), e.old); n != 1 {
			return "", fmt.Errorf("the mutant %s needs updating: %s has %q %d times", m.Name, e.file, e.old, n)
		}
		replaced[original] = filepath.Join(dir, strconv.Itoa(i)+".go")
		if err := os.WriteFile(replaced[original], []byte(strings.Replace(string(source), e.old, e.new, 1)), 0o600); err != nil {
			return "", err
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return "-overlay=" + path, os.WriteFile(path, overlay, 0o600)
}
