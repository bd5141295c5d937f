package main

import (
	"testing"
	"time"
)

func TestWhy(t *testing.T) {
	sh, n := newShell(t)
	sh.run("policy set c --name short --lifetime 1m").shows()
	sh.run("put c a v").shows()
	sh.run("put k child v --parent c/a").shows()
	sh.run("why c a").prints("c/a has not gone: expires in 1m by rule short")
	n.Advance(time.Hour)
	const notErased = "its body is not erased yet, and is due to be by 2030-01-01T02:00:00.000Z; the feed keeps its key"
	sh.run("why c a").prints("c/a expired by rule short at its deadline of 2030-01-01T00:01:00.000Z, and was removed at 2030-01-01T01:00:00.000Z, revision 4",
		notErased)
	sh.run("why k child").prints("k/child went in a cascade from c/a (an ancestor expired) at 2030-01-01T01:00:00.000Z, revision 5; it had no deadline of its own",
		notErased)
	sh.run("why c a --json").shows(`"cause":"expired"`, `"expires_at":"2030-01-01T00:01:00.000Z"`, `"rule":"short"`, `"state":"removed"`)
	sh.run("why c b").fails(exitNo, "was never written")
	sh.run("watch c --from 0 --no-follow --only policy").prints("2030-01-01T00:00:00.000Z  revision 1      policy   c  short: 1m after creation")
	sh.run("collection set c --feed off").shows()
	sh.run("why c a").fails(exitNo, "the feed is off; to be able to tell next time: lapse collection set c --feed auto")
	sh.run("collection set c --feed keys").shows()
	sh.run("why c a --json").says(exitNo, "the events after revision 5").has(`"state":"unknown","feed_after_revision":5`)
}

func TestOnlyTheChildOfAnExpiredParentIsSaidToHaveExpired(t *testing.T) {
	sh, n := newShell(t)
	for _, key := range []string{"expired", "deleted"} {
		sh.run("put p " + key + " v --ttl 1h").shows()
		sh.run("put c " + key + " v --parent p/" + key).shows()
	}
	sh.run("del p deleted").shows()
	n.Advance(time.Hour)
	sh.run("watch c --from 0 --no-follow --only expired,cascade").shows("with p/deleted\n", "with p/expired (an ancestor expired)\n")
	sh.run("why c expired").shows("from p/expired (an ancestor expired) at ")
	sh.run("why c deleted").shows("from p/deleted at ")
}
