package mongodb

import (
	"cmp"
	"context"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/admin"
	"github.com/lapse/lapse/rpc/mongodb/change"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/txn"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

// unknownCommand is the name under which the metrics count any command that is not in commands.
const unknownCommand = "unknown"

type command struct {
	run func(*call) (*value.Doc, error)
	// needsNoToken is set for a command that a client may send before it has logged in.
	needsNoToken bool
	// waits is set for a command that may block until something changes. Its maxTimeMS bounds that wait, and not the
	// whole command.
	waits bool
	// cancelable is set for a command that is cancelled if its client disconnects. A write runs to its end.
	cancelable bool
	// sequence names the array field whose documents may come in a section of their own in the message.
	sequence string
	// kind is the class that currentOp and serverStatus put the command in.
	kind admin.Kind
	// adminOnly is set for a command that must be sent to the database admin.
	adminOnly bool
}

var commands = map[string]command{
	"hello": {run: hello, needsNoToken: true, waits: true, cancelable: true}, "isMaster": {run: hello, needsNoToken: true, waits: true, cancelable: true},
	"ping": {run: acknowledge, needsNoToken: true}, "buildInfo": {run: buildInfo, needsNoToken: true},
	"saslStart": {run: saslStart, needsNoToken: true}, "saslContinue": {run: saslContinue, needsNoToken: true}, "logout": {run: logout, needsNoToken: true},
	"connectionStatus": {run: connectionStatus, needsNoToken: true}, "whatsmyuri": {run: whatsMyURI, needsNoToken: true},
	"startSession": {run: startSession}, "refreshSessions": {run: refreshSessions},
	"endSessions": {run: endSessions}, "killSessions": {run: endSessions},
	"getParameter": {run: getParameter}, "getLog": {run: getLog}, "serverStatus": {run: serverStatus},
	"hostInfo": {run: hostInfo}, "getCmdLineOpts": {run: getCmdLineOpts, adminOnly: true}, "currentOp": {run: currentOp, adminOnly: true},
	"replSetGetStatus": {run: replSetGetStatus, adminOnly: true}, "replSetGetConfig": {run: replSetGetConfig, adminOnly: true},
	"getDiagnosticData": {run: getDiagnosticData, adminOnly: true},

	"insert": {run: insert, sequence: "documents", kind: admin.Insert}, "update": {run: updateMatching, sequence: "updates", kind: admin.Update},
	"delete": {run: deleteMatching, sequence: "deletes", kind: admin.Delete}, "findAndModify": {run: findAndModify},
	"find": {run: find, cancelable: true, kind: admin.Query}, "count": {run: count, cancelable: true}, "distinct": {run: distinct, cancelable: true},
	"aggregate": {run: aggregate, cancelable: true}, "explain": {run: explain},
	"commitTransaction": {run: commitTransaction}, "abortTransaction": {run: abortTransaction},
	"getMore": {run: getMore, waits: true, cancelable: true, kind: admin.GetMore}, "killCursors": {run: killCursors},

	"create": {run: create}, "collMod": {run: collMod}, "drop": {run: drop}, "dropDatabase": {run: dropDatabase},
	"renameCollection": {run: renameCollection},
	"listCollections":  {run: listCollections}, "listDatabases": {run: listDatabases},
	"collStats": {run: collStats, cancelable: true}, "dbStats": {run: dbStats, cancelable: true}, "dataSize": {run: dataSize, cancelable: true},
	"createIndexes": {run: createIndexes}, "listIndexes": {run: listIndexes}, "dropIndexes": {run: dropIndexes},
}

var aliases = map[string]string{
	"ismaster": "isMaster", "buildinfo": "buildInfo", "findandmodify": "findAndModify",
	"deleteIndexes": "dropIndexes", "collstats": "collStats", "dbstats": "dbStats", "datasize": "dataSize",
}

// unsupportedCommands are real MongoDB commands that the door lacks. Their error says so, rather than that there
// is no such command.
var unsupportedCommands = []string{
	"convertToCapped", "cloneCollectionAsCapped", "mapReduce", "bulkWrite", "compact", "validate", "top", "profile", "killOp", "shardCollection",
	"createUser", "updateUser", "dropUser", "usersInfo", "createRole", "createSearchIndexes", "setParameter",
}

// call is the state of one MongoDB command while it runs.
type call struct {
	*connection
	*arguments
	ctx      context.Context
	name, db string
	// subject is the value of the command's first field, which is usually a collection's name.
	subject bson.RawValue
	request *wire.Request
	// size is the size of the command's message, in bytes.
	size    int
	maxTime time.Duration
	// session is the id in the command's lsid. retryID identifies a retryable write, and is the same for all of
	// its attempts. Either may be nil.
	session, retryID []byte
	// replySession is retryID without the txnNumber. The stored reply of a later write with the same replySession
	// replaces the stored reply of this write.
	replySession []byte
	txnNumber    int64
	// inTransaction is set for every command of a transaction, and startsTransaction for the first. txn is the
	// transaction, and is set while any of its commands runs, except commitTransaction and abortTransaction.
	inTransaction, startsTransaction bool
	txn                              *txn.Transaction
	hasWriteErrors                   bool
	// applied is the cluster time of the command's last change, if it has made one.
	applied change.Time
	// cursorField is the encoded field "cursor", which comes first in a reply that has a batch of documents. It is a
	// list of byte slices, to be written one after another.
	cursorField [][]byte
}

// execute runs a command, and returns the encoded fields of its reply, as byte slices to be written one after
// another.
func (c *connection) execute(ctx context.Context, request *wire.Request, size int) [][]byte {
	call, started := &call{connection: c, ctx: ctx, request: request, size: size}, time.Now()
	command, err := call.begin()
	method := cmp.Or(c.methods[call.name], c.methods[unknownCommand])
	if command.waits {
		method.Opened()
	}
	var reply *value.Doc
	if err == nil {
		call.track(command, started)
		reply, err = call.run(command)
		c.tracked.End(c.token)
	}
	if command.waits {
		method.Closed(code.Outcome(err))
	} else {
		method.Answered(code.Outcome(err), time.Since(started))
	}
	if err != nil {
		return [][]byte{call.failure(err).Fields(), call.times()}
	}
	return append(call.cursorField, reply.Add("ok", value.Double(1)).Fields(), call.times())
}

// begin looks up the command, and reads the arguments that all commands share.
func (c *call) begin() (command, error) {
	if err := c.validate(); err != nil {
		return command{}, err
	}
	body := c.request.Body
	// An OP_QUERY may wrap its command in the field $query.
	if name, inner := value.First(value.Object(body)); name == "$query" && inner.Type == bson.TypeEmbeddedDocument {
		body = inner.Value
	}
	given, subject := value.First(value.Object(body))
	c.name, c.subject = cmp.Or(aliases[given], given), subject
	c.arguments = newArguments(c.name, body)
	c.ignore(given, "$clusterTime", "$readPreference", "comment", "apiVersion", "apiStrict", "apiDeprecationErrors")
	c.db = cmp.Or(c.text("$db"), c.request.Database)
	command, known := commands[c.name]
	switch {
	case slices.Contains(unsupportedCommands, c.name):
		return command, code.Unsupported("the command %s", c.name)
	case !known:
		return command, code.CommandNotFound.Errorf("no such command: '%.80s'", given)
	case !isDatabaseName(c.db) && c.db != "$external":
		return command, code.InvalidNamespace.Errorf("Invalid database name: %.80q", c.db)
	case command.adminOnly && c.db != "admin":
		return command, code.Unauthorized.Errorf("%s may only be run against the admin database", c.name)
	}
	for name := range c.request.Sequences {
		if name != command.sequence || name == "" {
			return command, code.Unsupported("a sequence of documents as %.40q of %s", name, c.name)
		}
	}
	c.maxTime = time.Duration(min(c.count("maxTimeMS"), math.MaxInt32)) * time.Millisecond
	c.session = document.Field(c.object("lsid"), "id").Value
	if number := c.take("txnNumber"); number.Type != 0 {
		if number.Type != bson.TypeInt64 || c.session == nil {
			return command, code.InvalidOptions.Errorf("a txnNumber is a long, and needs an lsid")
		}
		c.retryID = slices.Concat([]byte("mongodb"), c.session, number.Value, []byte(c.name+" "+c.db), subject.Value)
		c.replySession, c.txnNumber = slices.Concat([]byte("mongodb"), c.session, []byte(c.name+" "+c.db), subject.Value), number.Int64()
	}
	writeConcern := c.object("writeConcern")
	return command, cmp.Or(c.readTransactionFields(c.object("readConcern"), writeConcern), c.checkWriteConcern(writeConcern), c.err)
}

// track records the start of the command, for currentOp and serverStatus. As in MongoDB, a write counts once for each
// of its documents or statements.
func (c *call) track(command command, started time.Time) {
	op := admin.Operation{Kind: command.kind, Command: c.name, Database: c.db, Token: c.token, Collection: c.subject, Started: started}
	count := 1
	if command.sequence != "" {
		inBody, _ := document.Field(c.request.Body, command.sequence).ArrayOK()
		count = len(c.request.Sequences[command.sequence]) + value.Count(bson.Raw(inBody))
	} else if command.kind == admin.GetMore {
		op.Collection = document.Field(c.request.Body, "collection")
	}
	c.tracked.Begin(op, count)
}

func isDatabaseName(name string) bool {
	return name != "" && len(name) <= 63 && !strings.ContainsAny(name, "/\\. \"\x00$")
}

// validate checks every document of the message, so that the rest of the door can assume that they are well
// formed. A filter or an update may have a name twice, as in MongoDB; a document is checked again before it is stored.
func (c *call) validate() error {
	err := document.ValidateAllowingRepeats(c.request.Body)
	for _, docs := range c.request.Sequences {
		for i := 0; i < len(docs) && err == nil; i++ {
			err = document.ValidateAllowingRepeats(docs[i])
		}
	}
	if err != nil {
		return code.InvalidBSON.Errorf("%v", err)
	}
	return nil
}

func (c *call) run(command command) (_ *value.Doc, err error) {
	// A panic fails only this command, and the member goes on. The door changes the stored data only through the log,
	// so a panic here cannot leave a log entry half applied.
	defer func() {
		if cause := recover(); cause != nil {
			c.Logger.Error("a MongoDB command has met a bug", "command", c.name, "cause", cause, "stack", string(debug.Stack()))
			err = code.InternalError.Errorf("the command has met a bug in Lapse, which the member has logged")
		}
	}()
	if !command.needsNoToken || c.inTransaction {
		if err := c.Node.Permit(c.ctx); err != nil {
			return nil, err
		}
	}
	if command.cancelable {
		var done func()
		c.ctx, done = c.whileConnected(c.ctx)
		defer done()
	}
	if c.maxTime > 0 && !command.waits {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, c.maxTime)
		defer cancel()
	}
	var reply *value.Doc
	if c.inTransaction && !c.endsTransaction() {
		reply, err = c.runInTransaction(command.run)
	} else {
		reply, err = command.run(c)
	}
	if err != nil && c.ctx.Err() != nil {
		err = c.ctx.Err()
	}
	return reply, err
}

