package nemesis

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/testkit/testcluster"
)

func deal(t *testing.T, seed uint64) (rounds []string, seen map[string]bool) {
	kinds := (&Local{}).Kinds()
	schedule, err := NewSchedule(seed, kinds, nil)
	if err != nil {
		t.Fatal(err)
	}
	seen = map[string]bool{}
	for range kinds {
		round := schedule.Next()
		text := fmt.Sprint(round.Hold, round.Rand.Int())
		for i, kind := range round.Kinds {
			if seen[kind.Name], text = true, text+kind.Name; i > 0 && kind.Class <= round.Kinds[i-1].Class {
				t.Fatalf("%s follows %s in one round", kind.Name, round.Kinds[i-1].Name)
			}
		}
		rounds = append(rounds, text)
	}
	return rounds, seen
}

func TestSeedFixesTheScheduleAndEveryKindComesUp(t *testing.T) {
	first, seen := deal(t, 1)
	again, _ := deal(t, 1)
	other, _ := deal(t, 2)
	if !slices.Equal(first, again) || slices.Equal(first, other) || len(seen) != len(first) {
		t.Fatalf("%d rounds had the kinds %v", len(first), seen)
	}
	if _, err := NewSchedule(1, (&Local{}).Kinds(), []string{"meteor"}); err == nil {
		t.Fatal("an unknown fault was accepted")
	}
}

func TestCampaignWhoseFaultsMissIsInconclusive(t *testing.T) {
	for _, faults := range [][]Fault{
		nil, {{Landed: true}, {}, {}},
		slices.Concat(slices.Repeat([]Fault{{Name: "slow", Landed: true}}, 9), slices.Repeat([]Fault{{Name: "wipe"}}, 3)),
	} {
		if v := (&Campaign{Faults: faults}).Verdicts()[0]; v.Result != history.Inconclusive {
			t.Errorf("with %v: %+v", faults, v)
		}
	}
}

func TestAnUpgradeLeavesOutWhatTheOldReleaseCannotSurvive(t *testing.T) {
	local := &Local{Cluster: &testcluster.Cluster{Members: []*testcluster.Member{{}, {}, {}}}}
	u := NewUpgrade(local, 1, testcluster.LastRelease(), "old", "new")
	for _, m := range local.Members {
		m.SetProgram(u.old)
	}
	leftOut := func() int { return len(local.Kinds()) - len(slices.DeleteFunc(local.Kinds(), u.leavesOut)) }
	got := []int{leftOut()}
	for _, step := range u.steps {
		step.member.SetProgram(step.to)
		got = append(got, leftOut())
	}
	if want := []int{2, 2, 2, 0, 2, 2, 2, 0}; !slices.Equal(got, want) {
		t.Errorf("step by step, %v faults are left out, want %v", got, want)
	}
}
