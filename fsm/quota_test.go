package fsm

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Verify counts the usage afresh, so this holds it to the records through any mix of commands in one entry.
func TestUsageFollowsTheRecordsAndOnlyShrinksAboveTheMaximum(t *testing.T) {
	writes := []string{
		`put c/K value={"u":N,"v":[1,N]}`, `put c/K value={"u":N,"v":[1,2,3,N]} ttl=1s`, "put c/K value=<x:N00>", "put c/K parent=c/a",
		"add c/K", `patch c/K value={"v":N}`, "incr c/K", "del c/K", "touch c/K ttl=1s", "rescue c ttl=1h",
	}
	settings := []string{
		"set c max-bytes=N000", "set c max-bytes=N00", "set c max-bytes=0", "index c fields=u unique sparse", "index c fields=v",
		"unindex c name=u", "unindex c name=v", "rule c lifetime=Ns", "drop c",
	}
	rapid.Check(t, func(t *rapid.T) {
		s, at := &script{replica: newestReplica(t)}, origin
		s.inlineRecords = 2
		usage := func() (u *pb.Usage, maxRecords int64) {
			s.read(func(v *state.View) {
				stats, err := v.LoadStats("c")
				check(t, err)
				u, maxRecords = stats.Usage, int64(max(v.Settings("c").GetMaxBytes(), stats.DroppedMaxBytes))
			})
			return u, maxRecords
		}
		for range 25 {
			at += rapid.SampledFrom([]ttl.Time{0, 0, 600}).Draw(t, "wait")
			choices, onlyWrites := writes, rapid.Bool().Draw(t, "only writes")
			if !onlyWrites {
				choices = slices.Concat(settings, writes)
			}
			entry := s.entry(at)
			for range rapid.IntRange(1, 4).Draw(t, "commands") {
				words := strings.NewReplacer("K", rapid.StringMatching("[a-f]").Draw(t, "key"), "N", rapid.StringMatching("[1-6]").Draw(t, "number")).
					Replace(rapid.SampledFrom(choices).Draw(t, "command"))
				s.read(func(v *state.View) {
					command, err := s.parse(words).command(v, at)
					check(t, err)
					entry.Commands = append(entry.Commands, command)
				})
			}
			before, maxRecords := usage()
			_, err := s.try(entry)
			check(t, err)
			if after, _ := usage(); onlyWrites && after.GetBytes() > max(before.GetBytes(), maxRecords) {
				t.Fatalf("the usage has gone from %v to %v, and the maximum is %d", before, after, maxRecords)
			}
			if s.hash(); rapid.Bool().Draw(t, "sweep") {
				s.follow("c", at, 2, 1)
				s.hash()
			}
		}
		s.follow("c", at, 512, 0)
		last, _ := usage()
		same(t, "the sweeper has finished measuring", last.GetMeasuring(), false)
	})
}
