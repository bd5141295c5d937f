package fsm

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
)

// eachKind returns, for each field of the oneof "kind", a new message of type M in which that field is set.
func eachKind[M proto.Message]() (all []M) {
	var zero M
	fields := zero.ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range fields.Len() {
		message := zero.ProtoReflect().New()
		message.Set(fields.Get(i), message.NewField(fields.Get(i)))
		all = append(all, message.Interface().(M))
	}
	return all
}

func TestEveryKindIsApplied(t *testing.T) {
	commands := eachKind[*pb.Command]()
	for _, command := range commands {
		if create := command.GetCreateIndex(); create != nil {
			create.Index = &pb.IndexDefinition{}
		}
	}
	for _, op := range eachKind[*pb.Operation]() {
		commands = append(commands, writeOf(op))
	}
	newestReplica(t).read(func(v *state.View) {
		hasCase := func(command *pb.Command) bool {
			_, err := newDryRun(v).execute(command)
			return err == nil || !strings.Contains(err.Error(), errEmptyCommand.Error())
		}
		for _, command := range commands {
			if !hasCase(command) {
				t.Errorf("neither txn.execute nor recordOp.apply has a case for %v", command)
			}
		}
		if hasCase(&pb.Command{}) || hasCase(writeOf(&pb.Operation{})) {
			t.Error("a command or an operation without a kind is not noticed")
		}
	})
}
