package validate

import (
	"strings"
	"unicode"

	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// ActionName refuses a collection and a name that no action can have.
func ActionName(collection, name string) error {
	if name == "" || len(name) > limit.ConsumerName || strings.ContainsFunc(name, unicode.IsControl) {
		return invalid("%.40q cannot name an action: use 1 to %d bytes of text without control characters", name, limit.ConsumerName)
	}
	return Collection(collection)
}

// ActionChange checks a client's change of an action.
func ActionChange(change *pb.ChangeAction) error {
	if change.GetChange() == nil {
		return ErrNothingToDo
	}
	if err := ActionName(change.Collection, change.Name); err != nil {
		return err
	}
	if create, ok := change.Change.(*pb.ChangeAction_Create); ok {
		if err := action.Validate(create.Create); err != nil {
			return invalid("the action %.80q: %v", change.Name, err)
		}
	}
	return nil
}
