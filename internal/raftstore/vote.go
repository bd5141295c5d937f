package raftstore

import (
	"encoding/binary"
	"errors"
)

// Raft records a vote as its term and then its candidate. After a crash between
// the two, it would believe that it gave the new term's vote to the old
// candidate. So the term is held back, and both are written under one key.
const (
	voteTermKey      = "LastVoteTerm"
	voteCandidateKey = "LastVoteCand"
	voteKey          = "Vote"
)

// SetUint64 implements raft.StableStore.
func (s *Store) SetUint64(key []byte, value uint64) error {
	if string(key) != voteTermKey {
		return s.check(s.bolt.SetUint64(key, value))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.voteTerm = value
	return nil
}

// Set implements raft.StableStore.
func (s *Store) Set(key, value []byte) error {
	if string(key) != voteCandidateKey {
		return s.check(s.bolt.Set(key, value))
	}
	s.mu.Lock()
	term := s.voteTerm
	s.voteTerm = 0
	s.mu.Unlock()
	if term == 0 {
		return s.check(errors.New("a vote was given without its term"))
	}
	return s.check(s.bolt.Set([]byte(voteKey), append(binary.BigEndian.AppendUint64(nil, term), value...)))
}

// GetUint64 implements raft.StableStore.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	if string(key) != voteTermKey {
		return s.bolt.GetUint64(key)
	}
	term, _, err := s.vote()
	return term, err
}

// Get implements raft.StableStore.
func (s *Store) Get(key []byte) ([]byte, error) {
	if string(key) != voteCandidateKey {
		return s.bolt.Get(key)
	}
	_, candidate, err := s.vote()
	return candidate, err
}

func (s *Store) vote() (term uint64, candidate []byte, err error) {
	value, err := s.bolt.Get([]byte(voteKey))
	if err != nil {
		return 0, nil, err // Unwrapped: Raft knows a missing key by the error's text.
	}
	if len(value) < 8 {
		return 0, nil, s.check(errors.New("the stored vote is damaged"))
	}
	return binary.BigEndian.Uint64(value), value[8:], nil
}
