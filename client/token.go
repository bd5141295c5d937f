package client

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Role is what a token may do. Each role allows all that the roles listed before it allow.
type Role string

const (
	// RoleRead reads and watches.
	RoleRead Role = "read"
	// RoleWrite writes records, and runs consumers.
	RoleWrite Role = "write"
	// RoleAdmin changes settings, policies, indexes and legal holds. Unless it is limited to some collections, it
	// manages the cluster and its tokens too.
	RoleAdmin Role = "admin"
)

// Grant describes a token to create.
type Grant struct {
	// Name is for people, and need not be unique.
	Name string
	Role Role
	// Collections is empty for all. A name that ends with * is a prefix, and stands for every collection
	// whose name starts with the text before the *.
	Collections []string
	// TTL is 0 if it does not expire.
	TTL time.Duration
}

// TokenInfo is all of a token but its secret.
type TokenInfo struct {
	ID, Name    string
	Role        Role
	Collections []string
	// ExpiresAt is zero if it does not expire.
	CreatedAt, ExpiresAt time.Time
	Expired              bool
	// Suspended is set after a restore or a recovery, until [DB.ResumeToken].
	Suspended bool
}

const rolePrefix = "ROLE_"

func newTokenInfo(header *lapsev1.Header, t *lapsev1.Token) TokenInfo {
	info := TokenInfo{
		ID: t.Id, Name: t.Name, Role: Role(enumWord(t.Role, rolePrefix)), Collections: t.Collections,
		CreatedAt: toTime(t.CreatedAt), ExpiresAt: toTime(t.ExpiresAt), Suspended: t.Suspended,
	}
	info.Expired = t.ExpiresAt != nil && !toTime(header.GetNow()).Before(info.ExpiresAt)
	return info
}

// CreateToken returns a new token, in the form that [Token] takes. Its secret cannot be retrieved later.
func (db *DB) CreateToken(ctx context.Context, grant Grant) (token string, _ TokenInfo, _ error) {
	if err := checkText("a token or a collection", append([]string{grant.Name}, grant.Collections...)...); err != nil {
		return "", TokenInfo{}, err
	}
	role := lapsev1.Role(lapsev1.Role_value[rolePrefix+strings.ToUpper(string(grant.Role))])
	req := &lapsev1.CreateTokenRequest{Name: grant.Name, Role: role, Collections: grant.Collections}
	if grant.TTL != 0 {
		req.Ttl = durationpb.New(grant.TTL)
	}
	resp, err := write(ctx, db, lapsev1.LapseServiceClient.CreateToken, req, &req.RequestId)
	if err != nil {
		return "", TokenInfo{}, err
	}
	return resp.Token.Id + ":" + resp.Secret, newTokenInfo(resp.Header, resp.Token), nil
}

// Tokens describes every token but the root, in order of creation.
func (db *DB) Tokens(ctx context.Context) ([]TokenInfo, error) {
	resp, err := read(ctx, db, lapsev1.LapseServiceClient.ListTokens, &lapsev1.ListTokensRequest{})
	var all []TokenInfo
	for _, token := range resp.GetTokens() {
		all = append(all, newTokenInfo(resp.Header, token))
	}
	return all, err
}

// RevokeToken ends the token with an id, and within a second the watches that
// were opened with it. It fails with [ErrNotFound] if there is none.
func (db *DB) RevokeToken(ctx context.Context, id string) error {
	req := &lapsev1.RevokeTokenRequest{Id: strings.ToValidUTF8(id, "?")}
	_, err := write(ctx, db, lapsev1.LapseServiceClient.RevokeToken, req, &req.RequestId)
	return err
}

// ResumeToken makes a suspended token work again. A restore or a recovery suspends
// every token, because its state may be older than a revocation.
func (db *DB) ResumeToken(ctx context.Context, id string) error {
	return db.resumeTokens(ctx, &lapsev1.ResumeTokensRequest{Tokens: &lapsev1.ResumeTokensRequest_Id{Id: strings.ToValidUTF8(id, "?")}})
}

// ResumeAllTokens resumes every suspended token, as [DB.ResumeToken] does for one.
func (db *DB) ResumeAllTokens(ctx context.Context) error {
	return db.resumeTokens(ctx, &lapsev1.ResumeTokensRequest{Tokens: &lapsev1.ResumeTokensRequest_All{All: true}})
}

func (db *DB) resumeTokens(ctx context.Context, req *lapsev1.ResumeTokensRequest) error {
	_, err := write(ctx, db, lapsev1.LapseServiceClient.ResumeTokens, req, &req.RequestId)
	return err
}
