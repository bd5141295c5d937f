package admission

import (
	"context"
	"errors"
	"time"

	"github.com/lapse/lapse/model/errcode"
)

const (
	// Small is the size, in bytes, up to which a request's body or a write counts as small.
	Small = 8 << 10
	// Window is how many bytes of a request a client can send before the door has reserved memory for it. It is
	// gRPC's flow-control window.
	Window = 64 << 10
	// freeBytes is the size of a body, and of a read, that needs no reservation beyond Overhead.Request.
	freeBytes = 1 << 10
	// Copies is how many copies of a record a request holds at most, on the record's way between the socket and
	// the state or the log.
	Copies = 4
	// smallRead is the size of the records, in bytes, up to which a read counts as small.
	smallRead = 128 << 10
	// pageBytes is a little more than a page of a scan. A large read that has to wait asks for at least pageBytes, so
	// that it need not wait again for the same page.
	pageBytes = 9 << 17
	// For penaltyTime after one of its reads was refused, a client is held to lower limits: a read counts as large
	// beyond Small bytes, and as long after a tenth of a turn. Its retries would otherwise use all of the
	// processors, only to be refused again.
	penaltyTime = 10 * time.Second
	// fewRequests is how many requests a client may have in progress before it has to leave room for the other clients.
	fewRequests = 8
	// A connection may be closed, if others need its memory, once its transfer is transferGrace behind a rate of
	// minTransferRate bytes a second.
	transferGrace, minTransferRate = time.Second, 2 << 20
)

// Request is the memory and the processor time that one request has been granted. A door calls Client.Begin, and
// then Receive, EndAwaitClient, Send and End, in that order. In between, the door and the node call the other methods
// as they need. One goroutine uses it at a time.
//
// A nil Request stands for the member's own work, and is granted everything.
type Request struct {
	client *Client
	owner  owner
	// base is the reservation that is held for the whole request. largeBody and largeRead are held only while
	// the request has a large body or a large read.
	base, largeBody, largeRead reservation
	// These are the parts of base, in bytes. overheadBytes is the request's fixed overhead, with any room that
	// MakeLongLived has added. body is for a small body, and read for a small read.
	overheadBytes, body, read int64
	// freeRecordBytes is the bytes of records that the fixed overhead has room for. roomFor is the bytes that all of the
	// reservations together have room for.
	freeRecordBytes, roomFor int
	// reply and retained are the bytes last given to ReserveForReply and to Retain.
	reply, retained int64
	// longLived is set for a watch or an export. noWaitLimit is set if the request waits in queues without a time limit:
	// it is long-lived, or it has begun work that a refusal would waste.
	longLived, noWaitLimit bool
	// working is set unless the request is waiting for its client.
	working bool
	// penalized is set if a read of the same client was refused within penaltyTime.
	penalized bool
	pacing
}

type requestKey struct{}

// From returns the Request of a context; nil if it has none.
func From(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// Context returns a context that carries the Request.
func (r *Request) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, requestKey{}, r)
}

// Begin admits a request of which nothing has been read, or refuses it at once. Unless it fails, it must be followed by End.
// It returns nil for a nil Client.
func (c *Client) Begin() (*Request, error) {
	if c == nil {
		return nil, nil
	}
	r := &Request{client: c, owner: owner{c.host, c}, overheadBytes: c.requestBytes, freeRecordBytes: freeBytes, roomFor: freeBytes}
	r.base.class = requests
	for _, held := range [...]*reservation{&r.base, &r.largeBody, &r.largeRead} {
		held.client, held.revoke = c, c.memory.revoke
	}
	r.penalized = time.Since(time.Unix(0, c.refusedAt.Load())) < penaltyTime
	c.requests.Add(1)
	if m := r.memory(); !m.try(r.baseChange(requests, r.overheadBytes)) {
		c.requests.Add(-1)
		return nil, m.refuse(requests)
	}
	r.setWorking(true)
	return r, nil
}

func (r *Request) memory() *memory { return r.client.controller.memory }

// baseChange returns a change of the reservation base. A client with many requests in progress must leave a quarter of
// the class's guaranteed memory to others.
func (r *Request) baseChange(id classID, size int64) change {
	c := change{reservation: &r.base, toClass: id, toSize: size}
	if r.client.requests.Load() > fewRequests {
		c.spare = r.memory().classes[id].guaranteed / 4
	}
	return c
}

// Identify names the caller's token. The fair queues then group the request with the token's other requests, and no
// longer with those of its host.
func (r *Request) Identify(token string) {
	if r != nil && token != "" {
		r.owner.group = "token " + token
	}
}

// Authenticated records whether the request has a valid token. Callers without one share a rate limit. Beyond that
// limit, the member stops reading their connections for a while, which takes less work than refusing their requests. A
// connection that has ever shown a valid token is not paused, since it may be a proxy's.
func (r *Request) Authenticated(valid bool) {
	switch {
	case r == nil || r.client.authenticated.Load():
	case valid:
		r.client.authenticated.Store(true)
	default:
		slot := r.client.controller.unauthenticated.Reserve()
		pause := slot.Delay()
		if pause > queueTimeout {
			// The pause is cut to queueTimeout, so the later slot is given back to the limiter.
			slot.Cancel()
		}
		r.client.pausedUntil.Store(time.Now().Add(min(pause, queueTimeout)).UnixNano())
	}
}

