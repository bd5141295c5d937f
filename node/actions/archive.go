package actions

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/klauspost/compress/gzip"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/pb"
)

const (
	// objectBytes bounds the lines of one object before compression, give or take one event.
	objectBytes = 4 << 20
	// batchDelay is how long an archive that has caught up lets events gather, so that its objects are not tiny.
	batchDelay = time.Second
	// maxPathElement is the longest name of a directory that file systems allow.
	maxPathElement = 255
)

// object is consecutive events of one day, as gzipped JSON Lines.
type object struct {
	data        bytes.Buffer
	day         string
	first, last uint64
	events      uint64
	// cursor is the revision up to which the feed has been read to fill the object. more is set if the feed has further
	// events after cursor.
	cursor uint64
	more   bool
}

// archive stores an action's events, one object at a time, until ctx ends or an attempt fails. The runner then tries
// again with an object that is made afresh from the feed.
func (r *runner) archive(ctx context.Context, feedGrew <-chan struct{}) error {
	s, err := r.openStore(r.stored.Action.Definition, r.Key)
	if err != nil {
		return err
	}
	defer s.Close()
	for ctx.Err() == nil {
		o, err := r.nextObject()
		if err == nil && o.events > 0 {
			err = s.Put(ctx, r.objectName(o), o.data.Bytes())
		}
		// A report is made even if the cursor has not moved, when that clears the action's mark as failing.
		if err == nil && (o.cursor > r.stored.Action.Cursor || r.stored.Action.FailingSince != 0) {
			if err = r.report(&pb.ActionProgress{Cursor: o.cursor, Delivered: o.events}); err == nil {
				err = r.load()
			}
		}
		if err != nil {
			return err
		}
		if !o.more {
			select {
			case <-feedGrew:
				wait.For(ctx, batchDelay)
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

// nextObject returns the events after the action's cursor. It leaves out those that an erase has redacted, and starts again
// if an erase redacts any events meanwhile.
func (r *runner) nextObject() (*object, error) {
	for {
		before, err := r.redactions()
		if err != nil {
			return nil, err
		}
		o, err := r.readObject()
		if err != nil {
			return nil, err
		}
		if after, err := r.redactions(); err != nil || after == before {
			return o, err
		}
	}
}

func (r *runner) readObject() (*object, error) {
	o := &object{cursor: r.stored.Action.Cursor}
	compressor, _ := gzip.NewWriterLevel(&o.data, gzip.BestSpeed) // The level is valid.
	var line []byte
	for size, began := 0, time.Now(); ; {
		page, _, err := r.readPage(o.cursor)
		if err != nil {
			return nil, err
		}
		// The time limit ends an object while events keep coming as fast as they are read.
		if page.Position == o.cursor || time.Since(began) > batchDelay && o.cursor > r.stored.Action.Cursor {
			o.more = page.Position > o.cursor
			return o, compressor.Close()
		}
		for _, e := range page.Events {
			if e.Redacted {
				continue
			}
			day := e.Time.Std().UTC().Format("2006/01/02")
			if o.events == 0 {
				o.day, o.first = day, e.Revision
			} else if day != o.day || size >= objectBytes {
				o.cursor, o.more = e.Revision-1, true
				return o, compressor.Close()
			}
			line = r.appendEvent(line[:0], r.collection, r.stored.Action.Definition, e)
			if _, err := compressor.Write(line); err != nil {
				return nil, err
			}
			o.last, o.events, size = e.Revision, o.events+1, size+len(line)
		}
		o.cursor = page.Position
	}
}

// objectName returns COLLECTION/YYYY/MM/DD/FIRST-LAST-ID.jsonl.gz. Names sort by revision. A name has both revisions,
// so that a former leader's late upload cannot replace an object with one that has fewer events.
func (r *runner) objectName(o *object) string {
	collection := url.PathEscape(r.collection)
	// PathEscape leaves dots alone, and a path gives "." and ".." a meaning of their own.
	if strings.HasPrefix(collection, ".") {
		collection = "%2E" + collection[1:]
	}
	if len(collection) > maxPathElement {
		hash := fmt.Sprintf("-%016x", xxhash.Sum64String(r.collection))
		collection = collection[:maxPathElement-len(hash)] + hash
	}
	return fmt.Sprintf("%s/%s/%020d-%020d-%s.jsonl.gz", collection, o.day, o.first, o.last, r.id)
}
