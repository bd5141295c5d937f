package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// Need is what an operation asks of a token.
type Need struct {
	// Role is unspecified if any valid token will do.
	Role pb.Role
	// Collection is empty for the whole cluster.
	Collection string
}

// Read is the Need to read a collection or, given none, all.
func Read(collection string) Need { return Need{pb.Role_ROLE_READ, collection} }

// Write is the Need to write a collection's records.
func Write(collection string) Need { return Need{pb.Role_ROLE_WRITE, collection} }

// Admin is the Need to manage a collection or, given none, the cluster.
func Admin(collection string) Need { return Need{pb.Role_ROLE_ADMIN, collection} }

// allows reports whether a valid token meets a Need.
func allows(token *pb.Token, need Need) bool {
	if need.Role == pb.Role_ROLE_UNSPECIFIED || token.Role < need.Role || len(token.Collections) == 0 {
		return token.Role >= need.Role
	}
	return need.Collection != "" && slices.ContainsFunc(token.Collections, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return pattern == need.Collection || wild && strings.HasPrefix(need.Collection, prefix)
	})
}

// Check refuses a valid token that does not meet a Need, and says what is missing.
func Check(token *pb.Token, need Need) error {
	if allows(token, need) {
		return nil
	}
	role := strings.ToLower(strings.TrimPrefix(need.Role.String(), "ROLE_"))
	return errcode.New(errcode.Forbidden, "the token %s does not allow this, which needs the role %s on %s",
		token.Id, role, cmp.Or(need.Collection, "every collection"))
}

// Needs returns all that a valid command asks. One that it does not know asks for everything.
func Needs(command *pb.Command) []Need {
	switch c := command.Kind.(type) {
	case *pb.Command_Write:
		return operationNeeds(c.Write.Operations)
	case *pb.Command_Import:
		return operationNeeds(c.Import.Rows)
	case *pb.Command_DeleteMatching:
		return []Need{Write(c.DeleteMatching.Collection)}
	case *pb.Command_SetCollection:
		// The maximum size protects the other collections, so a collection's own admin may not change it.
		if c.SetCollection.MaxBytes != nil {
			return []Need{Admin("")}
		}
	case *pb.Command_RenewChangeStream:
		return []Need{Read(c.RenewChangeStream)}
	case *pb.Command_ChangeConsumer:
		if c.ChangeConsumer.GetClaim() != nil {
			return []Need{Write(c.ChangeConsumer.Collection)}
		}
		return []Need{Admin(c.ChangeConsumer.Collection)}
	}
	return []Need{Admin(cmp.Or(command.GetSetCollection().GetName(), command.GetDropCollection().GetName(),
		command.GetChangePolicy().GetCollection(), command.GetRescue().GetCollection(),
		command.GetCreateIndex().GetCollection(), command.GetDropIndex().GetCollection(), command.GetDefine().GetCollection()))}
}

func operationNeeds(ops []*pb.Operation) (needs []Need) {
	for _, op := range ops {
		switch {
		case op.GetHold() != nil || op.Origin.GetHeld():
			needs = append(needs, Admin(op.Collection))
		case op.GetCheck() != nil:
			needs = append(needs, Read(op.Collection))
		default:
			needs = append(needs, Write(op.Collection))
		}
		if op.Parent != nil {
			needs = append(needs, Read(op.Parent.Collection))
		}
	}
	return slices.Compact(needs)
}
