package rpc

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

// operation is a request for one write, translated to its form in the log.
type operation struct {
	op      *pb.Operation
	options recordOptions
	id      *lapsev1.RequestId
	// err is the first thing that was wrong with the request.
	err error
}

// recordError keeps the first error, and adds the record's name to it.
func (s *operation) recordError(err error) {
	if s.err == nil && err != nil {
		s.err = cmp.Or(validate.Collection(s.op.Collection), invalid("%s: %v", errcode.Name(s.op.Collection, s.op.Key), err))
	}
}

func newOperation(collection string, key []byte, c *lapsev1.Condition, id *lapsev1.RequestId) *operation {
	s := &operation{op: &pb.Operation{Collection: collection, Key: key}, id: id}
	if c != nil {
		s.op.Condition = &pb.Condition{Absent: c.Absent, Exists: c.Exists, Revision: c.Revision}
		if c.Filter != nil {
			var err error
			s.op.Condition.Filter, err = toBSON("the filter", c.Filter)
			s.recordError(err)
		}
	}
	return s
}

// returningBody makes the reply include the record's body, in the given format.
func (s *operation) returningBody(format lapsev1.Format) *operation {
	s.op.ReturnBody, s.options = true, recordOptions{withValue: true, format: format}
	s.recordError(s.options.validate())
	return s
}

func (s *operation) withExpiry(e *lapsev1.Expiry) *operation {
	if e == nil {
		return s
	}
	s.op.Expiry = &pb.Expiry{}
	switch {
	case e.GetTtl() != nil:
		millis, err := toMillis(e.GetTtl())
		s.op.Expiry.Kind = &pb.Expiry_Ttl{Ttl: millis}
		s.recordError(err)
	case e.GetExpiresAt() != nil:
		if e.GetExpiresAt().CheckValid() != nil {
			s.recordError(errors.New("the deadline is not a time between the years 1 and 9999; for a record that stays, give none"))
		}
		s.op.Expiry.Kind = &pb.Expiry_At{At: int64(ttl.At(e.GetExpiresAt().AsTime()))}
	case e.GetKeep():
		s.op.Expiry.Kind = &pb.Expiry_Keep{Keep: true}
	case e.GetPersist():
		s.op.Expiry.Kind = &pb.Expiry_At{At: int64(ttl.Never)}
	default:
		s.recordError(errors.New("the expiry is empty; set one of its fields, or leave it out"))
	}
	return s
}

func (s *operation) withParent(parent *lapsev1.RecordName) *operation {
	if parent != nil {
		s.op.Parent = &pb.Name{Collection: parent.Collection, Key: parent.Key}
	}
	return s
}

// toPositiveMillis converts a positive duration to milliseconds. Use it for any duration but a write's TTL. For a
// duration that is not positive, the error of toMillis gives advice that fits only a write's TTL.
func toPositiveMillis(what string, d *durationpb.Duration) (int64, error) {
	if d.AsDuration() <= 0 {
		return 0, fmt.Errorf("%s must be above zero", what)
	}
	return toMillis(d)
}

// toMillis validates a TTL and converts it to milliseconds. It rounds up, so that no record expires early.
func toMillis(d *durationpb.Duration) (int64, error) {
	if d.CheckValid() != nil {
		return 0, errors.New("the TTL is not a valid duration of up to 10,000 years")
	}
	millis := d.Seconds*1000 + (int64(d.Nanos)+999_999)/1e6
	return millis, ttl.CheckTTL(millis)
}

