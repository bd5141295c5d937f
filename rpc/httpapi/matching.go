package httpapi

import (
	"encoding/binary"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// A delete or a touch by filter takes several writes: it scans for keys, and gives them to DeleteMatching or
// TouchMatching a page at a time, as the Go client does. A repeat of the request would find other keys, so a single
// request id cannot make it idempotent. With an Idempotency-Key, the request stores two things in the cluster instead:
//
//   - Before the first write, the cluster's revision. Every attempt leaves out the records that have changed since. So
//     a repeat neither deletes a record that was written later, nor touches one that an earlier attempt has touched.
//   - After the last write, the reply. A repeat that finds it does nothing more.

type deletedReply struct {
	Deleted uint64 `json:"deleted"`
	// Held counts the records that match, but are not deleted because of a legal hold or a minimum retention.
	Held   uint64 `json:"held"`
	DryRun bool   `json:"dry_run"`
}

type touchedReply struct {
	Touched uint64 `json:"touched"`
	DryRun  bool   `json:"dry_run"`
}

func deleteMatching(x *exchange) (any, error) {
	request, reply := x.request.Interface().(*lapsev1.DeleteMatchingRequest), &deletedReply{DryRun: x.isOn(dryRun.name)}
	return x.changeMatching(request, reply, func(records []*lapsev1.Record) error {
		found := len(records)
		records = slices.DeleteFunc(records, func(r *lapsev1.Record) bool { return r.Held || r.RetainedUntil != nil })
		if reply.Held += uint64(found - len(records)); reply.DryRun {
			reply.Deleted += uint64(len(records))
			return nil
		}
		for request.Keys = keysOf(records); len(request.Keys) > 0; {
			response, err := x.call(x.route.method, request, nil)
			if err != nil {
				return stoppedAfter("deleting", reply.Deleted, err)
			}
			done := response.(*lapsev1.DeleteMatchingResponse)
			reply.Deleted, reply.Held, request.Keys = reply.Deleted+done.Deleted, reply.Held+done.Held, request.Keys[done.Examined:]
		}
		return nil
	})
}

func touchMatching(x *exchange) (any, error) {
	request, reply := x.request.Interface().(*lapsev1.TouchMatchingRequest), &touchedReply{DryRun: x.isOn(dryRun.name)}
	return x.changeMatching(request, reply, func(records []*lapsev1.Record) error {
		if reply.DryRun {
			reply.Touched += uint64(len(records))
			return nil
		}
		for request.Keys = keysOf(records); len(request.Keys) > 0; {
			response, err := x.call(x.route.method, request, nil)
			if err != nil {
				return stoppedAfter("touching", reply.Touched, err)
			}
			done := response.(*lapsev1.TouchMatchingResponse)
			reply.Touched, request.Keys = reply.Touched+done.Touched, request.Keys[done.Examined:]
		}
		return nil
	})
}

func keysOf(records []*lapsev1.Record) (keys [][]byte) {
	for _, r := range records {
		keys = append(keys, r.Key)
	}
	return keys
}

// stoppedAfter adds to an error the number of records that were changed before the error occurred.
func stoppedAfter(doing string, records uint64, err error) error {
	if records == 0 {
		return err
	}
	e := errcode.As(rpc.CodedError(err))
	return errcode.New(e.Code, "stopped after %s %d records; send the request again for the rest: %s", doing, records, e.Message)
}

type matchingRequest interface {
	proto.Message
	GetCollection() string
	GetFilter() *lapsev1.Document
}

// changeMatching passes each page of the selected records to change, which counts them in reply.
func (x *exchange) changeMatching(request matchingRequest, reply any, change func([]*lapsev1.Record) error) (any, error) {
	selection := &lapsev1.Selection{
		Collection: request.GetCollection(), Filter: request.GetFilter(), Prefix: x.bytes(keyPrefix.name), From: x.bytes(fromKey.name), To: x.bytes(toKey.name),
	}
	if selection.Filter == nil && len(selection.Prefix)+len(selection.From)+len(selection.To) == 0 {
		return nil, invalid("give where, prefix, from or to; where={} selects every document")
	}
	if err := x.api.node.Permit(x.ctx, access.Write(selection.Collection)); err != nil {
		return nil, err
	}
	// ListIndexes is called only because it fails if the collection does not exist. With a mistyped name, a count of
	// zero would look like success.
	if _, err := x.api.service.ListIndexes(x.ctx, &lapsev1.ListIndexesRequest{Collection: selection.Collection}); err != nil {
		return nil, err
	}
	if x.idempotentID() == nil || x.isOn(dryRun.name) {
		return reply, x.eachPage(selection, math.MaxUint64, change)
	}

	id, err := x.claimKey(selection.Collection, request, selection)
	if err != nil {
		return nil, err
	}
	return x.replyOnce(id, func() (any, error) {
		began, err := x.storeOnce(id, "revision", func(r *query.Reader) ([]byte, error) { return binary.BigEndian.AppendUint64(nil, r.Revision()), nil })
		if err != nil {
			return nil, err
		}
		return reply, x.eachPage(selection, binary.BigEndian.Uint64(began), change)
	})
}

// eachPage visits the selected records whose last change has a revision of at most newest, without their bodies.
func (x *exchange) eachPage(selection *lapsev1.Selection, newest uint64, visit func([]*lapsev1.Record) error) error {
	scan := &lapsev1.ScanRequest{Selection: selection, KeysOnly: true, Order: &lapsev1.ScanRequest_AnyOrder{AnyOrder: true}}
	for {
		page, err := x.api.service.Scan(x.ctx, scan)
		if err == nil {
			err = visit(slices.DeleteFunc(page.Records, func(r *lapsev1.Record) bool { return r.Revision > newest }))
		}
		if scan.After = page.GetCursor(); scan.After == "" || err != nil {
			return err
		}
	}
}
