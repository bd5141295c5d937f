package main

import (
	"strings"
	"testing"
)

func TestScan(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("scan c").fails(exitDone, "no records")
	sh.run("scan c --json").prints()
	sh.run(`put c a1 {"n":1} --ttl 90s`).shows()
	sh.run(`put c a2 {"n":2}`).shows()
	sh.run("put c b text").shows()
	const (
		a1 = `a1                    revision 1      expires in 1m30s    {"n":1}`
		a2 = `a2                    revision 2      never expires       {"n":2}`
		b  = `b                     revision 3      never expires       text`
	)
	sh.run("scan c --limit 3").prints(a1, a2, b)
	sh.run("scan c --prefix a --reverse --stale").prints(a2, a1)
	sh.run("scan c --from a2 --to b").prints(a2)
	sh.run(`scan c --where {"n":{"$lt":2}}`).prints(a1)
	sh.run("scan c --prefix a --count --json").prints("2")

	first := sh.run("scan c --limit 2 --json").says(exitDone, "continue with --after=a2Ey\n").has(`"cursor":"a2Ey"}` + "\n")
	first.require(strings.Count(first.stdout, "\n") == 2, "two lines")
	sh.run("scan c --limit 2 --after=a2Ey").prints(b)
}
