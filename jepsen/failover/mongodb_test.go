package failover

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/testkit/testmongo"
)

func (s *scene) driver(o *options.ClientOptions) *mongo.Collection {
	c := need(mongo.Connect(o))(s.t)
	s.t.Cleanup(func() { s.must(c.Disconnect(s.ctx)) })
	return c.Database("app").Collection("counters")
}

// increment returns the sum.
func (s *scene) increment(c *mongo.Collection) (int, error) {
	var counter struct{ N int }
	err := c.FindOneAndUpdate(s.ctx, bson.M{"_id": "hot"}, bson.M{"$inc": bson.M{"n": 1}},
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&counter)
	return counter.N, err
}

func TestADriversRetriesApplyOnceThroughAFailover(t *testing.T) {
	t.Parallel()
	const workers, each = 4, 25
	s := start(t)
	leader := s.leader()
	// The leader dies once it has answered one write, and with others in flight. That answer is lost.
	var answers atomic.Int32
	c := s.driver(testmongo.Options(s.MongoDBAddresses(), func() bool {
		fatal := answers.Add(1) == workers*each/2
		if fatal {
			leader.Kill()
		}
		return fatal
	}))
	stream := need(c.Watch(s.ctx, mongo.Pipeline{}))(t)
	token := stream.ResumeToken()
	var sums sync.Map
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for range each {
				sum, err := s.increment(c)
				if _, twice := sums.LoadOrStore(sum, true); twice || err != nil || sum > workers*each {
					t.Errorf("an increment came to %d, %v", sum, err)
				}
			}
		})
	}
	if running.Wait(); leader.Running() {
		t.Fatal("no answer was lost")
	}
	// The token is the dead leader's.
	stream = need(c.Watch(s.ctx, mongo.Pipeline{}, options.ChangeStream().SetResumeAfter(token)))(t)
	for want := int64(1); want <= workers*each; want++ {
		if !stream.Next(s.ctx) {
			t.Fatalf("the stream has ended before the sum %d: %v", want, stream.Err())
		}
		inserted, _ := stream.Current.Lookup("fullDocument", "n").AsInt64OK()
		if updated, _ := stream.Current.Lookup("updateDescription", "updatedFields", "n").AsInt64OK(); inserted+updated != want {
			t.Fatalf("in place of the sum %d came %s", want, stream.Current)
		}
	}

	s.verify()
	for i, address := range s.MongoDBAddresses() {
		if sum, err := s.increment(s.driver(options.Client().SetHosts([]string{address}).SetDirect(true))); sum != workers*each+i+1 || err != nil {
			t.Errorf("a direct connection to %s came to %d, %v", address, sum, err)
		}
	}
}

func TestADriverFindsAMemberWhenTheLeadersDoorIsShut(t *testing.T) {
	t.Parallel()
	s := startWith(t, testcluster.Config{Alone: true})
	door := s.MongoDBAddresses()
	s.admit(s.Joiner("n2", "--mongodb", ""))
	s.must(s.db.TransferLead(s.ctx, "n2"))
	_, err := s.increment(s.driver(testmongo.Options(door, nil)))
	var hello struct{ Hosts []string }
	s.must(errors.Join(err, s.driver(testmongo.Options(door, nil)).Database().RunCommand(s.ctx, bson.M{"hello": 1}).Decode(&hello)))
	if len(hello.Hosts) != 1 || hello.Hosts[0] != door[0] {
		t.Errorf("the hosts are %q", hello.Hosts)
	}
}
