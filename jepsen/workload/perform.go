package workload

import (
	"context"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

// perform makes a request through the Go client.
func perform(ctx context.Context, db *client.DB, req history.Request) (client.Record, error) {
	c, options := db.Collection(req.Collection), optionsOf(req)
	only := []client.Option{client.From(req.Key), client.To(req.Key + "\x00")}
	switch req.Kind {
	case history.Scan:
		for record, err := range c.Scan(ctx, only...) {
			return record, err
		}
		return client.Record{}, client.ErrNotFound
	case history.Count:
		n, err := c.Count(ctx, only...)
		if err == nil && n == 0 {
			err = client.ErrNotFound
		}
		return client.Record{}, err
	case history.Check:
		records, err := db.Batch().Check(req.Collection, req.Key, client.IfExists()).Commit(ctx)
		if err != nil {
			return client.Record{}, err
		}
		return records[0], nil
	case history.SetRule:
		change := c.ClearRules
		if req.TTL != 0 {
			change = func(ctx context.Context) (client.Policy, error) {
				return c.SetRule(ctx, client.Rule{Lifetime: req.TTL, When: `{"value": {"$gt": 0}}`})
			}
		}
		policy, err := change(ctx)
		return client.Record{UpdatedAt: policy.Since}, err
	case history.Hold:
		return c.Hold(ctx, req.Key, client.Matter(holdName))
	case history.Release:
		return c.Release(ctx, req.Key, client.Matter(holdName))
	case history.Rescue:
		rescued, err := c.Rescue(ctx, client.Where(body{req.Value}), client.TTL(req.TTL))
		if err == nil && rescued.Records == 0 {
			err = client.ErrNotFound
		} else if rescued.Records > 0 {
			err = nil // A later batch has failed, and could have rescued nothing more.
		}
		return client.Record{}, err
	case history.Put:
		return c.Put(ctx, req.Key, body{req.Value}, options...)
	case history.Touch:
		return c.Touch(ctx, req.Key, options...)
	case history.Increment:
		_, record, err := c.Increment(ctx, req.Key, "value", 1, options...)
		return record, err
	case history.Take:
		return c.Take(ctx, req.Key, nil, options...)
	case history.Delete:
		return c.Delete(ctx, req.Key, options...)
	}
	if req.Stale {
		return c.Get(ctx, req.Key, nil, client.Stale())
	}
	return c.Get(ctx, req.Key, nil)
}

func optionsOf(req history.Request) (options []client.Option) {
	if collection, key, ok := strings.Cut(req.Parent, "/"); ok {
		options = append(options, client.Parent(collection, key))
	}
	switch {
	case req.TTL != 0:
		options = append(options, client.TTL(req.TTL))
	case req.At != 0:
		options = append(options, client.ExpiresAt(time.UnixMilli(req.At)))
	case req.Keep:
		options = append(options, client.KeepTTL())
	case req.Persist:
		options = append(options, client.Persist())
	}
	switch {
	case req.IfAbsent:
		options = append(options, client.IfAbsent())
	case req.IfValue != 0:
		options = append(options, client.If(body{req.IfValue}))
	case req.IfRevision != 0:
		options = append(options, client.IfRevision(req.IfRevision))
	}
	return options
}
