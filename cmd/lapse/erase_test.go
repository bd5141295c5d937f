package main

import (
	"testing"
	"time"
)

func TestADryRunOfAnEraseCountsWhatIsStored(t *testing.T) {
	sh, n := newShell(t)
	for _, line := range []string{`put c due {"n":1} --ttl 1s`, `put c held {"n":1}`, `put c live {"n":1}`, `put c other {"n":2}`, "hold c held", "policy pause c"} {
		sh.run(line).shows()
	}
	n.Advance(time.Minute)
	sh.run(`erase c --where {"n":1} --dry-run`).has("would erase 2 records, such as due, live; nothing was changed").says(exitDone, "keeps 1 record more, or a minimum retention does; see: lapse hold c --list")
	sh.run("erase c due --dry-run --json").prints(`{"dry_run":true,"erased":1,"held":0,"samples":[{"key":"due"}]}`)
	sh.run("erase c du --dry-run").prints("would erase 0 records; nothing was changed")
	sh.run(`erase c --where {"n":1} --json`).has(`"erased":2,"held":1`)
}
