package rpc

import (
	"testing"

	"github.com/lapse/lapse/rpc/lapsev1"
)

func TestEveryPublicOperationIsTranslated(t *testing.T) {
	t.Parallel()
	kinds := (&lapsev1.Operation{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range kinds.Len() {
		op := &lapsev1.Operation{}
		op.ProtoReflect().Mutable(kinds.Get(i))
		if translated, _ := anyOperation(op); translated.op.GetKind() == nil {
			t.Errorf("anyOperation has no case for %s", kinds.Get(i).Name())
		}
	}
}
