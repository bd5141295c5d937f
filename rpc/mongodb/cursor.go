package mongodb

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"math"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/txn"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

const (
	maxCursors = 4096
	// cursorIdle is how long an unused cursor is kept. With noCursorTimeout it is kept for as long as a session.
	cursorIdle = 10 * time.Minute
	// cursorBytes is about the memory of a cursor that holds nothing.
	cursorBytes = 1 << 10
	// firstBatch is how many documents a cursor's first batch has, unless the client gives a batchSize.
	firstBatch = 101
)

// filler fills a batch of documents, and reports whether there may be more documents after it.
type filler func(context.Context, *wire.Batch) (bool, error)

// within returns a filler whose batches share one time limit. The time between batches does not count.
func (fill filler) within(left time.Duration) filler {
	return func(ctx context.Context, b *wire.Batch) (bool, error) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(ctx, left)
		defer cancel()
		more, err := fill(ctx, b)
		if left -= time.Since(began); err != nil {
			err = cmp.Or(ctx.Err(), err)
		}
		return more, err
	}
}

// cursor is the state of a query between two replies. It holds no view of the state machine.
type cursor struct {
	fill      filler
	namespace string
	need      access.Need
	memory    *mql.Account
	idle      time.Duration
	// endless is set for a change stream or a tailable cursor. The maxTimeMS of the command that opens such a cursor
	// does not bound its later batches.
	endless bool
	// lastBatch is the size of the last batch, in bytes.
	lastBatch int

	id      int64
	session txn.Session
	// txn is the transaction that the cursor was opened in, or nil.
	txn *txn.Transaction
	// used is when the cursor was last used, and is zero while a request is using it. If the cursor is killed while in
	// use, its memory is freed when that request calls release.
	used time.Time
}

// openAccount returns an account for a query's memory. The caller must close it.
func (c *call) openAccount() *mql.Account {
	return &mql.Account{Account: c.Node.Admission().OpenAccount(c.ctx)}
}

// fillFrom returns a filler that takes its documents from a Stream. A batch ends early if the member is short of
// memory, unless the batch has a MaxBytes.
func fillFrom(rows mql.Stream) filler {
	return func(ctx context.Context, b *wire.Batch) (bool, error) {
		for request := admission.From(ctx); !b.Full() && (request.ReserveForReply(b.Size) || b.MaxBytes > 0); {
			row, err := rows(ctx)
			if row == nil || err != nil {
				return false, err
			}
			// A batch that may not end early waits for the memory.
			if b.Add(row.Doc); b.MaxBytes > 0 {
				if err := request.AwaitRoom(ctx, b.Size); err != nil {
					return false, err
				}
			}
		}
		return true, nil
	}
}

// cursors is a member's open cursors. A driver sends each getMore to the member that it opened the cursor on.
type cursors struct {
	mu      sync.Mutex
	open    map[int64]*cursor
	checked time.Time
}

func (all *cursors) count() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.open)
}

func (all *cursors) add(c *cursor) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) >= maxCursors {
		return code.ExceededMemoryLimit.Errorf("this member has %d open cursors, which is the limit; close some", maxCursors)
	}
	if all.open == nil {
		all.open = map[int64]*cursor{}
	}
	// The id is random, so that an id from before a restart does not match the cursor of another query.
	for c.id == 0 || all.open[c.id] != nil {
		var random [8]byte
		_, _ = rand.Read(random[:]) // It never fails.
		c.id = int64(binary.BigEndian.Uint64(random[:]) >> 1)
	}
	all.open[c.id] = c
	all.markIdle(c)
	return nil
}

// markIdle marks a cursor as unused. Until it is next borrowed, it may be closed to give its memory to another
// query. The caller holds mu.
func (all *cursors) markIdle(c *cursor) {
	c.used = time.Now()
	c.memory.Idle(func() { all.closeAll(func(open *cursor) bool { return open == c }) })
}

// borrow gives a request the sole use of a cursor. Unless it fails, the caller must call release.
func (all *cursors) borrow(id int64, namespace, owner string) (*cursor, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	switch c := all.open[id]; {
	case c == nil:
		return nil, cursorNotFound(id)
	case c.session.Token != owner || c.namespace != namespace:
		return nil, code.Unauthorized.Errorf("the cursor %d belongs to another token or collection", id)
	case c.used.IsZero():
		return nil, code.CursorInUse.Errorf("the cursor %d is in use", id)
	case !c.memory.Resume():
		return nil, cursorNotFound(id)
	default:
		c.used = time.Time{}
		return c, nil
	}
}

func cursorNotFound(id int64) error {
	return code.CursorNotFound.Errorf("cursor id %d not found; an idle cursor is closed after %.0f minutes, or sooner if its member needs the memory", id, cursorIdle.Minutes())
}

// release gives back a borrowed cursor. It closes the cursor unless more is set, and also if it was killed meanwhile.
func (all *cursors) release(c *cursor, more bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.markIdle(c); !more || all.open[c.id] != c {
		all.close(c)
	}
}

// close removes a cursor, and frees its memory unless a request is using it. The caller holds mu.
func (all *cursors) close(c *cursor) {
	if delete(all.open, c.id); !c.used.IsZero() {
		c.memory.Close()
	}
}

func (all *cursors) closeAll(chosen func(*cursor) bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.open {
		if chosen(c) {
			all.close(c)
		}
	}
}

