package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// Standings have keys of their own beside the Meta, which every entry rewrites.
func standingKey(name string) []byte { return append([]byte{metaSpace, 's'}, name...) }

func standingSpan() span { return startingWith(standingKey("")) }

// Standings returns, by name, the members that are replicas or have been removed.
func (v *View) Standings() (map[string]*pb.Standing, error) {
	standings := map[string]*pb.Standing{}
	return standings, walk(v.snapshot, standingSpan(), func(_, value []byte) error {
		standing := &pb.Standing{}
		err := proto.Unmarshal(value, standing)
		standings[standing.Name] = standing
		return err
	})
}

func (t *txn) writeStandings(b *batch) {
	for _, standing := range t.standings {
		if standing.Replica || standing.Removed {
			b.put(standingKey(standing.Name), standing)
		} else {
			b.note(b.Delete(standingKey(standing.Name), nil))
		}
	}
}
