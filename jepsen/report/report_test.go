package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/nemesis"
)

func TestReportShowsAFailureAsText(t *testing.T) {
	start := time.Unix(1000, 0)
	op := history.Op{Request: history.Request{Kind: history.Get, Key: "<script>"}, Call: start, Return: start.Add(time.Second), Outcome: history.Unknown}
	failed := history.Verdict{Checker: "never late"}
	history.Fail(&failed, []history.Op{op}, "it was <b>late</b>")
	run := &Run{
		Start: start, End: start.Add(time.Minute), Ops: []history.Op{op}, Verdicts: []history.Verdict{{Checker: "locks"}, failed},
		Faults: []nemesis.Fault{{Name: "kill-leader", Detail: "<i>n1", Start: start, End: start.Add(time.Second), Landed: true}},
	}
	path := filepath.Join(t.TempDir(), "new", "report.html")
	if err := run.Write(path); err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{
		"chaos run: FAIL": true, "get /&lt;script&gt;": true, `class="fault"`: true, `<path class="unknown" d="M`: true,
		"<script>": false, "<b>": false, "<i>": false, "ZgotmplZ": false,
	} {
		if strings.Contains(string(page), text) != want {
			t.Errorf("the page has %q: %v", text, !want)
		}
	}
}
