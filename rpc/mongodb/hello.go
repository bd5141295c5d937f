package mongodb

import (
	"crypto/rand"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/mongodb/txn"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

// This file has the commands that a driver sends by itself: the handshake, the heartbeat, and the commands for
// sessions.

const (
	// The door presents itself as MongoDB 7.0.
	majorVersion, wireVersion = 7, 21
	sessionMinutes            = 30
	longestAwait              = time.Minute
)

// hello answers a handshake or a heartbeat. It ignores fields that it does not know, since drivers use such fields
// to offer optional features.
func hello(c *call) (*value.Doc, error) {
	s := c.topology.Refresh()
	if known, await := c.object("topologyVersion"), c.count("maxAwaitTimeMS"); known != nil && value.Equal(value.Object(known), c.topology.Version(s)) {
		select {
		case <-s.Changed:
		case <-c.Accepting.Done():
		case <-c.ctx.Done():
		case <-time.After(time.Duration(min(await, longestAwait.Milliseconds())) * time.Millisecond):
		}
		s = c.topology.Refresh()
	}
	role := "isWritablePrimary"
	if c.name != "hello" {
		role = "ismaster"
	}
	now := value.Date(int64(c.Node.Now()))
	reply := value.With(role, value.Bool(s.Primary)).Extend(s.Fields).Add("topologyVersion", c.topology.Version(s)).
		Add("maxBsonObjectSize", value.Int(limit.Body)).Add("maxMessageSizeBytes", value.Int(wire.LargestMessage)).
		Add("maxWriteBatchSize", value.Int(wire.MaxDocuments)).Add("localTime", now).
		Add("logicalSessionTimeoutMinutes", value.Int(sessionMinutes)).Add("connectionId", value.Int(c.tracked.ID)).
		Add("minWireVersion", value.Int(0)).Add("maxWireVersion", value.Int(wireVersion)).Add("readOnly", value.Bool(false))
	// Drivers work out a member's staleness from lastWrite. No member's reads are stale, so every member reports the
	// present time.
	reply.Add("lastWrite", value.With("lastWriteDate", now).Add("majorityWriteDate", now).Value())
	if c.flag("helloOk") {
		reply.Add("helloOk", value.Bool(true))
	}
	if c.take("saslSupportedMechs").Type != 0 {
		reply.Add("saslSupportedMechs", value.Texts(mechanism))
	}
	return reply, c.err
}

// startSession returns a new session id, and stores nothing: a session is only a name for retries, cursors and
// transactions.
func startSession(*call) (*value.Doc, error) {
	id := make([]byte, 16)
	_, _ = rand.Read(id) // It never fails.
	return value.With("id", value.With("id", value.Binary(bson.TypeBinaryUUID, id)).Value()).Add("timeoutMinutes", value.Int(sessionMinutes)), nil
}

func endSessions(c *call) (*value.Doc, error) {
	listed := c.inSessions()
	c.cursors.closeAll(func(open *cursor) bool { return listed(open.session) })
	c.transactions.EndSessions(listed)
	return acknowledge(c)
}

func refreshSessions(c *call) (*value.Doc, error) {
	listed := c.inSessions()
	c.cursors.refresh(time.Now(), func(open *cursor) bool { return listed(open.session) })
	return acknowledge(c)
}

// inSessions returns a function that reports whether a session is listed in the command and belongs to the caller's
// token.
func (c *call) inSessions() func(txn.Session) bool {
	var listed []string
	for _, session := range value.Elements(c.subject) {
		doc, _ := session.DocumentOK()
		listed = append(listed, string(document.Field(doc, "id").Value))
	}
	slices.Sort(listed)
	return func(s txn.Session) bool {
		_, found := slices.BinarySearch(listed, s.ID)
		return found && s.Token == c.token
	}
}
