package main

import (
	"testing"
	"time"
)

func TestConsumerCommands(t *testing.T) {
	sh, n := newShell(t)
	sh.run(`put c a {"n":1} --ttl 1m`).shows()
	archive := "watch c --consumer archive --only expired --values --no-follow --json --ack printed"
	sh.run(archive).fails(exitUsage, "keeps no values")
	sh.run("collection set c --feed values").shows()
	n.Advance(time.Minute)
	sh.run("consumer list").shows("c           archive  idle   0         2 events")
	sh.run(archive).shows(`"key":"a","cause":"expired"`, `"old":{"n":1}}`)
	sh.run(archive).prints()
	sh.run("consumer list c --json").prints(`{"collection":"c","name":"archive","position":2,"active":false,"lost":false,"lag":0,"lag_bytes":0,"behind_ms":0}`)
	sh.run("consumer seek c archive 1").prints("archive goes on after revision 1")
	sh.run("watch c --consumer archive --no-follow --ack printed").shows("expired  c/a", "\n  old {\"n\":1}\n")
	sh.run("watch c --consumer archive --from 0").fails(exitUsage, "exclude each other")
	sh.run("consumer remove c archive").prints("removed the consumer archive of c")
	sh.run("consumer remove c archive").fails(exitNo, "has no consumer")
}
