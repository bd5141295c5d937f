package client_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestBadOptionsAreRefusedByName(t *testing.T) {
	ctx, n, c := start(t)
	at := must(c.Put(ctx, "a", doc{})).Revision
	ttl := client.TTL(time.Hour)
	for want, err := range map[string]error{
		"Put does not take the option Stale":        errOf(c.Put(ctx, "a", "v", client.Stale())),
		"Add does not take the option IfAbsent":     errOf(c.Add(ctx, "v", client.IfAbsent())),
		"Get without Touch does not take":           errOf(c.Get(ctx, "a", nil, ttl)),
		"Touch does not take the option Stale":      errOf(c.Get(ctx, "a", nil, client.Touch(), client.Stale())),
		"Patch does not take the option TTL":        errOf(c.Patch(ctx, "a", `{}`, ttl)),
		"Increment does not take the option Limit":  sumErr(c.Increment(ctx, "a", "n", 1, client.Limit(1))),
		"Take does not take the option MissingOK":   errOf(c.Take(ctx, "a", nil, client.MissingOK())),
		"Delete does not take the option Where":     errOf(c.Delete(ctx, "a", client.Where(`{}`))),
		"Scan does not take the option If":          errOf(collect(c.Scan(ctx, client.If(`{}`)))),
		"Count does not take the option Reverse":    errOf(c.Count(ctx, client.Reverse())),
		"Watch does not take the option From":       errOf(collect(c.Watch(ctx, client.From("a")))),
		"Configure does not take the option TTL":    c.Configure(ctx, ttl),
		"Check does not take the option Max":        errOf(n.DB.Batch().Check("c", "a", client.Max(1)).Commit(ctx)),
		"both TTL and TTL":                          errOf(c.Put(ctx, "a", "v", ttl, ttl)),
		"both TTL and Persist":                      errOf(c.Touch(ctx, "a", ttl, client.Persist())),
		"both If and If":                            errOf(c.Delete(ctx, "a", client.If(`{}`), client.If(`{}`))),
		"both Oldest and AfterRevision":             errOf(collect(c.Watch(ctx, client.Oldest(), client.AfterRevision(1)))),
		"both DefaultTTL and NoDefaultTTL":          c.Configure(ctx, client.DefaultTTL(time.Hour), client.NoDefaultTTL()),
		"absent and meet another condition":         errOf(c.Put(ctx, "a", "v", client.IfAbsent(), client.IfExists())),
		"only extends needs a TTL":                  errOf(c.Touch(ctx, "a", client.ExtendOnly())),
		"the filter: the JSON ends before":          errOf(c.Delete(ctx, "a", client.If(`{`))),
		"the filter, a <nil>":                       errOf(c.Delete(ctx, "a", client.If(nil))),
		`"$bad"`:                                    errOf(c.Count(ctx, client.Where(`{"$bad": 1}`))),
		"a limit must be above zero":                errOf(collect(c.Scan(ctx, client.Limit(0)))),
		`"!" is not a cursor`:                       errOf(collect(c.Scan(ctx, client.After("!")))),
		`"\xff" is not a cursor`:                    errOf(collect(c.Scan(ctx, client.After("\xff")))),
		"the list of causes is empty":               errOf(collect(c.Watch(ctx, client.Only()))),
		`"gone" is not a cause`:                     errOf(collect(c.Watch(ctx, client.Only("gone")))),
		`"loud" is not a feed mode`:                 c.Configure(ctx, client.Feed("loud")),
		"the default TTL: a TTL must be above zero": c.Configure(ctx, client.DefaultTTL(0)),
	} {
		if is(t, err, client.ErrInvalid); err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("the error %q does not say %q", err, want)
		}
	}
	equal(t, must(c.Put(ctx, "a", "v", client.Option{}, client.Option{})).Revision, at+1)
}
