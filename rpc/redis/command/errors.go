package command

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script"
)

// These errors have Redis's exact texts, because clients compare them.
var (
	ErrSyntax     = resp.Errorf("ERR syntax error")
	ErrNotInteger = resp.Errorf("ERR value is not an integer or out of range")
	errWrongType  = resp.Errorf("WRONGTYPE Operation against a key holding the wrong kind of value")
	errNegative   = resp.Errorf("ERR value is out of range, must be positive")
	errNotFloat   = resp.Errorf("ERR value is not a valid float")
	errOverflow   = resp.Errorf("ERR increment or decrement would overflow")
	errNoSuchKey  = resp.Errorf("ERR no such key")
	errSameKey    = resp.Errorf("ERR source and destination objects are the same")
)

// ErrArity returns the reply to a command with too few or too many arguments.
func ErrArity(name string) resp.Value {
	return resp.Errorf("ERR wrong number of arguments for '%s' command", name)
}

// prefixes has Redis's prefix for each of Lapse's error codes that is not plain ERR.
var prefixes = map[errcode.Code]string{
	errcode.Unavailable: "MASTERDOWN", errcode.Unauthenticated: "NOAUTH", errcode.Forbidden: "NOPERM",
	errcode.NoSpace: "OOM", errcode.CollectionFull: "OOM",
	// The prefix is not TRYAGAIN, after which a client may resend a whole pipeline, including the commands that have
	// already applied.
	errcode.Overloaded: "BUSY", errcode.Conflict: "BUSY",
}

// ErrorReply returns the reply for an error that has left the state unchanged.
func ErrorReply(err error) resp.Value {
	if stopped, ok := errors.AsType[script.LimitError](err); ok {
		return resp.Errorf("%s", string(stopped))
	}
	if errors.Is(err, context.Canceled) {
		return resp.Errorf("MASTERDOWN this member is stopping; try another")
	}
	if prefix, ok := prefixes[errcode.As(err).Code]; ok {
		return resp.Errorf("%s %v", prefix, err)
	}
	return resp.Errorf("ERR %v", err)
}

// CodeOf returns the error code that best describes an error reply.
func CodeOf(reply resp.Value) errcode.Code {
	switch prefix, _, _ := strings.Cut(reply.Text, " "); prefix {
	case "NOAUTH", "WRONGPASS":
		return errcode.Unauthenticated
	case "NOPERM":
		return errcode.Forbidden
	case "NOSCRIPT":
		return errcode.NotFound
	case "MASTERDOWN":
		return errcode.Unavailable
	case "BUSY":
		return errcode.Overloaded
	}
	return errcode.Invalid
}

// leftOut has the commands of Redis that the door does not have, by the feature that they belong to.
var leftOut = map[string]string{
	"streams":             "xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup xrevrange xsetid xtrim",
	"bitmaps":             "bitcount bitfield bitfield_ro bitop bitpos getbit setbit",
	"HyperLogLogs":        "pfadd pfcount pfdebug pfmerge pfselftest",
	"geospatial indexes":  "geoadd geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch geosearchstore",
	"functions; use EVAL": "fcall fcall_ro function",
	"modules":             "module",
	"Redis Cluster; connect as to one server, or through Sentinel": "asking cluster readonly readwrite spublish ssubscribe sunsubscribe",
	"Redis's replication; see lapse member":                        "failover psync replconf replicaof slaveof sync",
	"Redis's files; see lapse backup and lapse migrate":            "bgrewriteaof bgsave dump lastsave migrate restore save",
	"Redis's users; see lapse token":                               "acl",
	"Redis's diagnostics; see lapse status and lapse watch":        "debug latency lolwut memory monitor object slowlog",
	"this command": "blmpop bzmpop hrandfield lcs lmpop randomkey shutdown sintercard sort sort_ro swapdb " +
		"zdiff zdiffstore zinter zintercard zinterstore zmpop zrandmember zrangestore zunion zunionstore",
}

// ErrUnknown returns the reply to a command that the door does not have. The reply begins with the same words as
// Redis's, since clients look for those words to fall back on another command.
func ErrUnknown(args []string) resp.Value {
	unknown, name := fmt.Sprintf("ERR unknown command '%.128s'", args[0]), " "+strings.ToLower(args[0])+" "
	for feature, names := range leftOut {
		if strings.Contains(" "+names+" ", name) {
			return resp.Errorf("%s: Lapse does not support %s", unknown, feature)
		}
	}
	return resp.Errorf("%s", unknown)
}
