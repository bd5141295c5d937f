package node

import (
	"testing"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/model/errcode"
)

// growFromOne returns a cluster of three whose first member has neither --join nor --voters.
func growFromOne(t *testing.T) (*testCluster, *testMember) {
	r := newTestCluster(t, 1)
	founder := r.members[0]
	founder.config.Cluster.Voters = nil
	r.start(founder)
	r.start(r.add("n2"), r.add("n3"))
	founder.put("ada", nil)
	return r, founder
}

func TestWipedFounderWithItsOldFlagsRejoins(t *testing.T) {
	t.Parallel()
	r, founder := growFromOne(t)
	cluster := founder.ClusterID()
	founder.wipe()
	founder.launch()
	eventually(t, "it takes a write", func() bool {
		_, err := founder.Do(t.Context(), writeOf(putOp("bob", nil, nil)))
		return err == nil
	})
	if founder.ClusterID() != cluster || r.members[1].get("bob") == nil {
		t.Fatal("the write went to another cluster")
	}
	r.awaitReady(founder)
	r.verify()
}

func TestNodeOfAnotherNameAtAMembersAddressNeitherFoundsNorJoins(t *testing.T) {
	t.Parallel()
	_, founder := growFromOne(t)
	founder.wipe()
	founder.config.Name = "other"
	founder.launch()
	founder.awaitLog("has its member n1 at this address")
	if founder.ClusterID() != "" {
		t.Fatal("it is in a cluster")
	}
}

func TestWipedFounderThatWasCutOffStopsServingOnceItIsReached(t *testing.T) {
	t.Parallel()
	r, founder := growFromOne(t)
	r.isolate(founder)
	founder.wipe()
	founder.config.Cluster.Gossip = r.ports.Next() // The test cluster cuts no gossip.
	r.start(founder)
	r.isolate()
	eventually(t, "status warns", func() bool { return founder.warns("has founded a cluster by itself") })
	refuses := func(when string) {
		_, err := founder.Do(t.Context(), writeOf(putOp("bob", nil, nil)))
		if staleErr := founder.tryGet(Stale, "ada"); !errcode.Is(err, errcode.Unavailable) || !errcode.Is(staleErr, errcode.Unavailable) || founder.Ready() {
			t.Fatalf("%s, a write gave %v, and a stale read %v", when, err, staleErr)
		}
	}
	refuses("once it is reached")
	founder.halt()
	founder.launch()
	refuses("after a restart")
	joiner := r.add("n4")
	joiner.config.Cluster.Join = []string{founder.config.Cluster.Gossip}
	joiner.launch()
	eventually(t, "the joiner has found it", func() bool { return joiner.ClusterID() == founder.ClusterID() })
	refuses("with a node that wants to join")

	r.members[1].halt()
	r.members[2].halt()
	r.awaitReady(founder, joiner)
}

func TestFounderWithoutJoinEntersTheClusterThatTheOthersFoundFirst(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3)
	slow := r.members[0]
	slow.config.Cluster.Join = nil
	slow.network.Set(map[string]inject.Link{"n2": inject.Cut(), "n3": inject.Cut()})
	for _, s := range r.members {
		s.launch()
	}
	eventually(t, "another has founded the cluster", func() bool { return r.members[1].ClusterID() != "" })
	r.isolate()
	r.awaitReady(r.members...)
}
