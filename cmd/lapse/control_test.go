package main

import (
	"testing"
	"time"
)

func TestParentAndCascade(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put s a/b v --ttl 1h").shows()
	sh.run("put c k v --parent s/a/b").prints("c/k  revision 2  expires in 1h (2030-01-01T01:00:00.000Z) with s/a/b")
	sh.run("add d v --parent c/k").shows("with s/a/b, child of c/k")
	sh.run("get c k --json").shows(`"ancestor":{"collection":"s","key":"a/b"},"parent":{"collection":"s","key":"a/b"}}`)
	sh.run("put c x v --parent s/none").fails(exitNo, "its parent s/none does not exist")
	sh.run("put c x v --parent s").fails(exitUsage, "give a collection and a key")
	sh.run("put s a/b v --parent c/k").fails(exitUsage, "its own ancestor")
	n.Advance(time.Hour)
	sh.run("watch c --from 0 --no-follow --only cascade").prints("2030-01-01T01:00:00.000Z  revision 5      cascade  c/k  with s/a/b (an ancestor expired)")
	sh.run("watch c --from 0 --no-follow --only cascade --json").shows(`"ancestor_expired":true`)
}

func TestHoldAndRelease(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c k v --ttl 1h").shows()
	sh.run("put c free v").shows()
	sh.run("hold c k --if-revision 2").fails(exitNo, "it is at revision 1")
	sh.run("hold c k").prints("c/k  revision 3  held")
	n.Advance(time.Hour)
	for _, line := range []string{"put c k w", "del c k", "take c k", "collection drop c"} {
		sh.run(line).fails(exitNo, "legal hold")
	}
	sh.run("hold c --list").prints("k                     revision 3      held                v")
	sh.run("get c k --json").shows(`"expires_at":null,"ttl_ms":null,"held":true,"holds":[{"name":"","reason":"","set_at":"2030-01-01T00:00:00.000Z","set_by":null}]}`)
	sh.run("hold c").fails(exitUsage, "KEY is missing")
	sh.run("hold c k --list").fails(exitUsage, "takes COLL alone")
	sh.run("release c k").says(exitDone, "already past").has("already expired")
	sh.run("hold c k").fails(exitNo, "no such record")
}

func TestRescue(t *testing.T) {
	sh, n := newShell(t)
	sh.run(`put c a {"at":"2029-01-01T00:00:00Z"}`).shows()
	sh.run(`put c b {"n":1} --ttl 1s`).shows()
	sh.run("put d child v --parent c/a").shows()
	sh.run("rescue c").says(exitDone, "only a paused collection keeps them").has("rescued 0 records")
	sh.run(`rescue c --where {"typo":1}`).says(exitDone, "found none that is due")
	sh.run("policy pause c").shows("paused")
	sh.run("policy set c --field at --yes").shows()
	n.Advance(time.Second)
	sh.run("scan c --count").prints("0")
	sh.run("scan c --include-expired").shows("already expired by rule default  {")
	sh.run("scan c --include-expired --json").shows(`"rule":"default","expired":true,`)

	sh.run("rescue c").says(exitNo, "left 2 records that would be due again at once").has("rescued 0 records")
	sh.run(`rescue c --where {"typo":1}`).says(exitNo, "matched none of the 2 records due").has("rescued 0 records")
	sh.run(`rescue c --where {"typo":1} --json`).says(exitNo, "matched none").has(`"rescued":0`)
	sh.run("rescue d").says(exitNo, "left 1 record whose parent is not live")
	sh.run(`rescue c --where {"n":1} --ttl 1h --json`).prints(`{"children_skipped":0,"orphans":0,"rescued":1,"skipped":0}`)
	sh.run("rescue c --ttl 1h").says(exitNo, "correct or clear a rule that makes them due")
	sh.run("policy clear c").shows("1 live, 1 due and not yet swept")
	sh.run("rescue c").prints("rescued 1 record, with any children")
	sh.run("policy resume c").shows("2 live, 0 due", "running")
	sh.run("get d child").shows("never expires, child of c/a")
}

func TestRescueThatLeavesAChildFailsAndSaysHowToSaveIt(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c parent v --ttl 1s").shows()
	sh.run("put d child v --ttl 1s --parent c/parent").shows()
	sh.run("policy pause c").shows()
	sh.run("policy pause d").shows()
	n.Advance(time.Second)
	sh.run("rescue c --ttl 1h").says(exitNo, "rescue their collection with --ttl").has("rescued 1 record")
	sh.run("rescue d --ttl 1m").shows("rescued 1 record")
	sh.run("get d child").shows("child of c/parent")
}

func TestHoldReachesChildren(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c message v --ttl 1h").shows()
	sh.run("put d attachment v --ttl 1s --parent c/message").shows()
	sh.run("hold c message").shows()
	n.Advance(time.Minute)
	sh.run("get d attachment").shows("held with its parent")
	sh.run("get d attachment --json").shows(`"held":true,"hold_inherited":true`)
	sh.run("release d attachment").fails(exitNo, "because its parent c/message is")
	sh.run("release c message").shows()
	sh.run("get d attachment").fails(exitNo, "no such record")
}

func TestClockCommandsChangeNothingWhileTheClockIsRight(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("clock accept").prints("no step of the clock is in doubt; nothing was changed")
	sh.run("clock accept --json").prints(`{"step_ms":0}`)
	sh.run("clock reset --json").prints(`{"lowered_by_ms":0}`)
}