// noteApplied records the cluster time of a write that the command has made, for the reply's operationTime.
func (c *call) noteApplied(result *pb.Result) {
	revision := result.Revision
	for _, record := range result.Records {
		revision = max(revision, record.Revision)
	}
	if revision > 0 {
		c.applied = max(c.applied, change.TimeOf(result.Clock, revision))
	}
}

// times returns the fields operationTime and $clusterTime of the reply. The operationTime of a write is the clusterTime
// of its last event. No member trusts a $clusterTime that it is sent, so the signature is empty.
func (c *call) times() []byte {
	latest := max(change.TimeOf(c.Node.ClockAndRevision()), c.applied)
	signature := value.With("hash", value.Binary(0, make([]byte, 20))).Add("keyId", value.Long(0))
	return value.With("$clusterTime", value.With("clusterTime", latest.Value()).Add("signature", signature.Value()).Value()).
		Add("operationTime", cmp.Or(c.applied, latest).Value()).Fields()
}

// checkReadConcern accepts a read concern whose level is one of levels, or is missing. Every read sees all the writes
// that have been acknowledged, so afterClusterTime needs no wait.
func checkReadConcern(concern bson.Raw, levels ...string) error {
	if after := document.Field(concern, "afterClusterTime"); after.Type != 0 && after.Type != bson.TypeTimestamp {
		return code.TypeMismatch.Errorf("afterClusterTime is a timestamp")
	}
	level, _ := document.Field(concern, "level").StringValueOK()
	if name, found := value.UnknownField(concern, "level", "afterClusterTime", "provenance"); found {
		return code.Unsupported("%.40q in a read concern", name)
	}
	if level != "" && !slices.Contains(levels, level) {
		return code.Unsupported("the read concern %.40q here; give one of %q", level, levels)
	}
	return nil
}

