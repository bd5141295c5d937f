package redis

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script"
	"github.com/lapse/lapse/ttl"
)

const (
	// scriptCollection has the source of each script under its SHA-1, so that every member knows it.
	scriptCollection = keyspace.CollectionPrefix + "scripts"
	// maxScripts is the most scripts that the cluster stores. EVAL stores its script only while there are fewer than
	// maxEvaluated, which leaves room for SCRIPT LOAD.
	maxScripts, maxEvaluated = 10_000, 5000
	// evalTTL is how long a script that came with EVAL is stored after its last use, at most. A program that writes
	// values into its scripts would otherwise leave those scripts stored for ever. SCRIPT LOAD stores a script without
	// a deadline.
	evalTTL = 24 * time.Hour
)

var (
	errNoScript = resp.Errorf("NOSCRIPT No matching script. Please use EVAL.")
	evalExpiry  = &pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: evalTTL.Milliseconds()}}
)

// withScript returns the call with its Script set, if the command runs a script. If withScript fails, no part of the
// call's unit may run.
func (c *connection) withScript(call command.Call) (_ command.Call, err error) {
	switch {
	case call.Has(command.ByHash):
		call.NoScript = errNoScript
		call.Script, err = c.storedScript(call.Args[1])
	case call.Has(command.RunsScript):
		if call.Script, call.NoScript, err = c.compile(call.Args[1]); call.Script != nil && err == nil {
			c.rememberEvaluated(call.Script.SHA1(), call.Args[1])
		}
	}
	return call, err
}

// findScript returns the record of a script, or nil. It asks the leader only if this member's own copy has none.
func (c *connection) findScript(hash string) (record *pb.Record, err error) {
	if len(hash) != hex.EncodedLen(sha1.Size) {
		return nil, nil
	}
	hash = strings.ToLower(hash)
	if record, err = c.getDoorRecord(c.ctx, node.Stale, scriptCollection, hash); record == nil {
		record, err = c.getDoorRecord(c.ctx, node.Linearizable, scriptCollection, hash)
	}
	return record, err
}

// storedScript returns the stored script with the given SHA-1, compiled, or nil if there is none.
func (c *connection) storedScript(hash string) (*script.Script, error) {
	record, err := c.findScript(hash)
	if record == nil {
		return nil, err
	}
	// Another door can store anything under this key, so check that the source has the right hash.
	compiled, _, err := c.compile(string(record.Body))
	if compiled == nil || err != nil || !strings.EqualFold(compiled.SHA1(), hash) {
		return nil, err
	}
	c.renewScript(record)
	return compiled, nil
}

// renewScript resets the TTL of a script that came with EVAL to evalTTL, once half of that time has passed.
func (c *connection) renewScript(record *pb.Record) {
	if ttl.Time(record.Deadline)-c.Node.Now() < ttl.Time(evalTTL.Milliseconds()/2) {
		// If this fails, a later use tries again.
		_ = c.writeDoorRecord(c.ctx, &pb.Operation{Collection: scriptCollection, Key: record.Key, Expiry: evalExpiry, Kind: &pb.Operation_Touch{Touch: &pb.Touch{ExtendOnly: true}}})
	}
}

// rememberEvaluated stores the script of an EVAL if it can. If that fails, a later EVALSHA gets NOSCRIPT, which clients
// expect.
func (c *connection) rememberEvaluated(hash, source string) {
	if record, err := c.getDoorRecord(c.ctx, node.Stale, scriptCollection, hash); record != nil && string(record.Body) == source {
		c.renewScript(record)
	} else if err == nil {
		_ = c.storeScript(hash, source, evalExpiry, maxEvaluated)
	}
}

// storeScript stores a script. It fails if the token may not write to the connection's database, or if the script is
// new and the number of stored scripts has reached maxStored. A script that is already stored without a
// deadline is not given one.
func (c *connection) storeScript(hash, source string, expiry *pb.Expiry, maxStored uint64) error {
	var stored *pb.Record
	_, err := c.Node.Read(c.ctx, node.Linearizable, access.Write(c.database.Collection()), func(r *query.Reader) (err error) {
		if stored, err = r.Get(scriptCollection, []byte(hash)); !errcode.Is(err, errcode.NotFound) {
			return err
		}
		count, err := r.Count(c.ctx, query.Selection{Collection: scriptCollection})
		if err == nil && count >= maxStored {
			err = errcode.New(errcode.Invalid, "the cluster has %d scripts, which is the limit; pass values as arguments, and run SCRIPT FLUSH", count)
		}
		return err
	})
	if err != nil || string(stored.GetBody()) == source && ttl.Time(stored.GetDeadline()) == ttl.Never {
		return err
	}
	put := putOf(scriptCollection, hash, source, expiry)
	if expiry != noDeadline {
		put.Condition = query.Assume(stored) // A SCRIPT LOAD may have stored the script since the read.
	}
	return c.writeDoorRecord(c.ctx, put)
}

func (c *connection) scriptCommand(args []string) resp.Value {
	return runSubcommand(args, map[string]subcommand{
		"load":   {3, func() resp.Value { return c.loadScript(args[2]) }},
		"exists": {-3, func() resp.Value { return c.scriptsExist(args[2:]) }},
		"flush":  {-2, func() resp.Value { return c.flush(args[2:], scriptCollection) }},
		// There is nothing to kill, because a script that runs too long is stopped automatically.
		"kill": {2, func() resp.Value { return resp.Errorf("NOTBUSY No scripts in execution right now.") }},
	})
}

func (c *connection) loadScript(source string) resp.Value {
	compiled, malformed, err := c.compile(source)
	if compiled != nil && err == nil {
		err = c.storeScript(compiled.SHA1(), source, noDeadline, maxScripts)
	}
	switch {
	case err != nil:
		return c.errorReply(err)
	case compiled == nil:
		return malformed
	}
	return resp.Bulk(compiled.SHA1())
}

func (c *connection) scriptsExist(hashes []string) resp.Value {
	found := resp.Array()
	for _, hash := range hashes {
		record, err := c.findScript(hash)
		if err != nil {
			return c.errorReply(err)
		}
		found.Items = append(found.Items, resp.Bool(record != nil))
	}
	return found
}