// refresh restarts the idle timeout of the cursors for which chosen returns true.
func (all *cursors) refresh(now time.Time, chosen func(*cursor) bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.open {
		if !c.used.IsZero() && chosen(c) {
			c.used = now
		}
	}
}

// closeIdle closes the cursors that have been unused for too long. It goes through the cursors at most once in each
// hundredth of cursorIdle, however often it is called. Only one goroutine calls it.
func (all *cursors) closeIdle(now time.Time) {
	if now.Sub(all.checked) >= cursorIdle/100 {
		all.checked = now
		all.closeAll(func(c *cursor) bool { return !c.used.IsZero() && now.Sub(c.used) >= c.idle })
	}
}

// batchSize reads the option "cursor" of a command.
func (c *call) batchSize() int64 {
	options := newArguments("cursor", c.object("cursor"))
	size := options.countOr("batchSize", firstBatch)
	c.fail(options.done())
	return size
}

// answer replies with a cursor's first batch, and keeps the cursor if there may be more.
func (c *call) answer(open *cursor, size int64) (_ *value.Doc, err error) {
	defer func() {
		if open.id == 0 {
			open.memory.Close()
		}
	}()
	if size == 0 { // An empty batch may need no read, so the token's access is checked here.
		if err := c.Node.Permit(c.ctx, open.need); err != nil {
			return nil, err
		}
	}
	b := &wire.Batch{MaxCount: size}
	more, err := open.fill(c.ctx, b)
	if open.lastBatch = b.Size; more && err == nil {
		if deadline, timed := c.ctx.Deadline(); timed && !open.endless {
			open.fill = open.fill.within(time.Until(deadline))
		}
		open.session, open.txn, open.idle = c.sessionName(), c.txn, max(open.idle, cursorIdle)
		// The cursor keeps the parsed query, which points into the command's message. The memory of both is estimated
		// as a multiple of the message's size.
		if err = open.memory.Take(cursorBytes + min(4*c.size, c.size+value.Largest)); err == nil {
			err = c.cursors.add(open)
		}
	}
	c.cursorField = b.CursorField("firstBatch", open.id, open.namespace)
	return new(value.Doc), err
}

// answerWith replies with a cursor over documents that are already in memory.
func (c *call) answerWith(namespace string, docs []*mql.Row, size int64) (*value.Doc, error) {
	memory := c.openAccount()
	if err := memory.Take(sizeOf(docs)); err != nil {
		memory.Close()
		return nil, err
	}
	return c.answer(&cursor{fill: fillFrom(mql.Rows(docs)), namespace: namespace, memory: memory}, size)
}

func getMore(c *call) (*value.Doc, error) {
	id, ok := value.Whole(c.subject)
	if !ok {
		return nil, code.TypeMismatch.Errorf("getMore takes the id of a cursor")
	}
	c.require("collection")
	namespace, b := c.db+"."+c.text("collection"), &wire.Batch{MaxCount: c.count("batchSize"), Await: time.Second}
	if b.MaxCount == 0 {
		b.MaxCount = math.MaxInt64
	}
	if c.maxTime > 0 {
		b.Await = min(c.maxTime, longestAwait)
	}
	if err := c.done(); err != nil {
		return nil, err
	}
	open, err := c.cursors.borrow(id, namespace, c.token)
	if err != nil {
		return nil, err
	}
	admission.From(c.ctx).Continue()
	// more says whether the cursor stays open. A getMore that is refused for being in the wrong transaction leaves it
	// open.
	more := open.txn != c.txn
	defer func() { c.cursors.release(open, more) }()
	if open.txn != c.txn {
		return nil, code.InvalidOptions.Errorf("the cursor %d must be read in the transaction that opened it, or outside any if none did", id)
	}
	if err = c.Node.Permit(c.ctx, open.need); err == nil && !open.endless {
		// This batch is likely to be as large as the last. Wait for that much memory before reading, since a read that
		// finds no memory is dropped and has to be run again.
		err = admission.From(c.ctx).AwaitRoom(c.ctx, min(open.lastBatch, pageBytes))
	}
	if err == nil {
		more, err = open.fill(c.ctx, b)
		open.lastBatch = b.Size
	}
	if more = more && err == nil; !more {
		id = 0
	}
	c.cursorField = b.CursorField("nextBatch", id, namespace)
	return new(value.Doc), err
}

func killCursors(c *call) (*value.Doc, error) {
	c.require("cursors")
	ids, found := value.Elements(c.typed("cursors", bson.TypeArray)), map[int64]bool{}
	if err := c.done(); err != nil {
		return nil, err
	}
	for _, v := range ids {
		id, _ := value.Whole(v)
		found[id] = false
	}
	c.cursors.closeAll(func(open *cursor) bool {
		if _, named := found[open.id]; named && open.session.Token == c.token {
			found[open.id] = true
		}
		return found[open.id]
	})
	var killed, missing value.List
	for _, v := range ids {
		if id, _ := value.Whole(v); found[id] {
			killed.Add(v)
		} else {
			missing.Add(v)
		}
	}
	return value.With("cursorsKilled", killed.Value()).Add("cursorsNotFound", missing.Value()).
		Add("cursorsAlive", value.Array()).Add("cursorsUnknown", value.Array()), nil
}
