package failover

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

var archiveRows = flag.Int("rows", 20_000, "how many rows TestImportedRecordsAreAllArchived takes through")

func (s *scene) run(command *exec.Cmd) string {
	s.t.Helper()
	output, err := command.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%v: %v\n%s", command.Args[1:], err, output)
	}
	return string(output)
}

func writeOrders(t *testing.T, rows int) (path string) {
	file := need(os.Create(filepath.Join(t.TempDir(), "orders.csv")))(t)
	out := bufio.NewWriter(file)
	_, _ = out.WriteString("id,customer,total,note\n") // Flush reports it.
	for i := range rows {
		_, _ = fmt.Fprintf(out, "%08d,c%d,%d.50,%x\n", i, i/4, i%1000, sha256.Sum256([]byte(key(i))))
	}
	if err := errors.Join(out.Flush(), file.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

// A file is imported, queried by an index and expired, while the consumer that
// archives it is killed twice.
func TestImportedRecordsAreAllArchived(t *testing.T) {
	t.Parallel()
	s, rows := start(t), *archiveRows
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute+time.Duration(rows)*time.Millisecond)
	defer cancel()
	s.ctx = ctx
	orders := s.db.Collection("orders")

	load := s.command("import", "orders", writeOrders(t, rows), "--key", "id")
	started := time.Now()
	t.Log(s.run(load))
	// Linux counts the peak in KiB.
	t.Logf("%.0f rows a second, with a peak of %d MiB", float64(rows)/time.Since(started).Seconds(), load.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10)

	s.run(s.command("index", "create", "orders", "customer"))
	lookup := []string{"scan", "orders", "--where", `{"customer": "c7"}`, "--json"}
	if plan, found := s.run(s.command(append(lookup, "--explain")...)), s.run(s.command(lookup...)); !strings.Contains(plan, `"index":"customer"`) ||
		strings.Count(found, "\n") != 4 || !strings.HasPrefix(found, `{"key":"00000028"`) {
		t.Fatalf("the lookup, by %s, found %s", plan, found)
	}

	s.must(orders.Configure(ctx, client.Feed(client.FeedValues), client.SweepRate(rows/2)))
	s.run(s.command("policy", "set", "orders", "--lifetime", "1ms", "--yes"))
	archived, lines := make([]bool, rows), 0
	for third, left := 1, rows; left > 0; third++ {
		consumer := s.command("watch", "orders", "--consumer", "archive", "--only", "expired,cascade", "--values", "--json", "--ack", "printed")
		events := bufio.NewScanner(need(consumer.StdoutPipe())(t))
		s.must(consumer.Start())
		for killed := false; events.Scan(); lines++ {
			var e struct {
				Key string
				Old struct{ ID, Note string }
			}
			s.must(json.Unmarshal(events.Bytes(), &e))
			i := need(strconv.Atoi(e.Key))(t)
			if e.Old.ID != e.Key || e.Old.Note != fmt.Sprintf("%x", sha256.Sum256([]byte(key(i)))) {
				t.Fatalf("the archive has %s", events.Bytes())
			}
			if !archived[i] {
				archived[i], left = true, left-1
			}
			if !killed && rows-left >= third*rows/3 {
				killed = consumer.Process.Kill() == nil
			}
		}
		if err := consumer.Wait(); ctx.Err() != nil || consumer.ProcessState.ExitCode() != -1 {
			t.Fatalf("with %d records left to archive, the consumer ended: %v", left, err)
		}
	}
	t.Logf("the archive has all %d records, and %d repeats", rows, lines-rows)
	if n := need(orders.Count(ctx, client.IncludeExpired()))(t); n != 0 {
		t.Errorf("%d records are left", n)
	}
	s.verify()
}
