package rpc

import (
	"context"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/ttl"
)

// fromToken converts a stored token. The stored enum of roles has the same numbers as the public one.
func fromToken(t *pb.Token) *lapsev1.Token {
	return &lapsev1.Token{
		Id: t.Id, Name: t.Name, Role: lapsev1.Role(t.Role), Collections: t.Collections,
		CreatedAt: timestamp(ttl.Time(t.CreatedAt)), ExpiresAt: timestamp(ttl.Time(t.Deadline)), Suspended: t.Suspended,
	}
}

func (s service) CreateToken(ctx context.Context, req *lapsev1.CreateTokenRequest) (*lapsev1.CreateTokenResponse, error) {
	token := &pb.Token{Name: req.Name, Role: pb.Role(req.Role), Collections: req.Collections}
	id, err := toRequestID(req.RequestId)
	if err == nil && req.Ttl != nil {
		token.Ttl, err = toPositiveMillis("a token's TTL", req.Ttl)
	}
	if err != nil {
		return nil, s.fail(invalid("%v", err))
	}
	secret, result, err := s.node.CreateToken(ctx, id, token)
	if err != nil {
		return nil, s.failAt(max(ttl.Time(result.GetClock()), s.node.Now()), err)
	}
	return &lapsev1.CreateTokenResponse{Header: s.header(ttl.Time(result.Clock)), Token: fromToken(token), Secret: secret}, nil
}

func (s service) ListTokens(ctx context.Context, _ *lapsev1.ListTokensRequest) (*lapsev1.ListTokensResponse, error) {
	var tokens []*pb.Token
	header, err := s.read(ctx, nil, node.Linearizable, access.Admin(""), func(r *query.Reader) error {
		tokens = r.Tokens()
		return nil
	})
	response := &lapsev1.ListTokensResponse{Header: header}
	for _, token := range tokens {
		response.Tokens = append(response.Tokens, fromToken(token))
	}
	return response, err
}

func (s service) RevokeToken(ctx context.Context, req *lapsev1.RevokeTokenRequest) (*lapsev1.RevokeTokenResponse, error) {
	if err := checkTokenID(req.Id); err != nil {
		return nil, s.fail(err)
	}
	header, _, err := s.command(ctx, req.RequestId, &pb.Command{Kind: &pb.Command_RevokeToken{RevokeToken: req.Id}})
	return &lapsev1.RevokeTokenResponse{Header: header}, err
}

func (s service) ResumeTokens(ctx context.Context, req *lapsev1.ResumeTokensRequest) (*lapsev1.ResumeTokensResponse, error) {
	if err := checkTokenID(req.GetId()); err != nil && !req.GetAll() {
		return nil, s.fail(err)
	}
	header, _, err := s.command(ctx, req.RequestId, &pb.Command{Kind: &pb.Command_ResumeToken{ResumeToken: req.GetId()}})
	return &lapsev1.ResumeTokensResponse{Header: header}, err
}

func checkTokenID(id string) error {
	switch {
	case id == access.RootID:
		return invalid("the root token comes from the cluster key, and ends only when that is replaced")
	case id == "" || len(id) > limit.TokenName || strings.Contains(id, ":"):
		// A whole token has its secret after the colon, and the secret must not reach the Raft log.
		return invalid("give the token's id, which is the part before the colon")
	}
	return nil
}
