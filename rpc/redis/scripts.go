package redis

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"sync"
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
	// maxScripts is how many scripts are stored.
	maxScripts = 10_000
	// evalTTL is how long a script that came with EVAL is stored after its last use, at most. A program that writes values into
	// its scripts would otherwise leave them for good. SCRIPT LOAD stores one without a deadline.
	evalTTL = 24 * time.Hour
	// cacheBytes bounds the compiled scripts that a member keeps.
	cacheBytes = 8 << 20
)

var (
	errNoScript = resp.Errorf("NOSCRIPT No matching script. Please use EVAL.")
	evalExpiry  = &pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: evalTTL.Milliseconds()}}
)

// scriptCache has compiled scripts by their sources.
type scriptCache struct {
	mu       sync.Mutex
	bySource map[string]*script.Script
	bytes    int
}

// compile returns a compiled script, or an error reply.
func (cache *scriptCache) compile(source string) (*script.Script, resp.Value) {
	cache.mu.Lock()
	compiled := cache.bySource[source]
	cache.mu.Unlock()
	if compiled != nil {
		return compiled, resp.OK
	}
	compiled, err := script.Compile(source)
	if err != nil {
		return nil, resp.Errorf("%v", err)
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	// A cache that is full is emptied. The scripts that are in use soon return.
	size := len(source) + compiled.Size()
	if cache.bytes += size; cache.bySource == nil || cache.bytes > cacheBytes {
		cache.bySource, cache.bytes = map[string]*script.Script{}, size
	}
	cache.bySource[source] = compiled
	return compiled, resp.OK
}

// withScript returns a call with its script, if it runs one.
func (c *connection) withScript(call command.Call) command.Call {
	switch {
	case call.Has(command.ByHash):
		call.Script, call.NoScript = c.storedScript(call.Args[1])
	case call.Has(command.RunsScript):
		if call.Script, call.NoScript = c.compile(call.Args[1]); call.Script != nil {
			c.rememberEvaluated(call.Script.SHA1(), call.Args[1])
		}
	}
	return call
}

// compile compiles a script in a turn of the request, since that may take a while.
func (c *connection) compile(source string) (*script.Script, resp.Value) {
	if len(source) > bufferBytes {
		if err := c.request.TakeTurn(c.ctx); err != nil {
			return nil, command.ErrorReply(err)
		}
		defer c.request.Yield()
	}
	return c.scripts.compile(source)
}

// findScript returns the record of a script, or nil. It asks the leader only if this member's own copy has none.
func (c *connection) findScript(hash string) (record *pb.Record, err error) {
	if len(hash) != hex.EncodedLen(sha1.Size) {
		return nil, nil
	}
	hash = strings.ToLower(hash)
	if record, err = c.getOwn(c.ctx, node.Stale, scriptCollection, hash); record == nil {
		record, err = c.getOwn(c.ctx, node.Linearizable, scriptCollection, hash)
	}
	return record, err
}

// storedScript returns the script with a SHA-1, or an error reply.
func (c *connection) storedScript(hash string) (*script.Script, resp.Value) {
	record, err := c.findScript(hash)
	if err != nil {
		return nil, command.ErrorReply(err)
	}
	if record == nil {
		return nil, errNoScript
	}
	// Another door can store anything under the hash, so that is checked.
	compiled, _ := c.compile(string(record.Body))
	if compiled == nil || !strings.EqualFold(compiled.SHA1(), hash) {
		return nil, errNoScript
	}
	c.renewScript(record)
	return compiled, resp.OK
}

// renewScript gives a script that came with EVAL its full TTL again, once half of that has passed.
func (c *connection) renewScript(record *pb.Record) {
	if ttl.Time(record.Deadline)-c.Node.Now() < ttl.Time(evalTTL.Milliseconds()/2) {
		// If this fails, a later use tries again.
		_ = c.writeOwn(c.ctx, &pb.Operation{Collection: scriptCollection, Key: record.Key, Expiry: evalExpiry, Kind: &pb.Operation_Touch{Touch: &pb.Touch{ExtendOnly: true}}})
	}
}

// rememberEvaluated stores the script of an EVAL if it can. Otherwise a later EVALSHA gets NOSCRIPT, which clients expect.
func (c *connection) rememberEvaluated(hash, source string) {
	if record, err := c.getOwn(c.ctx, node.Stale, scriptCollection, hash); record != nil && string(record.Body) == source {
		c.renewScript(record)
	} else if err == nil {
		_ = c.storeScript(hash, source, evalExpiry)
	}
}

// storeScript stores a script, if the token may write to the connection's database. The script keeps any later deadline that it has.
func (c *connection) storeScript(hash, source string, expiry *pb.Expiry) error {
	var stored *pb.Record
	_, err := c.Node.Read(c.ctx, node.Linearizable, access.Write(c.database.Collection()), func(r *query.Reader) (err error) {
		if stored, err = r.Get(scriptCollection, []byte(hash)); !errcode.Is(err, errcode.NotFound) {
			return err
		}
		count, err := r.Count(c.ctx, query.Selection{Collection: scriptCollection})
		if err == nil && count >= maxScripts {
			err = errcode.New(errcode.Invalid, "the cluster has %d scripts, which is the limit; pass values as arguments, and run SCRIPT FLUSH", count)
		}
		return err
	})
	if err != nil || string(stored.GetBody()) == source && ttl.Time(stored.GetDeadline()) == ttl.Never {
		return err
	}
	return c.putOwn(c.ctx, scriptCollection, hash, source, expiry)
}

func (c *connection) scriptCommand(args []string) resp.Value {
	return runSubcommand(args, map[string]subcommand{
		"load":   {3, func() resp.Value { return c.loadScript(args[2]) }},
		"exists": {-3, func() resp.Value { return c.scriptsExist(args[2:]) }},
		"flush":  {-2, func() resp.Value { return c.flush(args[2:], scriptCollection) }},
		// A script that runs long stops by itself.
		"kill": {2, func() resp.Value { return resp.Errorf("NOTBUSY No scripts in execution right now.") }},
	})
}

func (c *connection) loadScript(source string) resp.Value {
	compiled, refusal := c.compile(source)
	if compiled == nil {
		return refusal
	}
	if err := c.storeScript(compiled.SHA1(), source, noDeadline); err != nil {
		return c.failure(err)
	}
	return resp.Bulk(compiled.SHA1())
}

func (c *connection) scriptsExist(hashes []string) resp.Value {
	found := resp.Array()
	for _, hash := range hashes {
		record, err := c.findScript(hash)
		if err != nil {
			return c.failure(err)
		}
		found.Items = append(found.Items, resp.Bool(record != nil))
	}
	return found
}
