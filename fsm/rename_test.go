package fsm

import (
	"testing"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

func TestARenameThatADoorHasCheckedDropsNoTargetThatHasGotAChild(t *testing.T) {
	e := newEraser(t, "put new/a", "put old/a")
	rename := &pb.RenameCollection{From: "new", To: "old", DropTarget: true}
	e.read(func(v *state.View) { rename.AdminChanges = new(v.Meta.AdminChanges) })
	e.do("put notes/n parent=old/a")
	results, err := e.try(e.entry(origin, &pb.Command{Kind: &pb.Command_RenameCollection{RenameCollection: rename}}))
	check(t, err)
	same(t, "whether the rename is a conflict", errcode.Is(errcode.Decode(results[0].Failure), errcode.Conflict), true)
	same(t, "the children", e.do("count notes"), "1")
}
