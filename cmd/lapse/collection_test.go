package main

import "testing"

func TestCollectionCommands(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("collection list --json").prints()
	sh.run("collection show c").fails(exitNo, "there is no collection c")
	sh.run("collection set c --default-ttl 1d30m --feed off").prints(
		"name         c",
		"records      0 live, 0 due and not yet swept",
		"size         0 B",
		"default TTL  1d30m",
		"feed         off")
	sh.run("put c k v").shows("2030-01-02T00:30:00.000Z")
	sh.run("collection list").prints(
		"NAME  RECORDS  BACKLOG  SIZE  DEFAULT TTL  FEED",
		"c     1        0        2 B   1d30m        off")
	sh.run("collection show c --json").
		prints(`{"name":"c","default_ttl_ms":88200000,"feed":"off","records":1,"backlog":0,"bytes":2,"feed_bytes":0,"feed_after_revision":0}`)
	sh.run("collection set c --default-ttl none --json").shows(`"default_ttl_ms":null,"feed":"off"`)
	sh.run("collection drop c --json").prints(`{"name":"c","revision":2}`)
	sh.run("collection drop c").fails(exitNo, "there is no collection c")
}
