package httpapi

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/rpc"
	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// defaultEraseTimeout is the same as that of lapse erase.
const defaultEraseTimeout = 15 * time.Minute

var (
	eraseReason  = param{name: "reason", field: "reason", doc: "Why, for the audit log, which keeps this text. Do not name the person."}
	eraseTimeout = param{name: "timeout", kind: durationKind, doc: "How long to wait for an action that deletes objects, and then for the members; 15m by default."}
)

// erase serves a whole erase: it runs every step, waits for every member, and answers with the receipt. With an
// Idempotency-Key the receipt is stored, and a repeat that finds it erases nothing more.
func erase(x *exchange) (any, error) {
	request := x.request.Interface().(*lapsev1.EraseRequest)
	timeout := defaultEraseTimeout
	if x.has(eraseTimeout.name) {
		timeout = x.given[eraseTimeout.name].Message().Interface().(*durationpb.Duration).AsDuration()
	}
	if timeout <= 0 {
		return nil, errcode.New(errcode.Invalid, "timeout must be above zero, such as 15m")
	}
	if x.idempotentID() == nil {
		return x.eraseAndAwait(request, timeout)
	}
	if err := x.api.node.Permit(x.ctx, access.Admin(request.Collection)); err != nil {
		return nil, err
	}
	id, err := x.claimKey(request.Collection, request)
	if err != nil {
		return nil, err
	}
	return x.replyOnce(id, func() (any, error) { return x.eraseAndAwait(request, timeout) })
}

func (x *exchange) eraseAndAwait(request *lapsev1.EraseRequest, timeout time.Duration) (*jsonform.Receipt, error) {
	receipt := &jsonform.Receipt{Collection: request.Collection}
	// Every attempt at a step has the same request id, so the receipt counts the records of an attempt that seemed to fail.
	retrying := x.route.method
	retrying.invoke = func(s service, ctx context.Context, request proto.Message) (proto.Message, error) {
		for began := time.Now(); ; {
			response, err := x.route.method.invoke(s, ctx, request)
			if !x.pauseToRetry(err, began, timeout) {
				return response, err
			}
		}
	}
	for {
		response, err := x.call(retrying, request, nil)
		if err != nil {
			return nil, stoppedAfter("removing", receipt.Erased, err)
		}
		step := response.(*lapsev1.EraseResponse)
		receipt.Erased += step.Erased
		receipt.Held += step.Held
		receipt.RedactedEvents += step.RedactedEvents
		receipt.RedactedReplies += step.RedactedReplies
		if step.Done {
			receipt.Revision = step.Revision
			return receipt, x.awaitErasure(step.Index, receipt, timeout)
		}
		request.Cursor, request.Continues = step.Cursor, true
	}
}

// awaitErasure waits until every member has erased the log up to index, and completes the receipt.
func (x *exchange) awaitErasure(index uint64, receipt *jsonform.Receipt, timeout time.Duration) error {
	// Each call returns within a few seconds, even if some members have not erased.
	for began := time.Now(); ; {
		response, err := x.api.service.AwaitErasure(x.ctx, &lapsev1.AwaitErasureRequest{Collection: receipt.Collection, Index: index})
		switch {
		case x.pauseToRetry(err, began, timeout):
		case err != nil:
			e := errcode.As(rpc.CodedError(err))
			return errcode.New(e.Code, "the records are removed, but not known to be erased from every member; send the request again for a receipt: %s", e.Message)
		case len(response.Waiting) == 0:
			receipt.CompletedAt, receipt.Members = jsonform.Time(response.Header.Now.AsTime()), response.Members
			return nil
		case time.Since(began) >= timeout:
			var waiting []string
			for _, member := range response.Waiting {
				waiting = append(waiting, member.Name+": "+member.Description)
			}
			return errcode.New(errcode.Unavailable, "the records are removed, but not yet erased from every member (%s); send the request again for a receipt", strings.Join(waiting, "; "))
		}
	}
}

// pauseToRetry waits briefly and returns true if a call has failed for a reason that may pass, such as an election or an
// action that is behind, and less than timeout has passed since began.
func (x *exchange) pauseToRetry(err error, began time.Time, timeout time.Duration) bool {
	if err == nil {
		return false
	}
	code := errcode.As(rpc.CodedError(err)).Code
	mayPass := code == errcode.Unavailable || code == errcode.Overloaded || code == errcode.OutcomeUnknown
	return mayPass && time.Since(began) < timeout && wait.For(x.ctx, time.Second)
}
