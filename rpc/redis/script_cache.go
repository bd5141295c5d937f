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

// requestScripts has the compiled scripts that a request's calls use. The cache may drop them meanwhile, so the request has one
// copy of each, and its memory is counted.
type requestScripts struct {
	bySource map[string]*script.Script
	bytes    int
	// account is nil while the scripts take no more than uncountedBytes.
	account *admission.Account
}

const (
	// uncountedBytes is enough for the scripts of a lock or a limiter, which the cache has in any case.
	uncountedBytes = 64 << 10
	// maxRequestBytes bounds the different scripts of the commands that arrive together, or of a transaction.
	maxRequestBytes = 32 << 20
)

func (s *requestScripts) release() {
	if s.account != nil {
		s.account.Close()
	}
	*s = requestScripts{}
}

// compile returns a script for the current request, or nil and the reply to its syntax error.
func (c *connection) compile(source string) (_ *script.Script, malformed resp.Value, err error) {
	used := &c.usedScripts
	if compiled := used.bySource[source]; compiled != nil {
		return compiled, resp.OK, nil
	}
	if used.bytes > maxRequestBytes {
		return nil, resp.Null, errcode.New(errcode.Invalid, "the scripts of these commands take more than %d MiB when compiled; send fewer together", maxRequestBytes>>20)
	}
	// Compiling a long script, or many, may take a while.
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
