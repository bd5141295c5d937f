package admin

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Kind is the class of an operation, as currentOp and opcounters have it.
type Kind int

// These are the kinds of operation. Command is for any operation that has no kind of its own.
const (
	Command Kind = iota
	Insert
	Query
	Update
	Delete
	GetMore
)

var kindNames = [...]struct{ counter, operation string }{
	Command: {"command", "command"}, Insert: {"insert", "insert"}, Query: {"query", "query"},
	Update: {"update", "update"}, Delete: {"delete", "remove"}, GetMore: {"getmore", "getmore"},
}

// maxShownName is the longest name of a collection that is reported. The bound is needed because a command is
// recorded before the name of its collection is validated.
const maxShownName = 255

// Operation is a command in progress. It has no filter and no document, so a report shows nothing that may have
// expired or been erased.
type Operation struct {
	Kind                     Kind
	Command, Database, Token string
	// Collection is a string if the command names a collection.
	Collection bson.RawValue
	Started    time.Time
}

// Activity tracks a door's connections, and counts their operations. The zero value is ready for use.
type Activity struct {
	counters [len(kindNames)]atomic.Int64

	mu      sync.Mutex
	open    map[*Connection]bool
	created int64
}

// Connection is one connection in an Activity. It runs one operation at a time.
type Connection struct {
	ID       int64
	activity *Activity

	mu sync.Mutex
	// current is the operation in progress. Between operations only its Token is set.
	current Operation
}

// Connect adds a connection. The caller must close it.
func (a *Activity) Connect() *Connection {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == nil {
		a.open = map[*Connection]bool{}
	}
	a.created++
	c := &Connection{ID: a.created, activity: a}
	a.open[c] = true
	return c
}

// Close removes the connection from its Activity.
func (c *Connection) Close() {
	c.activity.mu.Lock()
	defer c.activity.mu.Unlock()
	delete(c.activity.open, c)
}

// Begin records the start of an operation. count is the number of its documents or statements, or 1 if it has none.
func (c *Connection) Begin(op Operation, count int) {
	c.activity.counters[op.Kind].Add(int64(count))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = op
}

// End records the end of the operation. token is the id of the token that the connection has now.
func (c *Connection) End(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = Operation{Token: token}
}

// Connections returns how many connections are open, and how many have been opened in all.
func (a *Activity) Connections() (open, created int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return int64(len(a.open)), a.created
}

// Counters returns the opcounters of serverStatus.
func (a *Activity) Counters() bson.RawValue {
	doc := new(value.Doc)
	for kind, names := range kindNames {
		doc.Add(names.counter, value.Long(a.counters[kind].Load()))
	}
	return doc.Value()
}

// Selection chooses the connections that Operations reports.
type Selection struct {
	// Token is the id of the token whose connections are reported, unless AllTokens is set.
	Token     string
	AllTokens bool
	// Idle includes the connections that have no operation in progress.
	Idle bool
}

// Operations returns the documents of currentOp, one for each selected connection, oldest connection first.
func (a *Activity) Operations(s Selection) (docs []bson.Raw) {
	a.mu.Lock()
	open := slices.Collect(maps.Keys(a.open))
	a.mu.Unlock()
	slices.SortFunc(open, func(a, b *Connection) int { return cmp.Compare(a.ID, b.ID) })
	for _, c := range open {
		c.mu.Lock()
		op := c.current
		c.mu.Unlock()
		if (s.AllTokens || op.Token == s.Token) && (s.Idle || op.Command != "") {
			docs = append(docs, op.describe(c.ID))
		}
	}
	return docs
}

func (op Operation) describe(connection int64) bson.Raw {
	doc := value.With("type", value.Text("op")).Add("desc", value.Text(fmt.Sprint("conn", connection))).
		Add("connectionId", value.Int(connection)).Add("active", value.Bool(op.Command != ""))
	if op.Command == "" {
		return doc.Raw()
	}
	collection, subject := "$cmd", value.Int(1)
	if name, _ := op.Collection.StringValueOK(); name != "" && len(name) <= maxShownName {
		collection, subject = name, op.Collection
	}
	// An opid has 32 bits. The connection's id serves as one, since a connection has one operation at a time.
	running := time.Since(op.Started)
	return doc.Add("opid", value.Int(connection&math.MaxInt32)).Add("op", value.Text(kindNames[op.Kind].operation)).
		Add("ns", value.Text(op.Database+"."+collection)).Add("command", value.With(op.Command, subject).Add("$db", value.Text(op.Database)).Value()).
		Add("secs_running", value.Long(int64(running.Seconds()))).Add("microsecs_running", value.Long(running.Microseconds())).Raw()
}
