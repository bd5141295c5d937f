package redis

import (
	"strings"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/pubsub"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// sessionCommand is a command about the connection or the server. Unlike a command on keys, it is never part of a unit.
type sessionCommand struct {
	// arity is as in command.Spec.
	arity int
	flags sessionFlags
	run   func(c *connection, args []string) resp.Value
}

type sessionFlags uint8

const (
	// withoutToken allows a command before the connection has logged in, and whileSubscribed while it is subscribed in RESP2.
	withoutToken sessionFlags = 1 << iota
	whileSubscribed
	// notQueued marks a command that runs at once inside a transaction.
	notQueued
	// afterExec marks a command that may be queued in a transaction. It runs after the transaction's commands on keys
	// have applied.
	afterExec
	// onlyTransactionState marks a command that changes nothing but the connection's transaction state, and so need not
	// wait for earlier units.
	onlyTransactionState
)

func (s *sessionCommand) has(flags sessionFlags) bool { return s.flags&flags != 0 }

// sessionCommands is filled by init, because COMMAND refers to this map, which would be an initialization cycle.
var sessionCommands map[string]*sessionCommand

func init() {
	sessionCommands = map[string]*sessionCommand{
		"hello":  {-1, withoutToken, (*connection).hello},
		"auth":   {-2, withoutToken, (*connection).auth},
		"quit":   {-1, withoutToken | whileSubscribed | notQueued, (*connection).quit},
		"reset":  {1, withoutToken | whileSubscribed | notQueued, (*connection).reset},
		"select": {2, afterExec, (*connection).selectDatabase},
		"client": {-2, afterExec, (*connection).clientCommand},
		"ping":   {-1, whileSubscribed, (*connection).ping},
		"echo":   {2, 0, func(_ *connection, args []string) resp.Value { return resp.Bulk(args[1]) }},

		"multi":   {1, notQueued | onlyTransactionState, (*connection).multi},
		"exec":    {1, notQueued | onlyTransactionState, (*connection).execWithoutMulti},
		"discard": {1, notQueued | onlyTransactionState, (*connection).discard},
		"watch":   {-2, notQueued, (*connection).watch},
		"unwatch": {1, afterExec | onlyTransactionState, (*connection).unwatch},
		"script":  {-2, afterExec, (*connection).scriptCommand},

		"subscribe":    {-2, whileSubscribed, subscribe(pubsub.Channel)},
		"psubscribe":   {-2, whileSubscribed, subscribe(pubsub.Pattern)},
		"unsubscribe":  {-1, whileSubscribed, unsubscribe(pubsub.Channel)},
		"punsubscribe": {-1, whileSubscribed, unsubscribe(pubsub.Pattern)},
		"publish":      {3, 0, (*connection).publish},
		"pubsub":       {-2, afterExec, (*connection).pubsubCommand},

		"info":     {-1, afterExec, (*connection).info},
		"command":  {-1, afterExec, (*connection).commandCommand},
		"config":   {-2, afterExec, (*connection).config},
		"flushdb":  {-1, 0, (*connection).flushDatabase},
		"flushall": {-1, 0, (*connection).flushAll},
		"role":     {1, afterExec, (*connection).role},
		"wait":     {3, afterExec, (*connection).wait},
		"waitaof":  {4, afterExec, (*connection).wait},
		"sentinel": {-2, 0, (*connection).sentinel},
	}
}

// subcommand is one form of a command such as CLIENT. Its arity counts the command's name and its own.
type subcommand struct {
	arity int
	run   func() resp.Value
}

// runSubcommand runs the subcommand that a command's first argument names.
func runSubcommand(args []string, subcommands map[string]subcommand) resp.Value {
	parent, name := strings.ToLower(args[0]), strings.ToLower(args[1])
	switch sub, known := subcommands[name]; {
	case !known:
		return resp.Errorf("ERR unknown subcommand '%.128s'. Lapse does not support it in %s", args[1], strings.ToUpper(parent))
	case !command.FitsArity(sub.arity, len(args)):
		return command.ErrArity(parent + "|" + name)
	default:
		return sub.run()
	}
}

var errNoToken = errcode.New(errcode.Unauthenticated, "Authentication required.")

// needsToken reports whether the member is secured, and the connection has not logged in.
func (c *connection) needsToken() bool { return c.Key != nil && c.token == "" }

// defaultUser is the user name that a client sends if it has been given only a password.
const defaultUser = "default"

func (c *connection) auth(args []string) resp.Value {
	switch {
	case len(args) > 3:
		return command.ErrSyntax
	case len(args) == 3:
		return c.logIn(args[1], args[2])
	case c.Key == nil:
		return resp.Errorf("ERR AUTH <password> called without any password configured for the default user. " +
			"This cluster has no security, and so no tokens; leave the password out")
	}
	return c.logIn(defaultUser, args[1])
}

// logIn takes a token's id and secret as a user name and a password, or the whole token, ID:SECRET, as the password.
func (c *connection) logIn(user, password string) resp.Value {
	// The error does not say what was wrong, so that it tells nobody which tokens exist.
	wrong := resp.Errorf("WRONGPASS invalid username-password pair or user is disabled.")
	if c.Key == nil {
		if user != defaultUser {
			return wrong
		}
		return resp.OK
	}
	if user != defaultUser {
		password = user + ":" + password
	}
	credential := access.Bearer("Bearer " + password)
	caller, err := c.Node.Authenticate(c.request.Context(c.Open), credential)
	switch {
	case errcode.Is(err, errcode.Unauthenticated):
		return wrong
	case err != nil:
		return c.errorReply(err)
	}
	c.caller, c.ctx, c.token = caller, caller, credential.ID
	return resp.OK
}

func (c *connection) hello(args []string) resp.Value {
	version := c.version
	if len(args) > 1 {
		switch n, ok := command.ParseInteger(args[1]); {
		case !ok:
			return resp.Errorf("ERR Protocol version is not an integer or out of range")
		case n != 2 && n != 3:
			return resp.Errorf("NOPROTO unsupported protocol version")
		default:
			version = resp.Version(n)
		}
	}
	if reply := c.helloOptions(args[min(2, len(args)):]); reply.IsError() {
		return reply
	}
	if c.needsToken() {
		c.request.Authenticated(false)
		return resp.Errorf("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> " +
			"option can be used to authenticate the client and select the RESP protocol version at the same time")
	}
	c.version = version
	return resp.Map(
		resp.Bulk("server"), resp.Bulk("redis"), resp.Bulk("version"), resp.Bulk(redisVersion), resp.Bulk("proto"), resp.Int(int(version)),
		resp.Bulk("id"), resp.Int(c.id), resp.Bulk("mode"), resp.Bulk("standalone"), resp.Bulk("role"), resp.Bulk("master"),
		resp.Bulk("modules"), resp.Array(),
	)
}

func (c *connection) helloOptions(options []string) resp.Value {
	reply := resp.OK
	for len(options) > 0 && !reply.IsError() {
		switch option := strings.ToLower(options[0]); {
		case option == "auth" && len(options) >= 3:
			reply, options = c.logIn(options[1], options[2]), options[3:]
		case option == "setname" && len(options) >= 2:
			reply, options = c.setLabel("name", options[1]), options[2:]
		default:
			reply = resp.Errorf("ERR Syntax error in HELLO option '%.128s'", options[0])
		}
	}
	return reply
}

func (c *connection) quit([]string) resp.Value {
	c.closing = true
	return resp.OK
}

func (c *connection) reset([]string) resp.Value {
	c.endTransaction()
	c.endSubscription()
	c.caller, c.ctx, c.token = c.Open, c.request.Context(c.Open), ""
	c.version, c.database, c.labels = 2, 0, nil
	return resp.Status("RESET")
}

func (c *connection) selectDatabase(args []string) resp.Value {
	db, reply := command.ParseDatabase(args[1])
	if !reply.IsError() {
		c.database = db
	}
	return reply
}

func (c *connection) ping(args []string) resp.Value {
	if !c.onlySubscribes() || len(args) > 2 {
		return command.Ping(args)
	}
	return resp.Array(resp.Bulk("pong"), resp.Bulk(strings.Join(args[1:], "")))
}
