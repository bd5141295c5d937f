package fsm

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/testcluster"
)

var fromRelease = flag.Bool("from-release", false, "have lapse 1.0.0, built from git, apply the golden log of format 1")

// checkWithFirstRelease requires the log of format 1 to hold what lapse 1.0.0
// computes. If there is no such file, it records one from that release.
func checkWithFirstRelease(t *testing.T) {
	if _, err := os.Stat(goldenPath(pb.FirstFormat)); errors.Is(err, os.ErrNotExist) {
		log := runScenario(t, pb.FirstFormat)
		for i, o := range observeInFirstRelease(t, log) {
			log[i].goldenOutcome = o.outcome(t)
		}
		writeGoldenLog(t, pb.FirstFormat, log)
		return
	}
	log := readGoldenLog(t, pb.FirstFormat)
	for i, o := range observeInFirstRelease(t, log) {
		if got := o.outcome(t); got != log[i].goldenOutcome {
			t.Fatalf("lapse 1.0.0 does not compute what %s holds for entry %d: %s", goldenPath(pb.FirstFormat), i+1, log[i].difference(got))
		}
	}
}

// observeInFirstRelease adds one test file to the release's source, by an overlay, and runs it there.
func observeInFirstRelease(t *testing.T, log []goldenEntry) (observations []observation) {
	release, dir := testcluster.Releases[0], t.TempDir()
	source, err := release.Source(t.Context())
	check(t, err)
	driver, err := filepath.Abs(filepath.Join(goldenDir, "observe-"+release.Version+".go"))
	check(t, err)
	writeJSON := func(name string, value any) string {
		data, err := json.Marshal(value)
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	var payloads [][]byte
	for _, e := range log {
		payloads = append(payloads, e.payload)
	}
	overlay := writeJSON("overlay.json", map[string]any{"Replace": map[string]string{filepath.Join(source, "fsm", "observe_test.go"): driver}})
	output := filepath.Join(dir, "observations.json")

	command := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-run", "^TestObserveGoldenLog$", "./fsm")
	command.Dir = source
	command.Env = append(command.Environ(), "GOLDEN_PAYLOADS="+writeJSON("payloads.json", payloads), "GOLDEN_OBSERVATIONS="+output)
	if printed, err := command.CombinedOutput(); err != nil {
		t.Fatalf("lapse %s cannot apply the log: %v\n%s", release.Version, err, printed)
	}
	data, err := os.ReadFile(output)
	check(t, err)
	check(t, json.Unmarshal(data, &observations))
	same(t, "the number of observations", len(observations), len(log))
	return observations
}
