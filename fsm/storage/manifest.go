package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/internal/base/durable"
	"github.com/lapse/lapse/internal/base/wait"
)

// This file removes what is left of tables that have been compacted away: their files, and their first and last
// keys in Pebble's MANIFEST.
//
// Pebble has no call that starts a new MANIFEST. It starts one when the current one is both larger than
// MaxManifestFileSize, which a store sets to 1, and holds more changes of tables than there are tables. So
// replaceManifest makes changes of tables that do not affect the data. It ingests filler tables, which hold only the
// tombstone of an unused key, and excises them again.

const manifestPrefix = "MANIFEST-"

// fillerSpan has the keys of filler tables. No key space uses them.
var fillerSpan = keys.SpaceSpan(0xfe)

// fillerDir is where filler tables are written. Its name starts like a store's, so a start removes what a crash
// has left of it.
const fillerDir = StorePrefix + "filler"

// awaitObsoleteTables waits until the files of the tables that are no longer in use have been deleted. Pebble does
// that in the background, once the last iterator that reads them is closed.
func (s *Store) awaitObsoleteTables(ctx context.Context) error {
	obsolete, err := s.unusedTables()
	for err == nil && len(obsolete) > 0 {
		if !wait.For(ctx, erasePoll) {
			return ctx.Err()
		}
		var unused []string
		unused, err = s.unusedTables()
		obsolete = slices.DeleteFunc(obsolete, func(name string) bool { return !slices.Contains(unused, name) })
	}
	return err
}

// unusedTables returns the names of the files of tables that are obsolete, or are still being written.
func (s *Store) unusedTables() ([]string, error) {
	names, listErr := s.dir.fs.List(s.path())
	tables, err := listTables(s.DB)
	used := map[string]bool{}
	for _, t := range tables {
		used[t.BackingSSTNum.String()+".sst"] = true
	}
	return slices.DeleteFunc(names, func(name string) bool { return used[name] || !strings.HasSuffix(name, ".sst") }), errors.Join(listErr, err)
}

// replaceManifest has Pebble start a new MANIFEST, and durably deletes the older ones.
func (s *Store) replaceManifest(ctx context.Context) error {
	for old := s.manifest.Load(); s.manifest.Load() == old; {
		if err := s.addAndRemoveFillers(ctx); err != nil {
			return fmt.Errorf("cannot replace the MANIFEST: %w", err)
		}
	}
	current := s.manifest.Load()
	names, err := s.dir.fs.List(s.path())
	for _, name := range names {
		digits, isManifest := strings.CutPrefix(name, manifestPrefix)
		if number, _ := strconv.ParseUint(digits, 10, 64); isManifest && number < current {
			// Pebble keeps one old MANIFEST, and does not mind if that is gone when it comes to delete it.
			if removeErr := s.dir.fs.Remove(s.dir.fs.PathJoin(s.path(), name)); !errors.Is(removeErr, fs.ErrNotExist) {
				err = errors.Join(err, removeErr)
			}
		}
	}
	return errors.Join(err, durable.SyncDir(s.dir.fs, s.path()), durable.SyncDir(s.dir.fs, s.dir.path))
}

// addAndRemoveFillers makes more changes of tables than the store has tables.
func (s *Store) addAndRemoveFillers(ctx context.Context) (err error) {
	tables, err := listTables(s.DB)
	if err != nil {
		return err
	}
	dir := s.dir.fs.PathJoin(s.dir.path, fillerDir)
	if err := s.dir.fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.dir.fs.RemoveAll(dir)) }()
	// Each filler makes two changes: one when it is ingested, and one when it is excised.
	paths := make([]string, len(tables)/2+1)
	for i := range paths {
		paths[i] = s.dir.fs.PathJoin(dir, strconv.Itoa(i))
		if err := errors.Join(ctx.Err(), s.writeFiller(paths[i], keys.NumberSpan(fillerSpan.Start[0], uint64(i)).Start)); err != nil {
			return err
		}
	}
	if err := s.DB.Ingest(ctx, paths); err != nil {
		return err
	}
	return s.DB.Excise(ctx, pebble.KeyRange{Start: fillerSpan.Start, End: fillerSpan.End})
}

func (s *Store) writeFiller(path string, key []byte) error {
	file, err := s.dir.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	w := sstable.NewWriter(objstorageprovider.NewFileWritable(file), sstable.WriterOptions{TableFormat: s.DB.TableFormat()})
	return errors.Join(w.Delete(key), w.Close())
}
