package mongodb_test

import (
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/node/admission"
)

// startSmall returns a member with the least memory, and a collection of some documents of 100 KB.
func startSmall(t *testing.T, documents int) (*fixture, *mongo.Collection) {
	t.Parallel()
	f := startWith(t, nil, func(config *server.Config) { config.Memory = admission.MinMemory })
	c, padding := f.driver("").Collection("c"), strings.Repeat("x", 100_000)
	f.fill(c, documents, func(i int) M { return M{"n": i, "padding": padding} })
	return f, c
}

func TestIdleSortedCursorsGiveWayToAnotherSort(t *testing.T) {
	f, c := startSmall(t, 60)
	var cursors []*mongo.Cursor
	for range 4 { // Two fit.
		sort := []M{{"$set": M{"seen": true}}, {"$sort": M{"n": -1}}}
		cursors = append(cursors, need(c.Aggregate(f.ctx, sort, options.Aggregate().SetBatchSize(1)))(t))
	}
	var docs []M
	if err := cursors[0].All(f.ctx, &docs); !hasCode(err, 43) || !strings.Contains(err.Error(), "memory") {
		t.Errorf("the oldest cursor gave %v", err)
	}
	if f.must(cursors[3].All(f.ctx, &docs)); len(docs) != 60 {
		t.Errorf("the newest gave %d documents", len(docs))
	}
}

func TestMoreFindsThanFitEachGetEveryDocumentOnce(t *testing.T) {
	f, c := startSmall(t, 30)
	var finds sync.WaitGroup
	for range 16 {
		finds.Go(func() {
			var docs []struct{ N int }
			cursor, err := c.Find(f.ctx, M{})
			if err == nil {
				err = cursor.All(f.ctx, &docs)
			}
			seen := map[int]bool{}
			for _, doc := range docs {
				seen[doc.N] = true
			}
			if err != nil || len(docs) != 30 || len(seen) != 30 {
				t.Errorf("got %d documents, %d of them different, %v", len(docs), len(seen), err)
			}
		})
	}
	finds.Wait()
}
