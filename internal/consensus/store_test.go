package consensus

import (
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/consensus/logstore"
)

func TestRaftIsNotToldOfAnEntryThatCannotBeRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	log, err := logstore.Open(path, &emptyState{}, nil)
	must(t, err)
	must(t, errors.Join(log.StoreLogs(entries(1, 3, 1)), log.Close()))
	log, err = logstore.Open(path, &emptyState{}, nil) // The entries are now in no cache.
	must(t, err)
	store := failStopStore{pacedLog{Store: log}}
	if err := store.GetLog(1<<40, &raft.Log{}); err != raft.ErrLogNotFound { //nolint:errorlint // Raft compares it so.
		t.Fatalf("an entry beyond the log: %v", err)
	}
	must(t, store.Close())
	var asking sync.WaitGroup
	asking.Go(func() { t.Errorf("it returned %v", store.GetLog(1, &raft.Log{})) })
	asking.Wait()
	if err := store.Err(); err == nil || !strings.Contains(err.Error(), "the Raft log failed") {
		t.Fatalf("the store has failed with %v", err)
	}
}