// checkWriteConcern accepts a write concern if a write that is on the disks of a majority of the voters satisfies it.
func (c *call) checkWriteConcern(concern bson.Raw) error {
	w := document.Field(concern, "w")
	if mode, _ := w.StringValueOK(); w.Type == 0 || mode == "majority" {
		return nil
	}
	n, whole := value.Whole(w)
	if !whole || n < 0 {
		return code.UnknownReplWriteConcern.Errorf(`w is "majority" or a number of members; Lapse does not support tags`)
	}
	if n > 1 && n > int64(c.topology.Refresh().Voters/2+1) {
		return code.UnsatisfiableWriteConcern.Errorf(`Lapse waits for a majority of its members, and not for %d; give w: "majority"`, n)
	}
	return nil
}

// collection finishes reading the arguments, and returns the Lapse collection that the command names.
func (c *call) collection() (string, error) {
	name, _ := c.subject.StringValueOK()
	if err := c.done(); err != nil {
		return "", err
	}
	return c.qualify(c.db, name)
}

// qualify validates the name of a MongoDB collection, and returns the name of the Lapse collection, which is db.name.
// The caller must have validated db.
func (c *call) qualify(db, name string) (string, error) {
	if name == "" || name[0] == '.' || strings.Contains(name, "$") {
		return "", code.InvalidNamespace.Errorf("%s takes the name of a collection, without $", c.name)
	}
	if err := validate.Collection(db + "." + name); err != nil {
		return "", code.InvalidNamespace.Errorf("%v", err)
	}
	return db + "." + name, nil
}

