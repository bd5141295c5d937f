package encryption

import (
	"crypto/cipher"
	"errors"
	"sync"
)

const (
	sealSaltSize = 16
	// sealsPerSalt is how many messages are sealed under one derived key. GCM with random nonces allows 2^32.
	sealsPerSalt = 1 << 24
	// cachedSalts bounds the derived keys that are kept for opening messages.
	cachedSalts = 64
)

type sealSalt [sealSaltSize]byte

// Sealer encrypts and authenticates messages with AES-256-GCM. A sealed message is a salt, a random nonce, the
// ciphertext and a tag. Its key is derived from the directory's key and the salt. Each Sealer starts with a
// new salt, and takes another long before GCM's limit on random nonces, so no count of messages has to be
// stored across restarts.
//
// It is safe for concurrent use.
type Sealer struct {
	key *DirectoryKey

	mu sync.Mutex
	// salt is the salt for new messages, and left is how many more messages may use it.
	salt    sealSalt
	left    int
	derived map[sealSalt]cipher.AEAD
}

// NewSealer returns a Sealer, or nil if the key is nil.
func (d *DirectoryKey) NewSealer() *Sealer {
	if d == nil {
		return nil
	}
	return &Sealer{key: d, derived: map[sealSalt]cipher.AEAD{}}
}

// cipherFor returns the cipher of a salt. The caller holds mu.
func (s *Sealer) cipherFor(salt sealSalt) cipher.AEAD {
	aead := s.derived[salt]
	if aead == nil {
		if len(s.derived) >= cachedSalts {
			clear(s.derived)
		}
		aead = newGCM(derive(s.key.secret, "lapse log entries", salt[:], keySize))
		s.derived[salt] = aead
	}
	return aead
}

// Seal returns a message in encrypted form. context is additional data, which is authenticated but not stored,
// so Open must be given the same.
func (s *Sealer) Seal(message, context []byte) []byte {
	s.mu.Lock()
	if s.left == 0 {
		s.salt, s.left = sealSalt(random(sealSaltSize)), sealsPerSalt
	}
	s.left--
	salt, aead := s.salt, s.cipherFor(s.salt)
	s.mu.Unlock()
	sealed := make([]byte, 0, sealSaltSize+len(message)+aead.Overhead())
	return aead.Seal(append(sealed, salt[:]...), nil, message, context)
}

var errNotAuthentic = errors.New("it has been altered, or was encrypted for another data directory")

// Open is the inverse of Seal.
func (s *Sealer) Open(sealed, context []byte) ([]byte, error) {
	if len(sealed) < sealSaltSize {
		return nil, errNotAuthentic
	}
	s.mu.Lock()
	aead := s.cipherFor(sealSalt(sealed))
	s.mu.Unlock()
	message, err := aead.Open(nil, nil, sealed[sealSaltSize:], context)
	if err != nil {
		return nil, errNotAuthentic
	}
	return message, nil
}
