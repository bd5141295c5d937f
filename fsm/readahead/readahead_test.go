package readahead

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/keys"
)

func TestParallelReadsKeepToTheirBudget(t *testing.T) {
	const records, allowed, size = 100, 32, maxBytes / 32
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem()})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	var recordKeys [][]byte
	for i := range byte(records) {
		if recordKeys = append(recordKeys, keys.Record(1, []byte{i})); db.Set(recordKeys[i], make([]byte, size), pebble.NoSync) != nil {
			t.Fatal("the store takes no write")
		}
	}
	a := &cacheFiller{db: db}
	for range slowReads {
		a.noteRead(slowRead, recordKeys)
	}
	a.readers.Wait()
	if fetched := allowed - a.budget.Load()/size; fetched < allowed || fetched > allowed+Workers {
		t.Fatalf("it fetched %d records of %d", fetched, records)
	}
}

func TestOddSlowReadStartsNoReadAhead(t *testing.T) {
	a := &cacheFiller{}
	for range 10 * slowReads {
		for range slowShare {
			a.noteRead(slowRead/10, nil)
		}
		if a.noteRead(time.Second, nil); a.started {
			t.Fatalf("it started after %d slow reads of %d", a.slow, a.reads)
		}
	}
}
