package redis

import (
	"sync"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script"
)

// cacheBytes bounds the compiled scripts that a member keeps.
const cacheBytes = 8 << 20

// scriptCache has compiled scripts, keyed by their source text.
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
	if other := cache.bySource[source]; other != nil {
		return other, resp.OK // Another request has compiled it meanwhile, and has counted its size.
	}
	// A cache that is full is emptied. The scripts that are in use are soon compiled again.
	size := len(source) + compiled.Size()
	if cache.bytes += size; cache.bySource == nil || cache.bytes > cacheBytes {
		cache.bySource, cache.bytes = map[string]*script.Script{}, size
	}
	cache.bySource[source] = compiled
	return compiled, resp.OK
}

// requestScripts has the compiled scripts that a request's calls use. The cache may drop a script while the
// request runs, so the request keeps one reference to each, and counts their memory itself.
type requestScripts struct {
	bySource map[string]*script.Script
	bytes    int
	// account is nil while the scripts take no more than uncountedBytes.
	account *admission.Account
}

const (
	// uncountedBytes is how much memory a request's scripts may take before admission counts it. That is
	// enough for the scripts of a lock or a rate limiter, which are in the cache anyway.
	uncountedBytes = 64 << 10
	// maxRequestBytes bounds the memory of the distinct scripts in one request or one transaction.
	maxRequestBytes = 32 << 20
)

func (s *requestScripts) release() {
	if s.account != nil {
		s.account.Close()
	}
	*s = requestScripts{}
}

// compile returns the compiled script for a source, and records it in c.usedScripts. If the source has a
// syntax error, the script is nil, and malformed is the error reply.
func (c *connection) compile(source string) (_ *script.Script, malformed resp.Value, err error) {
	used := &c.usedScripts
	if compiled := used.bySource[source]; compiled != nil {
		return compiled, resp.OK, nil
	}
	if used.bytes > maxRequestBytes {
		return nil, resp.Null, errcode.New(errcode.Invalid, "the scripts of these commands take more than %d MiB when compiled; send fewer together", maxRequestBytes>>20)
	}
	// Compiling a long script, or many scripts, may take a while, so wait for a time slice from admission.
	if len(source) > bufferBytes || used.account != nil {
		if err := c.request.TakeTurn(c.ctx); err != nil {
			return nil, resp.Null, err
		}
		defer c.request.Yield()
	}
	compiled, malformed := c.scripts.compile(source)
	if compiled == nil {
		return nil, malformed, nil
	}
	if used.bySource == nil {
		used.bySource = map[string]*script.Script{}
	}
	if used.bySource[source], used.bytes = compiled, used.bytes+len(source)+compiled.Size(); used.bytes > uncountedBytes {
		if used.account == nil {
			used.account = c.Node.Admission().OpenAccount(c.ctx)
		}
		err = used.account.Take(used.bytes - used.account.Used())
	}
	return compiled, resp.OK, err
}
