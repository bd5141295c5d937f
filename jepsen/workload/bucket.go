package workload

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

// Two actions run on httpItems, against a bucket in this process. One archives each item that expires, and the other
// deletes the object that the item's objectField names.
const (
	archiveAction, deleteAction = "archive", "delete"
	bucketName, objectField     = "bucket", "object"
)

// objectOf returns the name of the object that belongs to an item.
func objectOf(key string) string { return "uploads/" + key }

// Bucket is a server that takes S3's requests to put and to delete an object. Until Finish it fails some at random.
type Bucket struct {
	collection *client.Collection
	*targetServer

	mu         sync.Mutex
	acceptsAll bool
	bucketLog
}

// bucketLog is what a Bucket has been sent.
type bucketLog struct {
	// archived is the lines of the objects that it has stored.
	archived  []event
	deletions []deletion
	failures  int
}

// deletion is a request to delete an object.
type deletion struct {
	object   string
	arrived  time.Time
	accepted bool
}

func (d deletion) String() string {
	return fmt.Sprintf("%s DELETE %s accepted=%v", history.Clock(millis(d.arrived)), d.object, d.accepted)
}

// StartBucket starts the server on loopback, and creates the actions. The caller must close it.
func (c *Clients) StartBucket(ctx context.Context) (_ *Bucket, err error) {
	b := &Bucket{collection: c.Any.DB.Collection(httpItems)}
	if b.targetServer, err = c.serveTarget(b); err != nil {
		return nil, err
	}
	location := func(prefix string) string { return fmt.Sprintf("s3://%s/%s?endpoint=%s", bucketName, prefix, b.url) }
	for _, action := range []client.Action{
		{Name: archiveAction, Archive: location("archive")},
		{Name: deleteAction, DeleteObject: location(objectOf("")), Field: objectField},
	} {
		action.AccessKeyID, action.SecretAccessKey = "chaos", "chaos"
		if _, _, err := b.collection.CreateAction(ctx, action); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return b, nil
}

func (b *Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var lines []event
	if r.Method == http.MethodPut {
		var err error
		if lines, err = readArchive(r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest) // Its sender has been killed.
			return
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	accepted := b.acceptsAll || rand.IntN(4) > 0
	if r.Method == http.MethodDelete {
		b.deletions = append(b.deletions, deletion{strings.TrimPrefix(r.URL.Path, "/"+bucketName+"/"), time.Now(), accepted})
	}
	switch {
	case !accepted:
		b.failures++
		w.WriteHeader(http.StatusInternalServerError)
	case r.Method == http.MethodDelete:
		w.WriteHeader(http.StatusNoContent)
	default:
		b.archived = append(b.archived, lines...)
	}
}

func readArchive(object io.Reader) (lines []event, _ error) {
	text, err := gzip.NewReader(object)
	if err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(text); ; {
		e, err := decodeEvent(decoder)
		if errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return nil, err
		}
		lines = append(lines, e)
	}
}

// Finish makes the bucket accept everything, waits until the actions have caught up, and compares what they have sent with
// the events in f, which must be complete.
func (b *Bucket) Finish(ctx context.Context, f *Feed, timeline *history.Timeline) []history.Verdict {
	b.mu.Lock()
	b.acceptsAll = true
	b.mu.Unlock()
	awaitActions(ctx, b.collection, archiveAction, deleteAction)
	var expiries []event
	for _, e := range f.Extras.events {
		if e.Collection == httpItems && e.Cause == client.Expired {
			expiries = append(expiries, e)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return []history.Verdict{b.checkArchive(expiries), b.checkDeletions(expiries, timeline)}
}

// checkArchive demands that the archive has every expiry, with the item's body, and nothing else.
func (l bucketLog) checkArchive(expiries []event) history.Verdict {
	v, wanted, stored := history.Verdict{Checker: "archive"}, map[uint64]event{}, map[uint64]bool{}
	for _, e := range expiries {
		// The feed has discarded the body by now. An item's key is its value.
		e.Old, _ = strconv.ParseInt(e.Key, 10, 64)
		wanted[e.Revision] = e
	}
	for _, line := range l.archived {
		if stored[line.Revision] = true; line != wanted[line.Revision] {
			history.Fail(&v, []event{line, wanted[line.Revision]}, "a line of the archive is not the expiry that the feed has")
		}
	}
	for _, e := range expiries {
		if !stored[e.Revision] {
			history.Fail(&v, []event{e}, "an expiry is not in the archive")
		}
	}
	return v.Conclude(len(expiries) >= minEvidence && l.failures > 0, "%d expiries in %d lines; the bucket failed %d requests", len(expiries), len(l.archived), l.failures)
}

// checkDeletions demands that the object of each expired item is deleted, no sooner than its deadline, and no other object.
func (l bucketLog) checkDeletions(expiries []event, timeline *history.Timeline) history.Verdict {
	v, deadlines, deleted := history.Verdict{Checker: "deleted objects"}, map[string]time.Time{}, map[string]bool{}
	for _, e := range expiries {
		deadlines[objectOf(e.Key)] = e.ExpiresAt
	}
	for _, d := range l.deletions {
		deadline, expired := deadlines[d.object]
		if _, latestTime := timeline.Bounds(d.arrived, d.arrived); !expired || latestTime < millis(deadline) {
			history.Fail(&v, []deletion{d}, "an object was deleted whose record had not expired")
		}
		deleted[d.object] = deleted[d.object] || d.accepted
	}
	for _, e := range expiries {
		if !deleted[objectOf(e.Key)] {
			history.Fail(&v, []event{e}, "the object of an expired record was never deleted")
		}
	}
	return v.Conclude(len(expiries) >= minEvidence, "%d objects, in %d requests", len(expiries), len(l.deletions))
}
