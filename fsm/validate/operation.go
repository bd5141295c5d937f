package validate

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// BatchSize refuses a number of operations that no write can have.
func BatchSize(operations int) error {
	if operations == 0 || operations > limit.BatchOperations {
		return invalid("a batch has 1 to %d operations, not %d", limit.BatchOperations, operations)
	}
	return nil
}

// OverLimit returns the error for something that is larger than most bytes. what is the start of the message, such as
// "the reply to this request comes to".
func OverLimit(what string, most int) error {
	return errcode.New(errcode.Invalid, "%s more than %d MiB; split it", what, most>>20)
}

// Body checks the size of a body and, if it is a document, that it is well formed. It also checks the deadlines that the
// put gives to fields.
func Body(p *pb.Put) error {
	err := BodySize(p.Body)
	if err == nil && p.Document {
		err = document.Validate(p.Body)
	}
	if err != nil {
		return err
	}
	return policy.ValidateOwnFields(p)
}

// BodySize refuses a body that is over the limit.
func BodySize(body []byte) error {
	if len(body) > limit.Body {
		return fmt.Errorf("the body comes to %d bytes, and the limit is %d (%d MiB)", len(body), limit.Body, limit.Body>>20)
	}
	return nil
}

// Increment checks the path of the field to increment.
func Increment(inc *pb.Increment) error {
	if len(inc.Field) > limit.Key {
		return fmt.Errorf("the field's path has %d bytes, and the limit is %d", len(inc.Field), limit.Key)
	}
	return document.ValidatePath(inc.Field)
}

// Touch checks a touch together with the expiry of its operation.
func Touch(touch *pb.Touch, expiry *pb.Expiry) error {
	switch {
	case touch.GetRenew() && expiry.GetKind() != nil:
		return errors.New("a renewal uses the record's own TTL, so it takes no other TTL or deadline")
	case touch.GetExtendOnly() && !touch.Renew && expiry.GetKind() == nil:
		return errors.New("a touch that only extends needs a TTL or a deadline")
	}
	return nil
}

// Acknowledge checks the consumer and the holder that an acknowledgement names.
func Acknowledge(collection string, ack *pb.Acknowledge) error {
	return cmp.Or(validateConsumer(collection, ack.Consumer), validateHolder(ack.Holder))
}

// Condition checks the condition of an operation, which may be nil. needsRecord is set if the operation fails without a live record.
func Condition(c *pb.Condition, needsRecord bool) error {
	switch {
	case c == nil:
		return nil
	case c.Absent && (c.Exists || c.Revision != nil || len(c.Filter) > 0):
		return errors.New("a record cannot be absent and meet another condition")
	case c.Absent && needsRecord:
		return errors.New("this operation needs a record, so it cannot require that there is none")
	}
	return validateFilter(c.Filter)
}

// Expiry checks the TTL or the deadline of an operation. expiry may be nil.
func Expiry(expiry *pb.Expiry) error {
	switch e := expiry.GetKind().(type) {
	case *pb.Expiry_Ttl:
		return ttl.CheckTTL(e.Ttl)
	case *pb.Expiry_At:
		if ttl.Time(e.At) != ttl.Never {
			return ttl.CheckDeadline(ttl.Time(e.At))
		}
	}
	return nil
}

// Notifications checks the keyspace notifications that an operation gives to its event.
func Notifications(op *pb.Operation) error {
	switch n := len(op.Notifications); {
	case n > 0 && op.GetPut() == nil && op.GetTouch() == nil && op.GetDelete() == nil:
		return invalid("only a put, a touch or a delete has notifications")
	case n > limit.Notifications:
		return invalid("%s: the write has %d notifications, and the limit is %d", errcode.Name(op.Collection, op.Key), n, limit.Notifications)
	}
	return nil
}

// Origin checks the times and the holds that a row of an import brings along.
func Origin(row *pb.Operation) error {
	if err := validateOriginHolds(row.Origin); err != nil {
		return invalid("%s: %v", errcode.Name(row.Collection, row.Key), err)
	}
	for _, at := range []*int64{row.Origin.CreatedAt, row.Origin.UpdatedAt} {
		if at == nil {
			continue
		}
		if _, err := ttl.FromDate(*at); err != nil {
			return invalid("%s: its creation and its last write each need %v", errcode.Name(row.Collection, row.Key), err)
		}
	}
	return nil
}

// validateFilter checks a filter that is given as BSON. An empty filter is valid, and stands for no filter.
func validateFilter(doc []byte) (err error) {
	if len(doc) > 0 {
		_, err = ParseFilter(doc)
	}
	return err
}

// ParseFilter checks and parses a filter that is given as BSON.
func ParseFilter(doc []byte) (*filter.Filter, error) {
	if len(doc) > limit.Filter {
		return nil, invalid("the filter has %d bytes, and the limit is %d", len(doc), limit.Filter)
	}
	if err := document.Validate(doc); err != nil {
		return nil, invalid("the filter: %v", err)
	}
	f, err := filter.Parse(doc)
	if err != nil {
		return nil, invalid("the filter: %v", err)
	}
	return f, nil
}