// Buffer reserves memory for bytes that a client can send before the door reads them, such as those within gRPC's
// flow-control window. It does not wait.
func (r *Request) Buffer(bytes int) error {
	if r == nil || int64(bytes) <= r.body {
		return nil
	}
	if !r.memory().try(r.baseChange(r.base.class, r.overheadBytes+int64(bytes)+r.read)) {
		return r.memory().refuse(r.base.class)
	}
	r.body = int64(bytes)
	return nil
}

// Receive reserves memory for a body that is about to be read. size is the length of the body, and memory is the bytes
// to reserve, which include the decoded copies of the body. Only a large body waits. The caller must call
// EndAwaitClient once the body has arrived.
func (r *Request) Receive(ctx context.Context, size, memory int) (err error) {
	switch {
	case r == nil:
		return nil
	case size > Small:
		err = r.memory().reserve(ctx, change{reservation: &r.largeBody, toClass: largeBodies, toSize: int64(memory)}, r.owner, r.base.size, queueTimeout)
	case size > freeBytes:
		err = r.Buffer(memory)
	}
	if err == nil {
		r.AwaitClient(size)
	}
	return err
}

// Send shrinks the request's memory to the size of a reply that is ready to be sent. If there is to be another
// reply, the caller must call EndAwaitClient first.
func (r *Request) Send(size int) {
	if r == nil {
		return
	}
	large := int64(0)
	if r.body, r.read, r.roomFor = 0, int64(max(size-r.freeRecordBytes, 0)), r.freeRecordBytes; size > smallRead {
		r.read, large = 0, int64(size)
		r.yieldAfterSending(size)
	}
	r.Suspend()
	m := r.memory()
	m.set(&r.largeBody, largeBodies, 0)
	m.set(&r.largeRead, largeReads, large)
	m.set(&r.base, r.base.class, r.overheadBytes+r.read)
	r.AwaitClient(size)
}

// AwaitClient marks the request as waiting for its client to send or read some bytes. If that takes too long and
// others need the memory, the connection is closed. Receive and Send call it.
func (r *Request) AwaitClient(size int) {
	if r == nil {
		return
	}
	at, moved := time.Now().Add(transferGrace).UnixNano(), r.client.moved.Load()
	for _, held := range [...]*reservation{&r.base, &r.largeBody, &r.largeRead} {
		held.movedBefore.Store(moved)
		held.toMove.Store(int64(size))
		held.revocableAt.Store(at)
	}
	r.setWorking(false)
}

// setWorking updates the connection's count of working requests. A connection with none is idle.
func (r *Request) setWorking(working bool) {
	if r.working == working {
		return
	}
	if r.working = working; working {
		r.client.working.Add(1)
	} else {
		r.client.noteActive()
		r.client.working.Add(-1)
	}
}

// EndAwaitClient ends the wait that AwaitClient began. The request is working again, and its memory cannot be revoked.
func (r *Request) EndAwaitClient() {
	if r == nil {
		return
	}
	r.base.inUse()
	r.largeBody.inUse()
	r.largeRead.inUse()
	r.setWorking(true)
	// This is true if no room for records has been reserved since Send. Any memory for reads was then for the reply, which
	// the client has now taken. After Receive there is none to drop.
	if r.roomFor == r.freeRecordBytes {
		r.dropRead()
	}
}

// ConnectionContext returns a context that ends when the connection is closed.
func (r *Request) ConnectionContext() context.Context {
	if r == nil {
		return context.Background()
	}
	return r.client.open
}

// End gives back all that the request holds.
func (r *Request) End() {
	if r == nil {
		return
	}
	r.Suspend()
	m := r.memory()
	m.set(&r.largeBody, largeBodies, 0)
	m.set(&r.largeRead, largeReads, 0)
	m.set(&r.base, r.base.class, 0)
	r.client.requests.Add(-1)
	r.setWorking(false)
}

// MakeLongLived admits a request that goes on for as long as its client likes, such as a watch, with room for some
// bytes of records at a time. Its memory moves to the class streams or sorts, so that it takes none from short
// requests.
func (r *Request) MakeLongLived(ctx context.Context, bytes int) error {
	if r == nil || r.longLived {
		return nil
	}
	kept := r.overheadBytes + int64(bytes)
	c := r.baseChange(longLivedClass(kept), kept+r.body+r.read)
	if err := r.memory().reserveLongLived(ctx, c, r.owner); err != nil {
		return err
	}
	r.overheadBytes, r.freeRecordBytes, r.roomFor = kept, max(r.freeRecordBytes, bytes), max(r.roomFor, bytes)
	r.longLived, r.noWaitLimit, r.penalized = true, true, false
	return nil
}

