package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

const shortestRequestID, longestRequestID = 8, 64

// Validate refuses a client's command that is malformed or over a limit,
// whatever the state. Apply relies on it for documents being well formed.
func Validate(command *pb.Command) error {
	if id := command.RequestId; id != nil {
		if err := validateID(id.Id); err != nil {
			return err
		}
	}
	if err := validateReceipt(command); err != nil {
		return err
	}
	switch c := command.Kind.(type) {
	case *pb.Command_Write:
		if command.Receipt != nil && len(c.Write.GetOperations()) == 0 {
			return nil // It only leaves its receipt.
		}
		return validateWrite(c.Write.GetOperations())
	case *pb.Command_SetCollection:
		return validateSettings(c.SetCollection)
	case *pb.Command_Define:
		return validateDefine(c.Define)
	case *pb.Command_DropCollection:
		return ValidateCollection(c.DropCollection.GetName())
	case *pb.Command_RenewChangeStream:
		return ValidateCollection(c.RenewChangeStream)
	case *pb.Command_ChangePolicy:
		if rule := c.ChangePolicy.GetSet(); rule != nil {
			return ValidateRule(c.ChangePolicy.Collection, rule)
		}
		if c.ChangePolicy.GetChange() != nil {
			return ValidateCollection(c.ChangePolicy.Collection)
		}
	case *pb.Command_Rescue:
		return validateRescue(c.Rescue)
	case *pb.Command_DeleteMatching:
		return validateDeleteMatching(c.DeleteMatching)
	case *pb.Command_CreateIndex:
		return validateIndex(c.CreateIndex)
	case *pb.Command_DropIndex:
		return ValidateCollection(c.DropIndex.Collection)
	case *pb.Command_ChangeConsumer:
		return validateConsumerChange(c.ChangeConsumer)
	case *pb.Command_CreateToken:
		return validateToken(c.CreateToken)
	case *pb.Command_RevokeToken, *pb.Command_ResumeToken:
		return nil
	case *pb.Command_Import:
		return validateImport(c.Import)
	}
	return invalid("the request names nothing to do")
}

func validateID(id []byte) error {
	if len(id) < shortestRequestID || len(id) > longestRequestID {
		return invalid("a request id has %d to %d bytes, not %d", shortestRequestID, longestRequestID, len(id))
	}
	return nil
}

func validateSettings(set *pb.SetCollection) error {
	for what, millis := range map[string]int64{"default": set.GetDefaultTtl(), "maximum": set.GetMaxTtl()} {
		if err := ttl.CheckTTL(millis); err != nil && millis != 0 {
			return invalid("the %s TTL: %v", what, err)
		}
	}
	if set.GetMaxBytes() > limit.CollectionBytes {
		return invalid("the maximum size can be at most 1 EiB; to have none, clear it")
	}
	if feed := set.GetFeed(); pb.Feed_name[int32(feed)] == "" {
		return invalid("%d is not a setting of the feed that this release knows", feed)
	}
	return ValidateCollection(set.GetName())
}

// ValidateRule refuses a rule that no collection of that name can have.
func ValidateRule(collection string, rule *pb.Rule) error {
	if err := ValidateCollection(collection); err != nil {
		return err
	}
	if err := policy.Validate(rule); err != nil {
		return invalid("%s: %v", collection, err)
	}
	return validateFilter(rule.When)
}

// validateFilter accepts an empty one, which stands for none.
func validateFilter(doc []byte) (err error) {
	if len(doc) > 0 {
		_, err = ParseFilter(doc)
	}
	return err
}

// ValidateCollection refuses a name that no collection can have.
func ValidateCollection(name string) error {
	switch {
	case name == "":
		return invalid("the collection's name is empty")
	case len(name) > limit.CollectionName:
		return invalid("the collection's name has %d bytes, and the limit is %d", len(name), limit.CollectionName)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r == '/' || unicode.IsControl(r) }):
		return invalid("%q cannot name a collection: use UTF-8 text without '/' or control characters", name)
	}
	return nil
}

