package web

import (
	"context"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/ttl"
)

// shownEvents is how many of the feed's latest events the page shows. The page polls for those events, and does not
// follow the feed, so that the expiry of many records costs no more than that of one.
const shownEvents = 15

// consoleReads has the reads that only the console needs. Times and durations
// are in milliseconds.
type consoleReads struct{ node *node.Node }

type viewRequest struct {
	Collection string
	// Span is how far ahead a forecast looks. If it is 0, it is chosen from the records' deadlines.
	Span ttl.Time
}

func (v consoleReads) read(ctx context.Context, collection string, read func(*query.Reader) error) error {
	if err := validate.Collection(collection); err != nil {
		return err
	}
	_, err := v.node.Read(ctx, node.Linearizable, access.Read(collection), read)
	return err
}

type forecast struct {
	BucketMillis ttl.Time `json:"step"`
	Counts       []uint64 `json:"counts"`
	Truncated    bool     `json:"truncated"`
}

func (v consoleReads) forecast(ctx context.Context, req viewRequest) (answer forecast, _ error) {
	err := v.read(ctx, req.Collection, func(r *query.Reader) error {
		f, err := r.Forecast(ctx, req.Collection, req.Span)
		answer = forecast(f)
		return err
	})
	return answer, err
}

type activity struct {
	// Seconds are oldest first, and Events newest first.
	Seconds []second `json:"seconds"`
	Events  []event  `json:"events"`
	FeedOff bool     `json:"feedOff"`
}

type second struct {
	Expired  uint64 `json:"expired"`
	Cascaded uint64 `json:"cascaded"`
	LagSum   int64  `json:"lagSum"`
	LagMax   int64  `json:"lagMax"`
}

type event struct {
	Revision uint64   `json:"revision,string"`
	Time     ttl.Time `json:"time"`
	Key      []byte   `json:"key"`
	Cause    string   `json:"cause"`
	Rule     string   `json:"rule"`
	Redacted bool     `json:"redacted"`
}

func (v consoleReads) activity(ctx context.Context, req viewRequest) (activity, error) {
	var settings *pb.Collection
	var events []query.Event
	err := v.read(ctx, req.Collection, func(r *query.Reader) (err error) {
		if settings = r.Settings(req.Collection); settings == nil {
			return errcode.New(errcode.NotFound, "there is no collection %q", req.Collection)
		}
		if events = nil; settings.Feed != pb.Feed_FEED_OFF {
			events, err = r.LatestEvents(req.Collection, shownEvents)
		}
		return err
	})
	if err != nil {
		return activity{}, err
	}
	answer := activity{Events: []event{}, FeedOff: settings.Feed == pb.Feed_FEED_OFF}
	for _, s := range v.node.RemovalHistory(settings.Id) {
		answer.Seconds = append(answer.Seconds, second{s.Expired, s.Cascaded, s.LagSum, s.LagMax})
	}
	for _, e := range events {
		answer.Events = append(answer.Events, event{e.Revision, e.Time, e.Key, e.Cause.String(), e.Rule, e.Redacted})
	}
	return answer, nil
}