// Continue marks the request as continuing work that has begun. It then waits in queues without a time limit,
// since a refusal would waste what has been done.
func (r *Request) Continue() {
	if r != nil {
		r.noWaitLimit = true
	}
}

// longestWait returns the usual limit on a wait in a queue, or 0 for no limit if noWaitLimit is set.
func (r *Request) longestWait(usual time.Duration) time.Duration {
	if r != nil && r.noWaitLimit {
		return 0
	}
	return usual
}

// Reserve reserves room for the request to hold the given total of bytes of records, and reports whether it could. It does
// not wait. If there is no room, the caller drops what it has read, calls AwaitRoom, and reads again.
func (r *Request) Reserve(bytes int) bool {
	if r == nil || bytes <= r.roomFor {
		return true
	}
	// It asks for more than it needs, so as not to ask again for each record.
	ahead := min(bytes+bytes/2, smallRead)
	if r.isLarge(bytes) {
		// The room doubles up to pageBytes, and then grows by an eighth. Asking for more than smallRead puts the read
		// of a penalized request in the class largeReads, whatever its size.
		ahead = max(bytes+bytes/8, min(2*bytes, pageBytes), smallRead+1)
	}
	c := r.readChange(ahead)
	if !r.memory().try(c) {
		return false
	}
	r.noteRoom(c, ahead)
	return true
}

// ReserveForReply is like Reserve, for a reply that is being built. The caller cannot drop those bytes, so they count
// against the queue's bound if the request later waits in AwaitRoom.
func (r *Request) ReserveForReply(bytes int) bool {
	if r != nil {
		r.reply = int64(bytes)
	}
	return r.Reserve(bytes)
}

// Retain records the bytes, other than its reply, that the caller keeps while it waits in AwaitRoom. The figure stands
// until Retain is called again.
func (r *Request) Retain(bytes int) {
	if r != nil {
		r.retained = int64(bytes)
	}
}

func (r *Request) isLarge(bytes int) bool { return bytes > smallRead || r.penalized && bytes > Small }

// readChange returns the change that makes room for some bytes of records.
func (r *Request) readChange(bytes int) change {
	if bytes > smallRead {
		return change{reservation: &r.largeRead, toClass: largeReads, toSize: Copies * int64(bytes)}
	}
	return r.baseChange(r.base.class, r.overheadBytes+r.body+Copies*int64(bytes-r.freeRecordBytes))
}

// noteRoom records that a change from readChange has been granted.
func (r *Request) noteRoom(c change, bytes int) {
	if r.roomFor = bytes; c.reservation == &r.base {
		r.read = c.toSize - r.overheadBytes - r.body
	}
}

func (r *Request) dropRead() {
	r.read, r.roomFor = 0, r.freeRecordBytes
	r.memory().set(&r.largeRead, largeReads, 0)
	r.memory().set(&r.base, r.base.class, r.overheadBytes+r.body)
}

// AwaitRoom waits until the request may hold some bytes of records at once. It first gives back the room for
// records that it has, so that waiting requests cannot deadlock.
func (r *Request) AwaitRoom(ctx context.Context, bytes int) error {
	if r.Reserve(bytes) {
		return nil
	}
	// A read that is still growing will want more.
	if r.isLarge(bytes) {
		bytes = max(bytes, pageBytes, 2*r.roomFor)
	} else {
		bytes = min(2*bytes, smallRead)
	}
	r.Suspend()
	r.dropRead()
	c := r.readChange(bytes)
	err := r.memory().reserve(ctx, c, r.owner, r.held(r.reply+r.retained), r.longestWait(queueTimeout))
	if err == nil {
		r.noteRoom(c, bytes)
	} else if c.toClass == largeReads {
		r.client.refusedAt.Store(time.Now().UnixNano())
	}
	return err
}

// held returns the memory that the request counts for while it waits in a queue, including some bytes that no
// reservation covers. It returns 0 for a request that a full queue must not refuse: one that holds largeRead, or one
// that has noWaitLimit set and at most freeBytes unreserved. Their own reservations bound the number of such requests.
func (r *Request) held(unreserved int64) int64 {
	if r.noWaitLimit && unreserved <= freeBytes || r.largeRead.size > 0 {
		return 0
	}
	return r.base.size + unreserved
}

// AdmitWrite waits until a write may be proposed. bytes is what the write sends, plus the stored bytes that it
// handles. It waits only if that exceeds Small. Unless it fails, the caller must call done once the write has been
// answered.
func (c *Controller) AdmitWrite(ctx context.Context, bytes int) (done func(), err error) {
	if bytes <= Small {
		return func() {}, nil
	}
	r, w := From(ctx), &waiter{cost: int64(bytes)}
	if r != nil {
		w.owner = r.owner
	}
	if done, err = c.largeWrites.acquire(ctx, int64(bytes), w, r.longestWait(queueTimeout)); errors.Is(err, errRefused) {
		err = errcode.New(errcode.Overloaded, "this member has more large writes waiting than the log takes in time; slow down and try again")
	}
	return done, err
}
