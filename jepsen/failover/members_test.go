package failover

import (
	"testing"

	"github.com/lapse/lapse/testkit/testcluster"
)

func TestOneToThreeToFiveAndBackFailsNoRequest(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Alone: true, Secure: true, Flags: []string{"--trailing-log", "16KiB"}})
	addresses := s.Addresses()
	var joiners []*testcluster.Member
	for _, name := range []string{"n2", "n3", "n4", "n5"} {
		m := s.Joiner(name)
		joiners, addresses = append(joiners, m), append(addresses, m.Address)
	}
	s.db = s.dial(addresses...)
	s.count(func(progress func()) {
		for _, m := range joiners {
			s.admit(m)
			progress()
		}
		s.roles("n1 n2 n3 n4 n5")
		s.verify()
		// Every other time it is the leader that goes, and it is left running.
		for len(s.Members) > 1 {
			if leader := s.leader(); len(s.Members)%2 == 0 {
				s.dismiss(leader)
			} else {
				follower := s.Others(leader)[0]
				s.dismiss(follower)
				s.must(follower.Terminate())
			}
			progress()
		}
	})
	s.roles(s.Members[0].Name)
	s.exits(1, "member remove "+s.Members[0].Name, "is the last voter")
}

func TestReplacingADeadMachineFailsNoRequest(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.count(func(progress func()) {
		// Under its old name, at other addresses.
		dead := s.leader()
		dead.Kill()
		s.Members = s.Others(dead)
		s.admit(s.Joiner(dead.Name))
		s.roles("n1 n2 n3")
		progress()

		// The old machine is not let back in, even while its successor is down.
		successor := s.Members[2]
		successor.Kill()
		s.must(dead.Start())
		s.ends(dead, 1, "which another has replaced")

		// Under a new name.
		s.dismiss(successor)
		s.admit(s.Joiner("n4"))
	})
}

func TestRollingRestartFailsNoRequest(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Secure: true})
	s.count(func(progress func()) {
		for _, m := range s.Members {
			s.lapse("member transfer "+m.Name, m.Name+" is the leader")
			if leader := s.leader(); leader != m {
				t.Fatalf("%s leads after the transfer to %s", leader.Name, m.Name)
			}
			s.must(m.Terminate())
			progress()
			s.must(s.Start(s.ctx))
		}
	})
}

func TestReplicaHasNoVoteUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Alone: true})
	first, replica := s.Members[0], s.Joiner("r1")
	s.lapse("put c ada 1")
	s.must(replica.Start("--replica"))
	s.admit(replica)
	s.roles("n1 r1*")
	s.lapse("member list", "n1      leader ", "r1      replica  healthy")
	s.exits(1, "member transfer r1", "r1 has no vote")

	// It counts towards no majority, and stays a replica without the flag.
	replica.Kill()
	s.lapse("put c bob 2")
	s.exits(1, "member promote r1", "r1 does not answer")
	first.Kill()
	s.must(s.Start(s.ctx))
	s.lapse("get c bob --raw --addr "+replica.Address, "2")
	s.roles("n1 r1*")

	for range 2 {
		s.lapse("member promote r1", "r1 is a voter")
	}
	replica.Kill()
	s.must(replica.Start("--replica"))
	s.verify()
	s.roles("n1 r1")
}

func TestRemovedMemberStaysOutUntilItIsAdded(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.lapse("put c ada 1")
	m := s.Members[2]
	const removed = "n3 has been removed from the cluster"
	staysOut := func() {
		t.Helper()
		s.exits(3, "get c ada --stale --timeout 300ms --addr "+m.Address, removed)
		s.roles("n1 n2")
		s.lapse("member list --json", `{"name":"n3","role":"removed"}`)
		s.lapse("member remove n3")
	}
	s.logs(m, removed, func() { s.dismiss(m) })
	staysOut()
	s.admit(m)
	s.roles("n1 n2 n3")

	m.Kill()
	s.dismiss(m)
	s.logs(m, removed, func() { s.must(m.Start()) })
	staysOut()

	s.must(m.Wipe())
	s.logs(m, removed, func() { s.must(m.Start()) })
	staysOut()
	s.admit(m)
	s.verify()
}

func TestRemovalThatWouldLoseTheQuorumIsRefused(t *testing.T) {
	t.Parallel()
	s := start(t)
	leader := s.leader()
	dead, alive := s.Others(leader)[0], s.Others(leader)[1]
	dead.Kill()
	for _, m := range []*testcluster.Member{leader, alive} {
		s.exits(1, "member remove "+m.Name, "no working majority", dead.Name+" does not answer")
	}
	s.roles("n1 n2 n3")
	s.dismiss(dead)
	s.dismiss(alive)
	alive.Kill()
	s.lapse("put c ada 1")
}
