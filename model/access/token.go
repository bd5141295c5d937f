package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"slices"
	"strings"

	"github.com/xdg-go/scram"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// RootID is the id of the token that is derived from the cluster key. That token is never stored, so it works on a
// new or restored cluster, and cannot be revoked.
const RootID = "root"

// ScramIterations is the iteration count of SCRAM's key derivation. It is MongoDB's default.
const ScramIterations = 15_000

var tokenEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// Issue fills in a token's id and the values that verify its secret, and returns the secret. The same seed gives
// the same token, so that a repeated request makes the same command.
func (k *Key) Issue(token *pb.Token, seed []byte) (secret string, _ error) {
	token.Id = strings.ToLower(tokenEncoding.EncodeToString(k.derive("token id", seed)[:10]))
	return k.addSecret(token, "token", seed)
}

// Root returns the root token and its secret.
func (k *Key) Root() (_ *pb.Token, secret string, err error) {
	root := &pb.Token{Id: RootID, Role: pb.Role_ROLE_ADMIN, Deadline: int64(ttl.Never)}
	secret, err = k.addSecret(root, "root", nil)
	return root, secret, err
}

func (k *Key) addSecret(token *pb.Token, kind string, seed []byte) (string, error) {
	secret := tokenEncoding.EncodeToString(k.derive(kind+" secret", seed)[:25])
	hash, salt, sealer := sha256.Sum256([]byte(secret)), k.derive(kind+" salt", seed)[:28], k.sealer()
	// The nonce and the secret are derived from the same seed, so no nonce is used for two secrets.
	nonce := k.derive(kind+" nonce", seed)[:sealer.NonceSize()]
	token.Hash, token.Sealed = hash[:], sealer.Seal(slices.Clone(nonce), nonce, []byte(secret), []byte(token.Id))
	client, err := scram.SHA256.NewClient(token.Id, secret, "")
	if err != nil {
		return "", err
	}
	verifier, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(salt), Iters: ScramIterations})
	token.Scram = &pb.Scram{Salt: salt, Iterations: ScramIterations, StoredKey: verifier.StoredKey, ServerKey: verifier.ServerKey}
	return secret, err
}

// Unseal returns a token's secret, for a protocol in which the client signs its requests with the secret.
func (k *Key) Unseal(token *pb.Token) (string, error) {
	sealer := k.sealer()
	split := min(sealer.NonceSize(), len(token.Sealed))
	if split == sealer.NonceSize() {
		if secret, err := sealer.Open(nil, token.Sealed[:split], token.Sealed[split:], []byte(token.Id)); err == nil {
			return string(secret), nil
		}
	}
	return "", fmt.Errorf("the token %s was made under another cluster key", token.Id)
}

// Credential is what a caller presents, before it has been verified: the id of a token, and a function, Proves, that
// reports whether the caller has shown that it knows that token's secret.
type Credential struct {
	// ID is empty if none was given.
	ID     string
	Proves func(*pb.Token) bool
}

// Bearer reads the value of an authorization header: Bearer ID:SECRET.
func Bearer(header string) Credential {
	scheme, text, _ := strings.Cut(header, " ")
	id, secret, _ := strings.Cut(strings.TrimSpace(text), ":")
	if !strings.EqualFold(scheme, "Bearer") {
		id = ""
	}
	return Credential{id, func(token *pb.Token) bool {
		hash := sha256.Sum256([]byte(secret))
		return hmac.Equal(hash[:], token.Hash)
	}}
}
