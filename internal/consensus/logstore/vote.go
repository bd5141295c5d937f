package logstore

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Raft records a vote in two writes: its term, and then its candidate. After a
// crash between the two, Raft would believe that it gave the new term's vote to
// the old candidate. So the store keeps the term in memory until the candidate
// is set, and writes both under one key.
const (
	voteTermKey      = "LastVoteTerm"
	voteCandidateKey = "LastVoteCand"
	voteKey          = "Vote"
)

// SetUint64 implements raft.StableStore.
func (s *Store) SetUint64(key []byte, value uint64) error {
	if string(key) != voteTermKey {
		return s.writeValue(key, binary.BigEndian.AppendUint64(nil, value))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.voteTerm = value
	return nil
}

// Set implements raft.StableStore.
func (s *Store) Set(key, value []byte) error {
	if string(key) != voteCandidateKey {
		return s.writeValue(key, value)
	}
	s.mu.Lock()
	term := s.voteTerm
	s.voteTerm = 0
	s.mu.Unlock()
	if term == 0 {
		return s.failOn(errors.New("a vote was given without its term"))
	}
	return s.writeValue([]byte(voteKey), append(binary.BigEndian.AppendUint64(nil, term), value...))
}

// GetUint64 implements raft.StableStore.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	if string(key) == voteTermKey {
		key = []byte(voteKey)
	}
	number, _, err := s.readNumber(key)
	return number, err
}

// Get implements raft.StableStore.
func (s *Store) Get(key []byte) ([]byte, error) {
	if string(key) != voteCandidateKey {
		return s.readValue(key)
	}
	_, candidate, err := s.readNumber([]byte(voteKey))
	return candidate, err
}

// readNumber reads a value that starts with a number.
func (s *Store) readNumber(key []byte) (number uint64, rest []byte, err error) {
	value, err := s.readValue(key)
	if err != nil {
		return 0, nil, err
	}
	if len(value) < 8 {
		return 0, nil, s.failOn(fmt.Errorf("the value of %q is no number", key))
	}
	return binary.BigEndian.Uint64(value), value[8:], nil
}
