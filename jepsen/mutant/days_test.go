//go:build chaos

package mutant

import (
	"os/exec"
	"regexp"
	"testing"
)

// A build that fails, or a run that another checker fails, is an escape.
func TestSimulatedHoursCatchAnEarlyTrim(t *testing.T) {
	overlay, err := EarlyTrim.Overlay(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	output, err := exec.CommandContext(t.Context(), "go", "test", overlay,
		"-tags", "chaos", "-vet=off", "-count", "1", "-run", "^TestSimulatedDays$", "..", "-seed", "1", "-duration", "2h").CombinedOutput()
	verdict := regexp.MustCompile(`FAIL +` + EarlyTrim.CaughtBy + ` .*\n.*`).Find(output)
	if err == nil || verdict == nil {
		t.Fatalf("%q does not notice that %s: %v\n%s", EarlyTrim.CaughtBy, EarlyTrim.Bug, err, output)
	}
	t.Logf("caught %s:\n%s", EarlyTrim.Name, verdict)
}
