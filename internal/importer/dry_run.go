package importer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
)

// digest is a hash of a body.
type digest [16]byte

// digestOf hashes a record's body, and whether that is a document.
func digestOf(r *record) digest {
	sum := sha256.Sum256(r.Body)
	if r.Document {
		sum[0]++ // This gives a document a different digest from opaque bytes that equal its BSON.
	}
	return digest(sum[:len(digest{})])
}

// adjustDryRun corrects the server's result of a dry run. In a dry run the server does not keep the rows of earlier
// requests, so conflicts with those rows are detected here, from the scratch store.
func (s *sender) adjustDryRun(r *record, result client.RowResult) client.RowResult {
	body := digestOf(r)
	if s.OnConflict != client.Replace {
		switch earlier, found := s.scratch.get(planned.key(r.Key)); {
		case found && s.OnConflict == client.Fail:
			return client.RowResult{Outcome: client.RowConflict}
		case found && digest(earlier) == body:
			return client.RowResult{Outcome: client.RowPresent}
		case found:
			return client.RowResult{Outcome: client.RowSkipped}
		}
	}
	if result.Outcome != client.RowWritten {
		return result
	}
	if problem := s.reserveUniqueValues(r, body); problem != "" {
		return client.RowResult{Outcome: client.RowDuplicate, Problem: problem}
	}
	s.scratch.set(planned.key(r.Key), body[:])
	return result
}

// reserveUniqueValues records a row's entries for the unique indexes in the scratch store. If an earlier row has one of those
// entries, it records none, and returns a message about the duplicate.
func (s *sender) reserveUniqueValues(r *record, body digest) (problem string) {
	var claims [][]byte
	for i, x := range s.unique {
		// The error can be ignored: the server has accepted this row, so the index can hold it.
		entries, _ := x.Entries([]byte(r.Key), &pb.StoredRecord{Body: r.Body, Document: r.Document})
		for _, value := range entries.Values {
			claim := append([]byte{byte(claimed), byte(i)}, value...)
			if earlier, taken := s.rowWithValue(claim); taken && earlier != r.Key {
				return x.Duplicate(value, s.name(r), errcode.Name(s.Collection, []byte(earlier)))
			}
			claims = append(claims, claim)
		}
	}
	for _, claim := range claims {
		s.scratch.set(claim, append(body[:], r.Key...))
	}
	return ""
}

// rowWithValue returns the key of the earlier row that has claimed an entry of a unique index. taken is false if there is no
// such row, or if a later row with the same key has since replaced that row's body.
func (s *sender) rowWithValue(claim []byte) (key string, taken bool) {
	by, found := s.scratch.get(claim)
	if !found {
		return "", false
	}
	then, key := by[:len(digest{})], string(by[len(digest{}):])
	now, _ := s.scratch.get(planned.key(key))
	return key, bytes.Equal(then, now)
}

// fetchUnique returns the collection's unique indexes, other than those whose build has failed.
func fetchUnique(ctx context.Context, c *client.Collection) (unique []*index.Index, _ error) {
	all, err := c.Indexes(ctx)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return nil, err
	}
	for _, info := range all {
		if !info.Unique || info.State == client.IndexFailed {
			continue
		}
		x, err := compileIndex(info.Index)
		if err != nil {
			return nil, fmt.Errorf("the condition of the index %q: %w", info.Name, err)
		}
		unique = append(unique, x)
	}
	return unique, nil
}

func compileIndex(x client.Index) (_ *index.Index, err error) {
	d := &pb.IndexDefinition{Name: x.Name, Fields: x.Fields, Unique: x.Unique, Sparse: x.Sparse}
	if when, ok := x.When.(json.RawMessage); ok {
		if d.When, err = document.FromJSON(when); err != nil {
			return nil, err
		}
	}
	return index.Compile(d)
}
