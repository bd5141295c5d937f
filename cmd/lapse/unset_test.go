package main

import (
	"testing"
	"time"
)

func TestFieldsExpireBeforeTheirRecord(t *testing.T) {
	sh, n := newShell(t)
	sh.run(`put orders a {"ip":"x","device":{"id":1,"kind":2}}`).shows()
	n.Advance(time.Hour)
	sh.run("policy set orders --unset= --lifetime 1m").fails(exitUsage, "--unset needs a field")
	sh.run("policy set orders --unset ip --lifetime 1m").fails(exitUsage, "this would remove ip from 1 record of orders at once and for good")
	sh.run("policy set orders --unset ip --lifetime 1m --dry-run").shows("WOULD LOSE FIELDS")
	sh.run("policy set orders --lifetime 2h --unset", "ip, device.id").shows("unset ip,device.id 2h after creation")
	sh.run("policy set orders --lifetime 2h").fails(exitNo, "which only unsets fields, and the new one would expire whole records")
	sh.run("policy show orders --json").shows(`"unset":["ip","device.id"]`)
	sh.run("index create orders ip").fails(exitUsage, `the rule "default" unsets "ip"`)
	for _, command := range []string{"get", "why"} {
		sh.run(command+" orders a").shows("never expires", "ip,device.id will be unset at 2030-01-01T02:00:00.000Z by rule default")
		sh.run(command + " orders a --json").shows(`"field_deadlines":[{"fields":["ip","device.id"],"expires_at":"2030-01-01T02:00:00.000Z","rule":"default"}]`)
	}
	n.Advance(time.Hour)
	sh.run("get orders a --raw").prints(`{"device":{"kind":2}}`)
	sh.run("watch orders --from 0 --no-follow --only unset --json").shows(`"cause":"unset"`, `"rule":"default","fields":["device.id","ip"]`)
	sh.run("why orders a").shows("has not gone")
}

func TestNoticeAndAWatchOfAPrefix(t *testing.T) {
	sh, n := newShell(t)
	sh.run("collection set c --notice 10m").shows("10m before each deadline")
	sh.run("put c ada/1 v --ttl 1h").shows()
	sh.run("put c bob/1 v --ttl 1h").shows()
	n.Advance(50 * time.Minute)
	sh.run("watch c --from 0 --no-follow --only expiring --prefix ada/").
		prints("2030-01-01T00:50:00.000Z  revision 3      expiring  c/ada/1  expires 2030-01-01T01:00:00.000Z")
	sh.run("collection set c --notice none --jitter 1s --json").shows(`"notice_ms":null,"jitter_ms":1000`)
}

func TestRenewTouchManyAndListByDeadline(t *testing.T) {
	sh, n := newShell(t)
	for _, put := range []string{`a/1 {"n":1} --ttl 3h`, `a/2 {"n":2} --ttl 2h`, `b/1 {"n":1} --ttl 1h`} {
		sh.run("put c " + put).shows()
	}
	n.Advance(time.Minute)
	sh.run("touch c b/1 --renew").shows("expires in 1h ")
	sh.run("scan c --expiring-within 2h").prints(`b/1                   revision 4      expires in 1h       {"n":1}`, `a/2                   revision 2      expires in 1h59m    {"n":2}`)
	sh.run("scan c --expiring-within 2h --explain").shows("the expiry index")
	sh.run("touch c --prefix a/ --ttl 5m --dry-run").prints("would touch 2 records; nothing was changed")
	sh.run("scan c --expiring-within 5m --count").prints("0")
	sh.run("touch c --prefix a/ --ttl 5m --json").prints(`{"dry_run":false,"touched":2}`)
	sh.run(`touch c --where {"n":1} --persist`).prints("touched 2 records")
	sh.run("scan c --expiring-within 1d --count").prints("1")
	sh.run("touch c --prefix= --ttl 1s").fails(exitUsage, "it cannot be empty")
	sh.run("touch c --prefix a/").fails(exitUsage, "needs --ttl")
	sh.run("touch c a/1 --prefix a/ --ttl 1s").fails(exitUsage, "takes COLL alone")
	sh.run("touch mistyped --prefix a/ --ttl 1s").fails(exitNo, "there is no collection")
	sh.run("scan c --expiring-within 0s").fails(exitUsage, "above zero")
}
