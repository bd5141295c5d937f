package workload

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// An action posts the expiries of the unique collection, whose few keys expire again and again, to a target in this
// process. Until the end of the run the target fails at random, and refuses one key for long enough to have its
// events set aside.
const (
	actionName = "hook"
	// The target refuses refusedKey for the first refusedFor of every refusalPeriod.
	refusedKey, refusedFor, refusalPeriod = "0", 18 * time.Second, 30 * time.Second
)

// Webhook is the HTTP server that receives the action's webhooks, and records each request for checkAction.
type Webhook struct {
	collection *client.Collection
	*targetServer
	began time.Time

	mu         sync.Mutex
	acceptsAll bool // Set by Finish. The target then accepts every request.
	requests   []webhookRequest
}

// webhookRequest is one request that the target has received.
type webhookRequest struct {
	event
	id string
	// accepted is set if the target answered that it had taken the event.
	accepted bool
}

func (r webhookRequest) String() string {
	return r.event.String() + " id=" + r.id + " accepted=" + strconv.FormatBool(r.accepted)
}

// StartWebhook starts the target on loopback, and creates the action. The caller must close the target.
func (c *Clients) StartWebhook(ctx context.Context) (_ *Webhook, err error) {
	t := &Webhook{collection: c.Any.DB.Collection(uniqueCollection), began: time.Now()}
	if t.targetServer, err = c.serveTarget(t); err != nil {
		return nil, err
	}
	if _, _, err := t.collection.CreateAction(ctx, client.Action{Name: actionName, Webhook: t.url}); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e, err := decodeEvent(json.NewDecoder(r.Body))
	if err != nil {
		w.WriteHeader(http.StatusBadRequest) // Its sender has been killed.
		return
	}
	status := t.receive(webhookRequest{event: e, id: r.Header.Get("webhook-id")})
	wait.For(r.Context(), rand.N(20*time.Millisecond))
	if status == 0 {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
}

// receive records a request, and returns the status to answer with, or 0 to close the connection.
func (t *Webhook) receive(r webhookRequest) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := http.StatusNoContent
	switch {
	case t.acceptsAll:
	case r.Key == refusedKey && time.Since(t.began)%refusalPeriod < refusedFor:
		status = http.StatusUnprocessableEntity
	case rand.IntN(4) == 0:
		status = []int{0, http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusFound}[rand.IntN(4)]
	}
	r.accepted = status == http.StatusNoContent
	t.requests = append(t.requests, r)
	return status
}

// Finish makes the target accept everything, waits until the action has caught up, and compares the requests
// that it has received with the events in f, which must be complete.
func (t *Webhook) Finish(ctx context.Context, f *Feed) history.Verdict {
	t.mu.Lock()
	t.acceptsAll = true
	t.mu.Unlock()
	awaitActions(ctx, t.collection, actionName)
	t.mu.Lock()
	defer t.mu.Unlock()
	return checkAction(f.events(uniqueCollection), t.requests)
}

// checkAction demands that the target has accepted every expiry of the feed, and has been sent nothing else. Each event
// must have a unique id that stays the same across attempts, and must not be sent until the target has accepted the
// earlier events of its key.
func checkAction(feed []event, requests []webhookRequest) history.Verdict {
	v := history.Verdict{Checker: "actions"}
	expiries := slices.DeleteFunc(slices.Clone(feed), func(e event) bool { return e.Cause != client.Expired })
	byRevision, previous, last := map[uint64]event{}, map[uint64]uint64{}, map[string]uint64{}
	for _, e := range expiries {
		byRevision[e.Revision], previous[e.Revision], last[e.Key] = e, last[e.Key], e.Revision
	}
	// Revision 0 counts as accepted, because previous gives 0 for the first expiry of a key.
	accepted, ids, revisions := map[uint64]bool{0: true}, map[uint64]string{}, map[string]uint64{}
	refusals, repeats := 0, 0
	for i, r := range requests {
		if _, seen := ids[r.Revision]; !seen && revisions[r.id] == 0 {
			ids[r.Revision], revisions[r.id] = r.id, r.Revision
		}
		switch trace := requests[max(i-10, 0) : i+1]; {
		case r.event != byRevision[r.Revision]:
			history.Fail(&v, trace, "the target was sent an event that is not an expiry in the feed, which has %v", byRevision[r.Revision])
		case r.id == "" || ids[r.Revision] != r.id:
			history.Fail(&v, trace, "an event's id has changed, or is another event's")
		case !accepted[previous[r.Revision]]:
			history.Fail(&v, trace, "an event was sent before revision %d, of the same key, had been accepted", previous[r.Revision])
		}
		if accepted[r.Revision] {
			repeats++
		}
		if accepted[r.Revision] = accepted[r.Revision] || r.accepted; !r.accepted {
			refusals++
		}
	}
	for i, e := range expiries {
		if !accepted[e.Revision] {
			history.Fail(&v, expiries[i:i+1], "the target never accepted an event")
		}
	}
	return v.Conclude(len(expiries) >= minEvidence && refusals >= minEvidence, "%d events; %d failed attempts, %d repeats", len(expiries), refusals, repeats)
}
