// Package access creates tokens, and decides what each allows.
//
// It stores nothing. The state machine keeps the tokens, and the node asks this package before every operation,
// whichever door the operation came through. Start with Need.
package access

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
)

const keyBytes = 32

// Key is the cluster key. The key for each purpose, such as gossip, is derived from it.
type Key struct{ secret []byte }

// NewKeyText returns a new key, as its file holds it.
func NewKeyText() []byte {
	secret := make([]byte, keyBytes)
	_, _ = rand.Read(secret) // It never fails.
	return append(base64.StdEncoding.AppendEncode(nil, secret), '\n')
}

// ParseKey reads the text of a key's file.
func ParseKey(text []byte) (*Key, error) {
	secret, err := base64.StdEncoding.AppendDecode(nil, bytes.TrimSpace(text))
	if err != nil || len(secret) != keyBytes {
		return nil, fmt.Errorf("a cluster key is %d random bytes in base64, as lapse cert writes it", keyBytes)
	}
	return &Key{secret}, nil
}

func (k *Key) derive(purpose string, seed []byte) []byte {
	derived, _ := hkdf.Key(sha256.New, k.secret, seed, "lapse "+purpose, keyBytes) // It fails only for a length out of range.
	return derived
}

// Gossip is the key that encrypts gossip.
func (k *Key) Gossip() []byte { return k.derive("gossip", nil) }

func (k *Key) sealer() cipher.AEAD {
	// Neither call fails for a key of this length.
	block, _ := aes.NewCipher(k.derive("seal", nil))
	sealer, _ := cipher.NewGCM(block)
	return sealer
}
