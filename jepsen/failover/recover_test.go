package failover

import (
	"testing"

	"github.com/lapse/lapse/testkit/testcluster"
)

func TestSurvivorIsRecoveredAndTheOldMembersCannotDisturbIt(t *testing.T) {
	t.Parallel()
	s := start(t)
	survivor := s.leader()
	old := s.Others(survivor)
	s.lapse("put c ada 1")
	recovery := "recover --data " + survivor.DataDir
	s.exits(2, recovery+" --yes", "is locked by another lapse")
	// Killed, it holds its writes only in its log. The others go on without it.
	survivor.Kill()
	lost := need(s.db.Collection("c").Put(s.ctx, "bob", "2"))(t)
	oldCluster := need(s.db.Status(s.ctx))(t).ClusterID
	for _, m := range old {
		m.Kill()
	}

	s.lapse(recovery+" --dry-run", "may be lost", "never acknowledged", old[0].Name+", "+old[1].Name)
	s.exits(2, recovery, "nothing was changed")
	s.lapse(recovery+" --yes", "kept up to 1,")

	// Both return, at every other address of its --join, before it starts.
	s.Members = old
	s.must(s.Start(s.ctx))
	s.logs(old[0], "has been recovered as another", func() {
		s.logs(survivor, "the cluster that this one was recovered from", func() { s.moveTo(survivor) })
	})
	s.roles(survivor.Name)
	s.lapse("get c ada --raw", "1")
	s.exits(1, "get c bob")
	s.refusesPosition("c", lost.Revision)
	if next := need(s.db.Collection("c").Put(s.ctx, "cy", "3"))(t); next.Revision <= lost.Revision || need(s.db.Status(s.ctx))(t).ClusterID == oldCluster {
		t.Fatalf("revision %d follows %d, or the cluster is still %s", next.Revision, lost.Revision, oldCluster)
	}

	// The first to be emptied joins the new cluster, though it also meets the old one.
	for _, m := range []*testcluster.Member{old[1], old[0]} {
		s.must(m.Wipe())
		s.admit(m)
	}
	s.roles("n1 n2 n3")
	s.verify()
}
