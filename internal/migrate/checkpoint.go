package migrate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const checkpointVersion = 1

// checkpoint is the progress of a migration, and the file that keeps it. It holds no credentials and no bodies.
type checkpoint struct {
	path string
	lock io.Closer
	// saving is held while the file is written, so that an older state never replaces a newer one.
	saving sync.Mutex
	// mu guards state, with all that it points to, and changed.
	mu      sync.Mutex
	state   savedState
	changed bool
}

type savedState struct {
	Version     int                         `json:"lapse_migrate"`
	Source      string                      `json:"source"`
	Cluster     string                      `json:"cluster"`
	Into        string                      `json:"into"`
	Collections map[string]*savedCollection `json:"collections"`
	// Exclusions has the patterns of Options.Exclude that have matched a collection in some run.
	Exclusions []string `json:"exclusions,omitempty"`
	// Compared is set once a run has reached the comparison, after which the application may be writing to the target.
	Compared bool `json:"compared,omitempty"`
}

type savedCollection struct {
	// Source is the collection's definition in the source. Accepted has the parts of it that Lapse accepts, and is
	// empty if the whole collection is left out.
	Source   Definition `json:"source"`
	Accepted []Part     `json:"accepted"`
	// Expected is how Lapse describes a collection that has the accepted parts.
	Expected []Part `json:"expected"`
	// TargetID is the ID of the target's collection, once that has been created.
	TargetID string `json:"target_id"`

	// Total is the expected number of records, and Copied the number copied so far. Cursor is where the copy resumes,
	// and Complete is set once it has ended. Position is where the change stream resumes; it is nil if the collection
	// was copied without Follow.
	Total    int64           `json:"total"`
	Copied   int64           `json:"copied"`
	Cursor   []byte          `json:"cursor"`
	Complete bool            `json:"complete"`
	Position json.RawMessage `json:"position,omitempty"`
	// Waiting has the keys of the records that a unique index has refused, and that will be tried again. They are
	// absent from the target.
	Waiting []Key `json:"waiting"`

	// Stale says that the last run could not follow the changes, and Differs that the last comparison found a
	// difference. With Recopy, either causes the collection to be copied again. Without it, they are ignored, and the
	// run resumes as usual.
	Stale   bool `json:"stale,omitempty"`
	Differs bool `json:"differs,omitempty"`
}

func (s *savedCollection) isLeftOut() bool { return len(s.Accepted) == 0 }

func (s *savedCollection) accepted() Definition {
	return Definition{Name: s.Source.Name, ID: s.Source.ID, Parts: s.Accepted}
}

// openCheckpoint reads the file, if it exists, and checks that it belongs to the migration that fresh describes. If
// there is no file, the state starts as fresh. Unless readOnly is set, it locks the file against other runs.
func openCheckpoint(path string, fresh savedState, readOnly bool) (_ *checkpoint, err error) {
	fresh.Version, fresh.Collections = checkpointVersion, map[string]*savedCollection{}
	c := &checkpoint{path: path, state: fresh}
	if !readOnly {
		if c.lock, err = vfs.Default.Lock(path + ".lock"); err != nil {
			return nil, fmt.Errorf("cannot lock the checkpoint %s: %w; another migration may be using it, or give --checkpoint another file", path, err)
		}
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil {
		c.state, err = parseCheckpoint(text)
	}
	if s := c.state; err == nil && (s.Source != fresh.Source || s.Cluster != fresh.Cluster || s.Into != fresh.Into) {
		err = fmt.Errorf("it is of another migration, from %s into %q of the cluster %s", s.Source, s.Into, s.Cluster)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("cannot use the checkpoint %s: %w; give --checkpoint another file", path, err)
	}
	return c, nil
}

func parseCheckpoint(text []byte) (s savedState, _ error) {
	if err := json.Unmarshal(text, &s); err != nil || s.Version != checkpointVersion || s.Collections == nil {
		return s, errors.New("it is damaged, or was not written by this release of lapse migrate")
	}
	for name, c := range s.Collections {
		if c == nil || c.Source.Name != name || len(c.Source.Parts) == 0 {
			return s, fmt.Errorf("its entry for %.80q is damaged", name)
		}
	}
	return s, nil
}

// update changes the state in memory.
func (c *checkpoint) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed = true
}

// save replaces the file atomically, if the state has changed.
func (c *checkpoint) save() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	c.mu.Lock()
	if !c.changed || c.lock == nil {
		c.mu.Unlock()
		return nil
	}
	text, err := json.MarshalIndent(c.state, "", " ")
	c.changed = false
	c.mu.Unlock()
	if err == nil {
		err = replaceFile(c.path, text)
	}
	if err != nil {
		c.update(func() {}) // Set changed again, so that the next save retries.
		return fmt.Errorf("cannot save the checkpoint: %w", err)
	}
	return nil
}

func replaceFile(path string, text []byte) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := vfs.Default.OpenDir(vfs.Default.PathDir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (c *checkpoint) close() {
	if c.lock != nil {
		// A lock file that stays behind does no harm.
		_ = os.Remove(c.path + ".lock")
		_ = c.lock.Close()
	}
}
