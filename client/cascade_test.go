package client_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/limit"
)

func TestChildrenGoWithTheirAncestorAcrossCollections(t *testing.T) {
	ctx, n, c := start(t)
	carts, items := n.DB.Collection("carts"), n.DB.Collection("items")
	session, cart := client.RecordName{Collection: "c", Key: "ada"}, client.RecordName{Collection: "carts", Key: "1"}
	must(c.SetRule(ctx, client.Rule{Idle: time.Hour}))
	must(n.DB.Batch().Put("c", "ada", "v").Put("carts", "1", "v", client.Parent("c", "ada")).Commit(ctx))
	item := must(items.Add(ctx, "v", client.Parent("carts", "1")))
	expires(t, item, time.Hour, "")
	equal(t, []client.RecordName{item.Parent, item.Ancestor}, []client.RecordName{cart, session})
	brief := must(items.Put(ctx, "brief", "v", client.Parent("carts", "1"), client.TTL(time.Minute)))
	equal(t, brief.Ancestor, client.RecordName{})
	equal(t, must(carts.Put(ctx, "1", "w")).Parent, session)

	n.Advance(30 * time.Minute)
	must(c.Touch(ctx, "ada"))
	n.Advance(time.Hour - time.Millisecond)
	renewed := must(items.Get(ctx, item.Key, nil))
	expires(t, renewed, 90*time.Minute, "")
	equal(t, renewed.Revision, item.Revision)

	n.Advance(time.Millisecond)
	equal(t, scanned(ctx, items, client.IncludeExpired()), nil)
	equal(t, []int{removals(ctx, carts, client.Cascade), removals(ctx, items, client.Cascade), removals(ctx, items, client.Expired)}, []int{1, 1, 1})
}

func TestChainOfParentsIsBoundedAndHasNoCycle(t *testing.T) {
	ctx, _, c := start(t)
	is(t, errOf(c.Put(ctx, "1", "v", client.Parent("c", "0"))), client.ErrNotFound)
	is(t, errOf(c.Put(ctx, "1", "v", client.Parent("\xff", "0"))), client.ErrInvalid)
	must(c.Put(ctx, "0", "v"))
	for i := range limit.Ancestors {
		must(c.Put(ctx, strconv.Itoa(i+1), "v", client.Parent("c", strconv.Itoa(i))))
	}
	is(t, errOf(c.Put(ctx, "deep", "v", client.Parent("c", strconv.Itoa(limit.Ancestors)))), client.ErrInvalid)
	is(t, errOf(c.Put(ctx, "1", "v", client.Parent("c", "2"))), client.ErrInvalid)
	must(c.Delete(ctx, "0"))
	equal(t, scanned(ctx, c), nil)
}

func TestNewRecordUnderAnOldKeyInheritsNoChildren(t *testing.T) {
	ctx, n, c := start(t)
	children := n.DB.Collection("children")
	must(c.Put(ctx, "k", "v"))
	must(children.Put(ctx, "k", "v", client.Parent("c", "k")))
	check(children.Pause(ctx))
	must(c.Delete(ctx, "k"))
	must(c.Put(ctx, "k", "v"))
	equal(t, scanned(ctx, children), nil)
	equal(t, scanned(ctx, children, client.IncludeExpired()), []string{"k"})
}
