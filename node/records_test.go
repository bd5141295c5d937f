package node

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// What the tests do with records. Like a client, each rides out a change of leader.

const collection = "sessions"

func lasting(d time.Duration) *pb.Expiry {
	return &pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: d.Milliseconds()}}
}
func until(t ttl.Time) *pb.Expiry { return &pb.Expiry{Kind: &pb.Expiry_At{At: int64(t)}} }

func putOp(key string, body []byte, expiry *pb.Expiry) *pb.Operation {
	return &pb.Operation{Collection: collection, Key: []byte(key), Expiry: expiry, Kind: &pb.Operation_Put{Put: &pb.Put{Body: body}}}
}

func writeOf(ops ...*pb.Operation) *pb.Command {
	return &pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{Operations: ops}}}
}

func passing(err error) bool {
	return errcode.Is(err, errcode.Unavailable) || errcode.Is(err, errcode.OutcomeUnknown)
}

func (s *testMember) identified(command *pb.Command) *pb.Command {
	command.RequestId = &pb.RequestId{Id: []byte(rand.Text()), IssuedAt: int64(s.Now())}
	return command
}

func (s *testMember) write(ops ...*pb.Operation) *pb.Record {
	t := s.testCluster.t
	t.Helper()
	command := s.identified(writeOf(ops...))
	var result *pb.Result
	var err error
	eventually(t, "a write through "+s.name+" is answered", func() bool {
		if result, err = s.Do(t.Context(), command); errcode.Is(err, errcode.RequestIDExpired) {
			command.RequestId.IssuedAt = result.Clock
			return false
		}
		return !passing(err)
	})
	must(t, err)
	return result.Records[0]
}

func (s *testMember) put(key string, expiry *pb.Expiry) *pb.Record {
	s.testCluster.t.Helper()
	return s.write(putOp(key, []byte("body"), expiry))
}

// fill writes records with incompressible bodies, under prefix and a number.
func (s *testMember) fill(prefix string, count, size int, expiry *pb.Expiry) {
	s.testCluster.t.Helper()
	var ops []*pb.Operation
	for i := range count {
		body := make([]byte, size)
		_, _ = rand.Read(body)
		ops = append(ops, putOp(fmt.Sprintf("%s%06d", prefix, i), body, expiry))
	}
	for batch := range slices.Chunk(ops, 100) {
		s.write(batch...)
	}
}

func (s *testMember) read(consistency Consistency, read func(*query.Reader) error) (err error) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, "a read through "+s.name+" is answered", func() bool {
		_, err = s.Read(s.testCluster.t.Context(), consistency, access.Need{}, read)
		return !passing(err)
	})
	return err
}

func getting(key string, into **pb.Record) func(*query.Reader) error {
	return func(r *query.Reader) (err error) {
		*into, err = r.Get(collection, []byte(key))
		return err
	}
}

// get returns nil if the record is absent.
func (s *testMember) get(key string) (record *pb.Record) {
	s.testCluster.t.Helper()
	if err := s.read(Linearizable, getting(key, &record)); !errcode.Is(err, errcode.NotFound) {
		must(s.testCluster.t, err)
	}
	return record
}

func (s *testMember) summary() (summary query.Summary) {
	s.testCluster.t.Helper()
	must(s.testCluster.t, s.read(Linearizable, func(r *query.Reader) (err error) {
		summary, err = r.Collection(s.testCluster.t.Context(), collection)
		return err
	}))
	return summary
}

// expiries returns the expiry events so far.
func (s *testMember) expiries() (events []query.Event) {
	s.testCluster.t.Helper()
	var err error
	eventually(s.testCluster.t, "a watch through "+s.name+" ends", func() bool {
		events = nil
		w := Watch{FeedQuery: query.FeedQuery{Collection: collection, Causes: []pb.Cause{pb.Cause_CAUSE_EXPIRED}}, Oldest: true, NoFollow: true}
		err = s.Watch(s.testCluster.t.Context(), w, func(page query.FeedPage) error {
			events = append(events, page.Events...)
			return nil
		})
		return !passing(err)
	})
	must(s.testCluster.t, err)
	return events
}

func (s *testMember) awaitExpiry(key string) (event query.Event) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, key+" has expired", func() bool {
		events := s.expiries()
		i := slices.IndexFunc(events, func(e query.Event) bool { return string(e.Key) == key })
		if i >= 0 {
			event = events[i]
		}
		return i >= 0
	})
	return event
}

func (s *testMember) status() Status {
	s.testCluster.t.Helper()
	status, err := s.Status(s.testCluster.t.Context())
	must(s.testCluster.t, err)
	return status
}
