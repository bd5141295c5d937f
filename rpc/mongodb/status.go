package mongodb

import (
	"cmp"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/mongodb/admin"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

var (
	compatibility = fmt.Sprintf("%d.0", majorVersion)
	version       = value.Text(compatibility + ".0")
)

func buildInfo(*call) (*value.Doc, error) {
	zero := value.Int(0)
	return value.With("version", version).Add("versionArray", value.Array(value.Int(majorVersion), zero, zero, zero)).
		Add("gitVersion", value.Text("lapse")).Add("modules", value.Array()).Add("bits", value.Int(64)).Add("debug", value.Bool(false)).
		Add("maxBsonObjectSize", value.Int(limit.Body)).Add("storageEngines", value.Texts("lapse")), nil
}

func getParameter(c *call) (*value.Doc, error) {
	const only = "featureCompatibilityVersion"
	if all, _ := c.subject.StringValueOK(); all != "*" && c.take(only).Type == 0 {
		return nil, code.InvalidOptions.Errorf("no option found to get; Lapse has only %s", only)
	}
	return value.With(only, value.With("version", value.Text(compatibility)).Value()), nil
}

func getLog(c *call) (*value.Doc, error) {
	const only = "startupWarnings"
	if name, _ := c.subject.StringValueOK(); name == "*" {
		return value.With("names", value.Texts(only)), nil
	} else if name != only {
		return nil, code.Unsupported("the log %.40q; a member logs to its standard error", name)
	}
	return value.With("totalLinesWritten", value.Int(0)).Add("log", value.Array()), nil
}

func whatsMyURI(c *call) (*value.Doc, error) {
	return value.With("you", value.Text(c.socket.RemoteAddr().String())), nil
}

// serverStatus describes this member. Its counts in metrics.ttl are those of the whole cluster, so a failover does not
// reset them.
func serverStatus(c *call) (*value.Doc, error) {
	var expiry *value.Doc
	err := c.read(access.Read(""), func(r *query.Reader) error {
		summaries, err := r.Collections(c.ctx)
		var invalid, backlog uint64
		for _, s := range summaries {
			invalid, backlog = invalid+s.Invalid, backlog+s.Backlog
		}
		expiry = value.With("deletedDocuments", long(r.Expired())).Add("passes", long(r.Sweeps())).Add("subPasses", long(r.Sweeps())).
			Add("invalidDocuments", long(invalid)).Add("pendingDocuments", long(backlog))
		return err
	})
	if err != nil {
		return nil, err
	}
	connected, created := c.activity.Connections()
	s, uptime := c.topology.Refresh(), time.Since(c.started)
	cursors := value.With("open", value.With("total", value.Long(int64(c.cursors.count()))).Value())
	return value.With("host", value.Text(c.Node.Name())).Add("version", version).Add("process", value.Text("lapse")).
		Add("uptime", value.Double(uptime.Truncate(time.Second).Seconds())).Add("uptimeMillis", value.Long(uptime.Milliseconds())).
		Add("localTime", value.Date(int64(c.Node.Now()))).
		Add("connections", value.With("current", value.Int(connected)).Add("available", value.Int(c.Node.Admission().ConnectionsLeft())).Add("totalCreated", value.Int(created)).Value()).
		Add("lapseClusterId", value.Text(c.Node.ClusterID())).Add("opcounters", c.activity.Counters()).
		Add("repl", value.With("isWritablePrimary", value.Bool(s.Primary)).Extend(s.Fields).Value()).
		Add("metrics", value.With("ttl", expiry.Value()).Add("cursor", cursors.Value()).Value()), nil
}

// mayMonitor finishes reading the arguments, and refuses a token that cannot read every collection. lapse status needs
// the same access.
func (c *call) mayMonitor() error { return cmp.Or(c.done(), c.Node.Permit(c.ctx, access.Read(""))) }

func hostInfo(c *call) (*value.Doc, error) {
	if err := c.mayMonitor(); err != nil {
		return nil, err
	}
	return admin.HostInfo(int64(c.Node.Now())), nil
}

func getCmdLineOpts(c *call) (*value.Doc, error) {
	return admin.CommandLine(c.Key != nil), c.mayMonitor()
}

func replSetGetConfig(c *call) (*value.Doc, error) { return c.topology.Config(), c.mayMonitor() }

func replSetGetStatus(c *call) (*value.Doc, error) {
	c.ignore("initialSync")
	if err := c.mayMonitor(); err != nil {
		return nil, err
	}
	return c.topology.Status(c.ctx)
}

// getDiagnosticData returns serverStatus and replSetGetStatus together. Percona's exporter reads them through it.
func getDiagnosticData(c *call) (*value.Doc, error) {
	start := value.Date(int64(c.Node.Now()))
	members, err := replSetGetStatus(c)
	if err != nil {
		return nil, err
	}
	status, err := serverStatus(c)
	if err != nil {
		return nil, err
	}
	data := value.With("start", start).Add("serverStatus", status.Value()).Add("replSetGetStatus", members.Value()).Add("end", value.Date(int64(c.Node.Now())))
	return value.With("data", data.Value()), nil
}

// currentOp lists the operations in progress. It treats each field of the command that is not an option as part of a
// filter on them.
func currentOp(c *call) (*value.Doc, error) {
	selected := admin.Selection{Token: c.token, AllTokens: !c.flag("$ownOps"), Idle: c.flag("$all")}
	c.ignore("$truncateOps")
	spec := new(value.Doc)
	for _, field := range c.left {
		spec.Add(string(field.name), field.value)
	}
	f, err := c.parser().Filter(spec.Raw())
	if err := cmp.Or(c.err, err, c.Node.Permit(c.ctx, needToSee(selected))); err != nil {
		return nil, err
	}
	var operations value.List
	for _, op := range c.activity.Operations(selected) {
		matched, err := f.Match(op)
		if err := cmp.Or(err, c.ctx.Err()); err != nil {
			return nil, err
		}
		if matched {
			operations.Add(value.Object(op))
		}
		if operations.Size() > wire.BatchBytes {
			return nil, code.BSONObjectTooLarge.Errorf("the operations come to more than %d MiB; use the stage $currentOp", wire.BatchBytes>>20)
		}
	}
	return value.With("inprog", operations.Value()), nil
}

// currentOpStage returns the documents of $currentOp, and the access that a token needs to read them.
func (c *call) currentOpStage(spec *arguments) ([]bson.Raw, access.Need, error) {
	selected := admin.Selection{Token: c.token, AllTokens: spec.flag("allUsers"), Idle: spec.flag("idleConnections")}
	spec.ignore("idleSessions", "localOps", "truncateOps", "backtrace")
	spec.refuse("idleCursors")
	if c.db != "admin" || !c.subject.IsNumber() {
		spec.fail(code.InvalidNamespace.Errorf("$currentOp must be run against the database admin, with {aggregate: 1}"))
	}
	need := needToSee(selected)
	if err := cmp.Or(c.done(), spec.done(), c.Node.Permit(c.ctx, need)); err != nil {
		return nil, need, err
	}
	return c.activity.Operations(selected), need, nil
}

// needToSee returns the access that a token needs to see the selected operations. The operations of other tokens may
// name any collection, so seeing them needs read access to all.
func needToSee(selected admin.Selection) access.Need {
	if selected.AllTokens {
		return access.Read("")
	}
	return access.Need{}
}

func long(n uint64) bson.RawValue { return value.Long(int64(n)) }
