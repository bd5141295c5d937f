package actions

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/actions/target"
)

// Config is what a member's actions may reach.
type Config struct {
	// Dir is the only directory below which archives may be written. If it is empty, no archive may be written to
	// files.
	Dir   string
	Guard *target.Guard
	// AppendEvent appends an event as the line that lapse watch --json prints, with its newline.
	AppendEvent func(line []byte, collection string, e query.Event) []byte
}

// signingKeyBytes is the length of a webhook's signing key.
const signingKeyBytes = 32

// AssignIDAndSecret gives a new action its id and, if it is a webhook, a signing key. If there is a cluster key, it seals the
// action's secret. The same seed gives the same id, so that a repeated request is recognised. The signing key is
// random, because a client may choose a seed that others can guess, or use one again to replace a key that has leaked.
func AssignIDAndSecret(d *pb.ActionDefinition, key *access.Key, seed []byte) {
	id := sha256.Sum256(fmt.Appendf(nil, "id %s", seed))
	if d.Id = hex.EncodeToString(id[:8]); d.GetWebhook() != "" {
		d.Secret = make([]byte, signingKeyBytes)
		_, _ = rand.Read(d.Secret) // It never fails.
	}
	if key != nil && len(d.Secret) > 0 {
		d.Secret, d.Sealed = key.SealFor(d.Id, d.Secret), true
	}
}

// SigningSecret returns a webhook's signing key, as the text that its receiver is given.
func SigningSecret(d *pb.ActionDefinition, key *access.Key) (string, error) {
	secret, err := unseal(d, key)
	if err != nil {
		return "", err
	}
	return target.SecretText(secret), nil
}

func unseal(d *pb.ActionDefinition, key *access.Key) ([]byte, error) {
	if !d.Sealed {
		return d.Secret, nil
	}
	return key.UnsealFor(d.Id, d.Secret)
}

// Check returns an error if this member, as the leader, could not run an action whose definition is valid. It sends no
// request to the target.
func (c Config) Check(ctx context.Context, d *pb.ActionDefinition, key *access.Key) error {
	if d.GetWebhook() != "" {
		u, err := action.ParseHTTP(d.GetWebhook())
		if err != nil {
			return err
		}
		return c.Guard.Check(ctx, u)
	}
	s, err := c.openStore(d, key)
	if err != nil {
		return err
	}
	defer s.Close()
	if bucket, ok := s.(*target.Bucket); ok {
		return c.Guard.Check(ctx, bucket.Endpoint)
	}
	return nil
}

// store is a target.Bucket or a target.Directory.
type store interface {
	Put(ctx context.Context, name string, data []byte) error
	Close()
}

func (c Config) openStore(d *pb.ActionDefinition, key *access.Key) (store, error) {
	if l, err := action.LocationOf(d); err == nil && l.Dir != "" {
		return target.OpenDirectory(c.Dir, l.Dir)
	}
	bucket, _, err := c.openBucket(d, key)
	return bucket, err
}

func (c Config) openBucket(d *pb.ActionDefinition, key *access.Key) (*target.Bucket, action.Location, error) {
	l, err := action.LocationOf(d)
	if err != nil {
		return nil, l, err
	}
	secret, err := unseal(d, key)
	if err != nil {
		return nil, l, err
	}
	bucket, err := target.OpenBucket(c.Guard, l, string(secret))
	return bucket, l, err
}
