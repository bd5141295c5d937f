package kinds

import (
	"reflect"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// eachKind runs a subtest for each field of the oneof "kind", with a new message of type M in which that field is set.
func eachKind[M proto.Message](t *testing.T, rows int, test func(*testing.T, M)) {
	var zero M
	fields := zero.ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	if fields.Len() != rows {
		t.Errorf("%T has %d kinds, and its table has %d rows", zero, fields.Len(), rows)
	}
	for i := range fields.Len() {
		field, message := fields.Get(i), zero.ProtoReflect().New()
		message.Set(field, message.NewField(field))
		t.Run(string(field.Name()), func(t *testing.T) { test(t, message.Interface().(M)) })
	}
}

// requireComplete requires every field of a row to be set, except for its flags.
func requireComplete(t *testing.T, row any) {
	for field, value := range reflect.ValueOf(row).Elem().Fields() {
		if value.Kind() != reflect.Bool && value.IsZero() {
			t.Errorf("its row does not set %s", field.Name)
		}
	}
}

func TestEveryKindHasACompleteRow(t *testing.T) {
	eachKind(t, len(commands), func(t *testing.T, command *pb.Command) {
		if OfCommand(command) == noCommand {
			t.Fatal("it has no row in the table commands, in command.go")
		}
		requireComplete(t, OfCommand(command))
	})
	eachKind(t, len(operations), func(t *testing.T, op *pb.Operation) {
		if OfOperation(op) == noOperation {
			t.Fatal("it has no row in the table operations, in operation.go")
		}
		requireComplete(t, OfOperation(op))
	})
	requireComplete(t, noCommand)
	requireComplete(t, noOperation)
}
