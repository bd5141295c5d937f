package mongodb

import (
	"bytes"
	"crypto/sha256"

	"github.com/xdg-go/scram"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

const mechanism = "SCRAM-SHA-256"

// errAuthentication does not say what was wrong, so that it tells nobody which tokens exist.
var errAuthentication = code.AuthenticationFailed.Errorf("Authentication failed.")

// scramExchange is a SCRAM conversation. A token's id is the user name, and its secret is the password.
type scramExchange struct {
	*scram.ServerConversation
	verifier *pb.Scram
	// skipEmpty is set if the client leaves out the last, empty message of the conversation.
	skipEmpty bool
}

func saslStart(c *call) (*value.Doc, error) {
	c.exchange = nil
	if c.Key == nil {
		return nil, code.AuthenticationFailed.Errorf("this cluster has no security, and so no tokens; leave the user name and the password out")
	}
	if given := c.text("mechanism"); given != mechanism {
		return nil, code.MechanismUnavailable.Errorf("Lapse does not support the mechanism %.40q; use %s", given, mechanism)
	}
	e := &scramExchange{skipEmpty: value.Truthy(document.Field(c.object("options"), "skipEmptyExchange"))}
	var unavailable error
	server, err := scram.SHA256.NewServer(func(id string) (scram.StoredCredentials, error) {
		if e.verifier, unavailable = c.Node.Verifier(c.ctx, id); e.verifier == nil {
			// Make up a verifier that no password matches, so that the challenge does not reveal that there is no such
			// token.
			made := sha256.Sum256([]byte(c.saltSecret + id))
			e.verifier = &pb.Scram{Salt: made[:28], Iterations: access.ScramIterations, StoredKey: make([]byte, sha256.Size)}
		}
		factors := scram.KeyFactors{Salt: string(e.verifier.Salt), Iters: int(e.verifier.Iterations)}
		return scram.StoredCredentials{KeyFactors: factors, StoredKey: e.verifier.StoredKey, ServerKey: e.verifier.ServerKey}, nil
	})
	if err != nil {
		return nil, err
	}
	e.ServerConversation = server.NewConversation()
	challenge, err := e.Step(c.payload())
	if unavailable != nil {
		return nil, unavailable
	}
	if err != nil {
		return nil, errAuthentication
	}
	c.exchange = e
	return c.saslReply(challenge), nil
}

func saslContinue(c *call) (*value.Doc, error) {
	e := c.exchange
	if c.exchange = nil; e == nil {
		return nil, errAuthentication
	}
	// This is the last, empty message of a client that has already logged in.
	if e.Done() {
		return c.saslReply(""), nil
	}
	proof, err := e.Step(c.payload())
	if err != nil || !e.Valid() {
		return nil, errAuthentication
	}
	caller, err := c.Node.Authenticate(c.Open, access.Credential{ID: e.Username(), Proves: func(token *pb.Token) bool {
		return bytes.Equal(token.Scram.GetStoredKey(), e.verifier.StoredKey)
	}})
	if errcode.Is(err, errcode.Unauthenticated) {
		err = errAuthentication
	}
	if err != nil {
		return nil, err
	}
	if c.caller, c.token = caller, e.Username(); !e.skipEmpty {
		c.exchange = e
	}
	return c.saslReply(proof), nil
}

func (c *call) payload() string {
	if v := c.typed("payload", bson.TypeBinary); v.Type != 0 {
		// Binary data begins with four bytes of length and one of subtype.
		return string(v.Value[5:])
	}
	return ""
}

func (c *call) saslReply(payload string) *value.Doc {
	return value.With("conversationId", value.Int(1)).Add("done", value.Bool(c.exchange == nil)).Add("payload", value.Binary(0, []byte(payload)))
}

func logout(c *call) (*value.Doc, error) {
	c.caller, c.token, c.exchange = c.Open, "", nil
	return acknowledge(c)
}

func connectionStatus(c *call) (*value.Doc, error) {
	var users value.List
	if c.token != "" {
		users.Add(value.With("user", value.Text(c.token)).Add("db", value.Text("admin")).Value())
	}
	return value.With("authInfo", value.With("authenticatedUsers", users.Value()).Add("authenticatedUserRoles", value.Array()).Value()), nil
}