func toBSON(what string, d *lapsev1.Document) (doc []byte, err error) {
	switch kind := d.GetKind().(type) {
	case *lapsev1.Document_Json:
		doc, err = document.FromJSON([]byte(kind.Json))
	case *lapsev1.Document_Bson:
		doc = kind.Bson
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	if len(doc) == 0 {
		return nil, fmt.Errorf("%s is empty", what)
	}
	return doc, nil
}

// body converts a value to the body of a put.
func (s *operation) body(v *lapsev1.Value) *pb.Put {
	switch kind := v.GetKind().(type) {
	case *lapsev1.Value_Raw:
		return &pb.Put{Body: kind.Raw}
	case *lapsev1.Value_Bson:
		return &pb.Put{Body: kind.Bson, Document: true}
	case *lapsev1.Value_Json:
		doc, err := document.FromJSON([]byte(kind.Json))
		s.recordError(err)
		return &pb.Put{Body: doc, Document: true}
	}
	s.recordError(errors.New("there is no value"))
	return nil
}

func putOperation(r *lapsev1.PutRequest) *operation {
	s := newOperation(r.Collection, r.Key, r.Condition, r.RequestId).withExpiry(r.Expiry).withParent(r.Parent)
	s.op.Kind = &pb.Operation_Put{Put: s.body(r.Value)}
	return s
}

func addOperation(r *lapsev1.AddRequest) *operation {
	s := newOperation(r.Collection, r.Prefix, nil, r.RequestId).withExpiry(r.Expiry).withParent(r.Parent)
	s.op.Kind = &pb.Operation_Add{Add: s.body(r.Value)}
	return s
}

func touchOperation(r *lapsev1.TouchRequest) *operation {
	s := newOperation(r.Collection, r.Key, r.Condition, r.RequestId).withExpiry(r.Expiry)
	s.op.Kind = &pb.Operation_Touch{Touch: &pb.Touch{ExtendOnly: r.ExtendOnly, Renew: r.Renew}}
	if r.ReturnValue {
		s.returningBody(r.Format)
	}
	return s
}

func patchOperation(r *lapsev1.PatchRequest) *operation {
	s := newOperation(r.Collection, r.Key, r.Condition, r.RequestId).returningBody(r.Format)
	merge, err := toBSON("the patch", r.Patch)
	s.op.Kind = &pb.Operation_Patch{Patch: &pb.Patch{Merge: merge}}
	s.recordError(err)
	return s
}

func incrementOperation(r *lapsev1.IncrementRequest) *operation {
	s := newOperation(r.Collection, r.Key, r.Condition, r.RequestId).withExpiry(r.Expiry).returningBody(r.Format)
	increment := &pb.Increment{Field: r.Field, By: 1, Max: r.Max}
	if r.By != nil {
		increment.By = *r.By
	}
	s.op.Kind = &pb.Operation_Increment{Increment: increment}
	return s
}

func takeOperation(r *lapsev1.TakeRequest) *operation {
	s := newOperation(r.Collection, r.Key, r.Condition, r.RequestId).returningBody(r.Format)
	s.op.Kind = &pb.Operation_Delete{Delete: &pb.Delete{}}
	return s
}

func deleteOperation(r *lapsev1.DeleteRequest) *operation {
	s := newOperation(r.Collection, r.Key, r.Condition, r.RequestId)
	s.op.Kind = &pb.Operation_Delete{Delete: &pb.Delete{MissingOk: r.MissingOk}}
	return s
}

func batchOperation(op *lapsev1.Operation) *operation {
	s, _ := anyOperation(op)
	if s.id != nil {
		s.recordError(errors.New("the request id belongs on the batch, not on its operations"))
	}
	return s
}

// anyOperation translates an operation of a batch or a bundle. method is the gRPC method that performs the same
// operation as a call of its own. It is empty for an operation that is allowed only in a batch.
func anyOperation(op *lapsev1.Operation) (s *operation, method string) {
	switch kind := op.GetKind().(type) {
	case *lapsev1.Operation_Put:
		return putOperation(kind.Put), lapsev1.LapseService_Put_FullMethodName
	case *lapsev1.Operation_Add:
		return addOperation(kind.Add), lapsev1.LapseService_Add_FullMethodName
	case *lapsev1.Operation_Touch:
		return touchOperation(kind.Touch), lapsev1.LapseService_Touch_FullMethodName
	case *lapsev1.Operation_Patch:
		return patchOperation(kind.Patch), lapsev1.LapseService_Patch_FullMethodName
	case *lapsev1.Operation_Increment:
		return incrementOperation(kind.Increment), lapsev1.LapseService_Increment_FullMethodName
	case *lapsev1.Operation_Take:
		return takeOperation(kind.Take), lapsev1.LapseService_Take_FullMethodName
	case *lapsev1.Operation_Delete:
		return deleteOperation(kind.Delete), lapsev1.LapseService_Delete_FullMethodName
	case *lapsev1.Operation_Check:
		s = newOperation(kind.Check.Collection, kind.Check.Key, kind.Check.Condition, nil)
		s.op.Kind = &pb.Operation_Check{Check: &pb.Check{}}
	case *lapsev1.Operation_Acknowledge:
		ack := kind.Acknowledge
		s = newOperation(ack.Collection, nil, nil, nil)
		s.op.Kind = &pb.Operation_Acknowledge{Acknowledge: &pb.Acknowledge{Consumer: ack.Consumer, Holder: ack.Holder, Revision: ack.Revision}}
	default:
		s = &operation{err: invalid("it names nothing to do")}
	}
	return s, ""
}