// parser returns a parser in which $$NOW has one value for the whole command.
func (c *call) parser() *mql.Parser {
	now := int64(c.Node.Now())
	return mql.NewParser(func() int64 { return now })
}

// queryParser takes the arguments collation and let, and returns a parser with that collation and those variables.
func (c *call) queryParser() *mql.Parser {
	p := c.parser()
	p.Collation = c.collation()
	c.fail(p.Let(c.object("let")))
	return p
}

// read runs a linearizable read. It may run the function several times; only the last run counts.
func (c *call) read(need access.Need, read func(*query.Reader) error) error {
	_, err := c.Node.Read(c.ctx, node.Linearizable, need, read)
	return err
}

func acknowledge(*call) (*value.Doc, error) { return new(value.Doc), nil }

// retryable are the codes after which a driver tries again.
var retryable = []code.Code{code.NotWritablePrimary, code.ExceededTimeLimit, code.InterruptedDueToReplStateChange, code.InterruptedAtShutdown}

// notApplied reports whether a retryable error guarantees that this attempt has changed nothing.
func notApplied(err error) bool {
	return errcode.Is(err, errcode.Unavailable) || errcode.Is(err, errcode.Overloaded)
}

func errorFields(e *code.Error) *value.Doc {
	return value.With("code", value.Int(int64(e.Code))).Add("errmsg", value.Text(e.Message)).Extend(e.Details)
}

func (c *call) failure(err error) *value.Doc {
	e := code.Translate(err)
	reply := value.With("ok", value.Double(0)).Extend(errorFields(e).Raw()).Add("codeName", value.Text(e.Code.String()))
	switch {
	case c.inTransaction && (e.Code == code.WriteConflict || e.Code == code.NoSuchTransaction):
		return reply.Add("errorLabels", value.Texts("TransientTransactionError"))
	case !slices.Contains(retryable, e.Code):
		return reply
	case c.inTransaction && !c.endsTransaction():
		reply.Add("errorLabels", value.Texts("TransientTransactionError"))
	case c.request == nil:
		// The message has not been read, so it may have been a retryable write or a getMore. The reply has the labels
		// for both.
		reply.Add("errorLabels", value.Texts("RetryableWriteError", "NoWritesPerformed", "ResumableChangeStreamError"))
	case c.retryID != nil && notApplied(err):
		// An earlier attempt may have applied. NoWritesPerformed makes the driver report that attempt's error, and not
		// this refusal.
		reply.Add("errorLabels", value.Texts("RetryableWriteError", "NoWritesPerformed"))
	case c.retryID != nil:
		reply.Add("errorLabels", value.Texts("RetryableWriteError"))
	case c.name == "getMore":
		reply.Add("errorLabels", value.Texts("ResumableChangeStreamError"))
	}
	// Without the topology's version, a driver assumes that the members have changed. It then avoids this member
	// until its pending hello returns, which takes ten seconds if nothing changes.
	return reply.Add("topologyVersion", c.topology.Version(c.topology.Refresh()))
}
