//go:build powerloss

package logstore

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/base/inject/powerloss"
)

// A power failure of a whole directory ends the process, so the test runs itself as a child with these variables.
const pathVariable, failureVariable = "REWRITE_PATH", "REWRITE_FAILURE"

const acknowledged = "the append was acknowledged"

func openAt(t *testing.T, path string) *fixture {
	f := &fixture{t: t, path: path, state: &fakeState{applied: 40, synced: 40}}
	var err error
	f.Store, err = Open(path, f.state, nil)
	f.must(err)
	return f
}

// rewriteUntilPowerFails rewrites a log of the entries 40 to 60, and then appends up to 70.
func rewriteUntilPowerFails(t *testing.T, path string, failure powerloss.Failure) {
	f := openAt(t, path)
	f.appendPayloads(1, 60, 100)
	f.must(f.snapshotAt(40, 1))
	f.must(f.CutBefore(40))
	f.must(powerloss.Schedule(filepath.Dir(path), failure))
	f.must(f.Rewrite(t.Context()))
	f.appendPayloads(61, 70, 100)
	fmt.Println(acknowledged)
	f.must(f.SetUint64([]byte("CurrentTerm"), 2))
	t.Fatal("the power has not failed")
}

func TestPowerFailureDuringARewriteKeepsEveryEntry(t *testing.T) {
	if path := os.Getenv(pathVariable); path != "" {
		var failure powerloss.Failure
		if err := json.Unmarshal([]byte(os.Getenv(failureVariable)), &failure); err != nil {
			t.Fatal(err)
		}
		rewriteUntilPowerFails(t, path, failure)
	}
	for _, share := range []float64{0, 0.5, 1} {
		for n, done := 1, false; !done; n++ {
			path := filepath.Join(t.TempDir(), "raft.db")
			failure, _ := json.Marshal(powerloss.Failure{At: time.Now().Add(time.Hour), AtSync: n, Survival: powerloss.Survival{Share: share, Seed: uint64(n)}})
			child := exec.Command(os.Args[0], "-test.run", t.Name())
			child.Env = append(os.Environ(), pathVariable+"="+path, failureVariable+"="+string(failure))
			output, exit := child.CombinedOutput()
			if err := powerloss.Restore(filepath.Dir(path)); err != nil {
				t.Fatalf("%v; the process ended with %v, and printed: %s", err, exit, output)
			}
			f := openAt(t, path)
			done = bytes.Contains(output, []byte(acknowledged))
			if first, last := f.bounds(); first != 40 || last != 70 && (done || last != 60) {
				t.Fatalf("an acknowledged write was lost: after a failure at sync %d that kept %v of the unsynced writes, the log has the entries %d to %d; acknowledged up to 70: %v", n, share, first, last, done)
			}
			f.must(f.Close())
		}
	}
}
