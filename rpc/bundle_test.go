package rpc_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// outcomes spells each answer as its body, its reason, or nothing.
func outcomes(answers []*lapsev1.Answer) (all []string) {
	for _, a := range answers {
		switch body := a.GetRecord().GetValue().GetRaw(); {
		case a.GetFailure() != nil:
			all = append(all, a.GetFailure().Detail.Reason.String())
		case a.Kind == nil:
			all = append(all, "left out")
		default:
			all = append(all, string(body[:min(len(body), 4)]))
		}
	}
	return all
}

func TestCallsOfABundleFailOneByOne(t *testing.T) {
	ctx, d := open(t)
	c := d.node.DB.Collection("c")
	must(c.Put(ctx, "live", "here"))
	must(c.Put(ctx, "once", "mine"))
	must(0, c.Pause(ctx))
	must(c.Put(ctx, "due", "gone", client.TTL(time.Second)))
	d.node.Advance(time.Second)
	req := &lapsev1.BundleRequest{}
	for _, key := range []string{"due", "", "live"} {
		req.Gets = append(req.Gets, &lapsev1.GetRequest{Collection: "c", Key: []byte(key)})
	}
	for _, key := range []string{"due", "", "once", "once"} {
		req.Writes = append(req.Writes, &lapsev1.Operation{Kind: &lapsev1.Operation_Take{Take: &lapsev1.TakeRequest{Collection: "c", Key: []byte(key)}}})
	}
	answers := must(d.Bundle(ctx, req))
	equal(t, outcomes(answers.Gets), []string{"REASON_NOT_FOUND", "REASON_INVALID", "here"})
	equal(t, outcomes(answers.Writes), []string{"REASON_NOT_FOUND", "REASON_INVALID", "mine", "REASON_NOT_FOUND"})
}

func TestBundleLeavesOutBodiesBeyondItsSize(t *testing.T) {
	ctx, d := open(t)
	var gets, takes lapsev1.BundleRequest
	for _, key := range []string{"aaaaaaaa", "bbbbbbbb"} {
		must(d.node.DB.Collection("c").Put(ctx, key, append([]byte(key), make([]byte, limit.BundleBytes)...)))
		id := &lapsev1.RequestId{Id: []byte(key), IssuedAt: timestamppb.New(d.node.Now())}
		gets.Gets = append(gets.Gets, &lapsev1.GetRequest{Collection: "c", Key: []byte(key)})
		takes.Writes = append(takes.Writes, &lapsev1.Operation{Kind: &lapsev1.Operation_Take{Take: &lapsev1.TakeRequest{Collection: "c", Key: []byte(key), RequestId: id}}})
	}
	equal(t, outcomes(must(d.Bundle(ctx, &gets)).Gets), []string{"aaaa", "left out"})
	equal(t, outcomes(must(d.Bundle(ctx, &takes)).Writes), []string{"aaaa", "left out"})
	equal(t, string(must(d.Take(ctx, takes.Writes[1].GetTake())).Record.Value.GetRaw()[:4]), "bbbb")
}