// ValidateKey refuses a collection and key that no record can have.
func ValidateKey(collection string, key []byte) error {
	if err := ValidateCollection(collection); err != nil {
		return err
	}
	switch {
	case len(key) == 0:
		return invalid("%s: the key is empty", collection)
	case len(key) > limit.Key:
		return invalid("%s: the key has %d bytes, and the limit is %d", errcode.Name(collection, key), len(key), limit.Key)
	}
	return nil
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

// ValidateBatchSize refuses a number of operations that no write can have.
func ValidateBatchSize(operations int) error {
	if operations == 0 || operations > limit.BatchOperations {
		return invalid("a batch has 1 to %d operations, not %d", limit.BatchOperations, operations)
	}
	return nil
}

func validateWrite(ops []*pb.Operation) error {
	if err := ValidateBatchSize(len(ops)); err != nil {
		return err
	}
	size := 0
	for i, op := range ops {
		if err := validateOperation(op); err != nil {
			return errcode.At(i, err)
		}
		size += len(op.Key) + len(op.Parent.GetKey()) + len(op.GetPut().GetBody()) + len(op.GetAdd().GetBody()) +
			len(op.GetPatch().GetMerge()) + len(op.GetIncrement().GetField()) + len(op.Condition.GetFilter())
		if size > limit.BatchBytes {
			return errcode.At(i, overLimit("the keys, bodies and filters of this batch come to", limit.BatchBytes))
		}
	}
	return nil
}

func validateOperation(op *pb.Operation) error {
	if ack := op.GetAcknowledge(); ack != nil {
		return cmp.Or(validateConsumer(op.Collection, ack.Consumer), validateHolder(ack.Holder))
	}
	if err := validateTarget(op); err != nil {
		return err
	}
	for _, check := range []func(*pb.Operation) error{validateKind, validateCondition, validateExpiry} {
		if err := check(op); err != nil {
			return invalid("%s: %v", errcode.Name(op.Collection, op.Key), err)
		}
	}
	return nil
}

func validateTarget(op *pb.Operation) error {
	if op.Parent != nil {
		if op.GetPut() == nil && op.GetAdd() == nil {
			return invalid("only a put or an add names a parent")
		}
		if err := ValidateKey(op.Parent.Collection, op.Parent.Key); err != nil {
			return invalid("the parent: %v", err)
		}
	}
	if op.GetAdd() == nil {
		return ValidateKey(op.Collection, op.Key)
	}
	if most := limit.Key - GeneratedKey; len(op.Key) > most {
		return invalid("the prefix has %d bytes, and the limit is %d", len(op.Key), most)
	}
	return ValidateCollection(op.Collection)
}

func validateKind(op *pb.Operation) error {
	switch kind := op.Kind.(type) {
	case *pb.Operation_Put:
		return validateBody(kind.Put)
	case *pb.Operation_Add:
		return validateBody(kind.Add)
	case *pb.Operation_Patch:
		return validateBody(&pb.Put{Body: kind.Patch.Merge, Document: true})
	case *pb.Operation_Increment:
		if len(kind.Increment.Field) > limit.Key {
			return fmt.Errorf("the field's path has %d bytes, and the limit is %d", len(kind.Increment.Field), limit.Key)
		}
		return document.ValidatePath(kind.Increment.Field)
	case *pb.Operation_Touch:
		if kind.Touch.ExtendOnly && op.Expiry.GetKind() == nil {
			return errors.New("a touch that only extends needs a TTL or a deadline")
		}
	case nil:
		return errors.New("the operation names nothing to do")
	}
	return nil
}

func validateBody(p *pb.Put) error {
	if err := checkBodySize(p.Body); err != nil || !p.Document {
		return err
	}
	return document.Validate(p.Body)
}

func checkBodySize(body []byte) error {
	if len(body) > limit.Body {
		return fmt.Errorf("the body comes to %d bytes, and the limit is %d (%d MiB)", len(body), limit.Body, limit.Body>>20)
	}
	return nil
}

func validateCondition(op *pb.Operation) error {
	c := op.Condition
	switch {
	case c == nil:
		return nil
	case c.Absent && (c.Exists || c.Revision != nil || len(c.Filter) > 0):
		return errors.New("a record cannot be absent and meet another condition")
	case c.Absent && (op.GetTouch() != nil || op.GetPatch() != nil || op.GetDelete() != nil || op.GetHold() != nil):
		return errors.New("this operation needs a record, so it cannot require that there is none")
	}
	return validateFilter(c.Filter)
}

func validateExpiry(op *pb.Operation) error {
	switch e := op.Expiry.GetKind().(type) {
	case *pb.Expiry_Ttl:
		return ttl.CheckTTL(e.Ttl)
	case *pb.Expiry_At:
		if ttl.Time(e.At) != ttl.Never {
			return ttl.CheckDeadline(ttl.Time(e.At))
		}
	}
	return nil
}

func invalid(format string, args ...any) error { return errcode.New(errcode.Invalid, format, args...) }
