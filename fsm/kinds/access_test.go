package kinds

import (
	"testing"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
)

func TestOnlyAnAdminOfEveryCollectionChangesAMaximumSize(t *testing.T) {
	tenant, operator := &pb.Token{Role: pb.Role_ROLE_ADMIN, Collections: []string{"c"}}, &pb.Token{Role: pb.Role_ROLE_ADMIN}
	for _, maxBytes := range []*uint64{nil, new(uint64(0)), new(uint64(1 << 30))} {
		need := Needs(&pb.Command{Kind: &pb.Command_SetCollection{SetCollection: &pb.SetCollection{Name: "c", MaxBytes: maxBytes}}})[0]
		if (access.Check(tenant, need) == nil) != (maxBytes == nil) || access.Check(operator, need) != nil {
			t.Errorf("with a maximum size given: %t, the need is %+v", maxBytes != nil, need)
		}
	}
}
