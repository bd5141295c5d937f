package mongodb_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/internal/offline"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

func TestARetryableWriteThatIsTurnedAwaySaysThatItWroteNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	s := f.socket()
	// The door stays open, and has no leader to send a write to.
	f.must(f.Node.Close())
	reply := s.run("app", need(document.FromJSON([]byte(`{"insert": "c", "documents": [{"_id": 1}], "txnNumber": {"$numberLong": "1"},
		"lsid": {"id": {"$binary": {"base64": "AAAAAAAAAAAAAAAAAAAAAA==", "subType": "04"}}}}`)))(t))
	var refusal struct {
		Labels []string `bson:"errorLabels"`
	}
	if f.must(bson.Unmarshal(reply, &refusal)); !slices.Equal(refusal.Labels, []string{"RetryableWriteError", "NoWritesPerformed"}) {
		t.Errorf("got %s", reply)
	}
}

func TestTheElectionIDRisesThroughRestores(t *testing.T) {
	t.Parallel()
	electionID := func(f *fixture) []byte {
		return f.socket().run("admin", value.With("hello", value.Int(1)).Raw()).Lookup("electionId").Value
	}
	f := start(t)
	var backup bytes.Buffer
	need(f.lapse.Backup(f.ctx, &backup, nil))(t)
	for range 2 {
		before, dir := electionID(f), t.TempDir()
		need(offline.Restore(f.ctx, bytes.NewReader(backup.Bytes()), dir, server.Defaults().Version, apply.Reseed{Now: time.Now()}, nil))(t)
		f = startWith(t, nil, func(config *server.Config) { config.Dir = dir })
		f.await("the newest format", func() bool { return f.Node.Format() > 1 })
		if after := electionID(f); bytes.Compare(after, before) <= 0 {
			t.Errorf("the id was %x, and after a restore is %x", before, after)
		}
	}
}
