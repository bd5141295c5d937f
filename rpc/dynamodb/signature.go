package dynamodb

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

const (
	algorithm  = "AWS4-HMAC-SHA256"
	dateLayout = "20060102T150405Z"
	// maxSkew is how far from the member's wall clock a signature's time may be, as at AWS.
	maxSkew = 15 * time.Minute
)

// signature is an Authorization header of Signature Version 4. The access key is a token's id.
type signature struct {
	token, region string
	// scope is the day, the region, the service and a terminator.
	scope   []string
	headers []string
	proof   []byte
	time    time.Time
}

func parseSignature(req *http.Request) (s signature, err error) {
	header := req.Header.Get("Authorization")
	if header == "" {
		return s, unsigned.with("this cluster needs a token; give its id as the access key id, and its secret as the secret access key")
	}
	rest, known := strings.CutPrefix(header, algorithm+" ")
	var credential []string
	for part := range strings.SplitSeq(rest, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); name {
		case "Credential":
			credential = strings.Split(value, "/")
		case "SignedHeaders":
			s.headers = strings.Split(value, ";")
		case "Signature":
			s.proof, err = hex.DecodeString(value)
		}
	}
	if !known || err != nil || len(s.proof) != sha256.Size || len(credential) != 5 || credential[0] == "" {
		return s, incompleteSignature.with("the Authorization header must be of %s, with a Credential, SignedHeaders and a Signature", algorithm)
	}
	s.token, s.region, s.scope = credential[0], credential[2], credential[1:]
	date := req.Header.Get("X-Amz-Date")
	if s.time, err = time.Parse(dateLayout, date); err != nil {
		return s, incompleteSignature.with("the request needs an X-Amz-Date such as 20300101T000000Z")
	}
	// If X-Amz-Target, which names the operation, were not signed, a signed GetItem could be sent again as a
	// DeleteItem.
	if !slices.Contains(s.headers, "host") || !slices.Contains(s.headers, "x-amz-target") || len(slices.Compact(slices.Clone(s.headers))) < len(s.headers) || !slices.IsSorted(s.headers) {
		return s, incompleteSignature.with("SignedHeaders must be in order, and have host and x-amz-target")
	}
	if s.scope[0] != date[:len("20060102")] || s.scope[2] != "dynamodb" || s.scope[3] != "aws4_request" {
		return s, badSignature.with("Credential should be scoped to the day of X-Amz-Date, and to the service dynamodb")
	}
	return s, nil
}

// authenticate checks a request's signature, and returns a context that carries the signer's token.
func (s *service) authenticate(ctx context.Context, req *http.Request, body []byte, signed signature) (context.Context, error) {
	if now := s.Node.WallTimeNear(signed.time); now.Sub(signed.time).Abs() > maxSkew {
		return nil, badSignature.with("Signature expired: %s is more than %v from the member's time, %s",
			signed.time.Format(dateLayout), maxSkew, now.UTC().Format(dateLayout))
	}
	var refused error
	ctx, err := s.Node.Authenticate(ctx, access.Credential{ID: signed.token, Proves: func(token *pb.Token) bool {
		if secret, err := s.Key.Unseal(token); err != nil {
			refused = errcode.New(errcode.Unauthenticated, "%v, so its signatures cannot be checked; create a new token", err)
		} else if !hmac.Equal(signed.proof, signed.expected(req, body, secret)) {
			refused = badSignature.with("The request signature we calculated does not match the signature you provided. Check the token's secret.")
		}
		return refused == nil
	}})
	if refused != nil {
		return nil, refused
	}
	return ctx, err
}

// expected computes the signature that a request should have. It assumes a POST to /, which is all that the door
// admits.
func (s signature) expected(req *http.Request, body []byte, secret string) []byte {
	canonical := []byte("POST\n/\n\n")
	for _, name := range s.headers {
		values := req.Header.Values(name)
		if name == "host" {
			values = []string{req.Host}
		}
		canonical = fmt.Appendf(canonical, "%s:%s\n", name, strings.Join(strings.Fields(strings.Join(values, ",")), " "))
	}
	canonical = fmt.Appendf(canonical, "\n%s\n%x", strings.Join(s.headers, ";"), sha256.Sum256(body))
	text := fmt.Sprintf("%s\n%s\n%s\n%x", algorithm, s.time.Format(dateLayout), strings.Join(s.scope, "/"), sha256.Sum256(canonical))

	key := []byte("AWS4" + secret)
	for _, part := range append(slices.Clone(s.scope), text) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return key
}
