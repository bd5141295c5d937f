package main

import "testing"

func TestMemberCommandsOnALoneNode(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("member list").shows("MEMBER  ROLE    HEALTH", "n1      leader  healthy  0")
	sh.run("member list --json").shows(`{"name":"n1","voter":true,"healthy":true,"reachable":true,"role":"leader",`, `"gossip_address":"127.0.0.1:`)
	sh.run("member promote n1").prints("n1 is a voter")
	sh.run("member transfer n1 --json").prints(`{"name":"n1","role":"leader"}`)
	sh.run("member add n1").prints("n1 serves as a voter")
	sh.run("member add n2 --no-wait").prints("n2 may join")
	sh.run("member add n2 --timeout 1s").says(exitUnreachable, "start it with --name n2 --join 127.0.0.1:").
		fails(exitUnreachable, "n2 does not serve yet (no node of that name has joined)")
	sh.run("member remove n1").fails(exitNo, "n1 is the last voter")
	for _, change := range []string{"remove", "promote", "transfer"} {
		sh.run("member "+change+" n7").fails(exitNo, "no member named n7")
	}
	sh.run("member add", "a b").fails(exitUsage, "cannot name a member")
	sh.run("member remove", "\xff").fails(exitUsage, "cannot name a member")
}

func TestUnansweredChangeMayHaveBeenMade(t *testing.T) {
	t.Parallel()
	troubled{}.shell(t).run("member remove n2 --timeout 1s").fails(exitUnreachable, "may have been made, and is safe to repeat")
}
