package main

import "testing"

func TestCollectionCommands(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("collection list --json").prints()
	sh.run("collection show c").fails(exitNo, "there is no collection c")
	sh.run("collection set c --default-ttl 1d30m --feed off").prints(
		"name          c",
		"records       0 live, 0 due and not yet swept",
		"size          0 B",
		"maximum size  none",
		"default TTL   1d30m",
		"maximum TTL   none",
		"sweeper       running",
		"feed          off",
		"feed bodies   none, by --feed off")
	sh.run("put c k v").shows("2030-01-02T00:30:00.000Z")
	sh.run("collection list").prints(
		"NAME  RECORDS  BACKLOG  SIZE  DEFAULT TTL  FEED  MAXIMUM SIZE",
		"c     1        0        2 B   1d30m        off   none")
	sh.run("collection show c --json").
		prints(`{"name":"c","default_ttl_ms":88200000,"feed":"off","records":1,"backlog":0,"bytes":2,"feed_bytes":0,"feed_after_revision":0,` +
			`"max_ttl_ms":null,"sweep_rate":null,"paused":false,"invalid":0,"held":0,` +
			`"feed_keys_chosen":false,"old_images_for":[],"new_images_for":[],"max_bytes":null,"used_bytes":null,"min_retention_ms":null,"retained_until":null,"notice_ms":null,"jitter_ms":null}`)
	sh.run("collection set c --default-ttl none --json").shows(`"default_ttl_ms":null,"feed":"off"`)
	sh.run("collection drop c --json").prints(`{"name":"c","revision":2}`)
	sh.run("collection drop c").fails(exitNo, "there is no collection c")
}

func TestMaxTTLAndSweepRate(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("collection set c --max-ttl 1d --sweep-rate 50").shows("maximum TTL   1d\n", "running, limited to 50 records a second")
	sh.run("collection show c --json").shows(`"max_ttl_ms":86400000,"sweep_rate":50,`)
	sh.run("put c k v").fails(exitUsage, "c/k: it would never expire")
	sh.run("put c k v --ttl 1d1ms").fails(exitUsage, "would outlive")
	sh.run("put c k v --ttl 1d").shows()
	sh.run("collection set c --default-ttl 2d").fails(exitUsage, "above its maximum TTL")
	sh.run("collection set c --max-ttl none --sweep-rate none --json").shows(`"max_ttl_ms":null,"sweep_rate":null,`)
	sh.run("put c k v").fails(exitUsage, "--keep-ttl (KeepTTL) to keep the deadline, or --persist")
	sh.run("put c k v --persist").shows("never expires")
}

func TestMaxBytes(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("collection set c --max-bytes 100 --json").shows(`"max_bytes":100,"used_bytes":0,`)
	sh.run("put c k v").shows()
	sh.run("collection list").shows("100 B, 66 B used")
	sh.run("put c l v").fails(exitNo, "c has a maximum size of 100 B")
	sh.run("collection set c --max-bytes 0").fails(exitUsage, "to clear it, give none")
	sh.run("collection set c --max-bytes 2EiB").fails(exitUsage, "at most 1 EiB")
	sh.run("collection set c --max-bytes none").shows("maximum size  none")
	sh.run("put c l v").shows()
}

func TestCollectionShowSaysWhichBodiesTheFeedKeeps(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("collection set c --feed values").shows("old and new for --feed values")
	sh.run("collection show c --json").shows(`"old_images_for":["feed_values"],"new_images_for":["feed_values"]`)
	sh.run("collection set c --feed keys").shows("none, by --feed keys")
	sh.run("collection show c --json").shows(`"feed":"keys"`, `"feed_keys_chosen":true`)
	sh.run("collection set c --feed auto").shows("none, until a stream needs them")
	sh.run("collection show c --json").shows(`"feed":"keys"`, `"feed_keys_chosen":false`)
}
