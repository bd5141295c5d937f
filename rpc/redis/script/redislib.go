package script

import (
	"strings"

	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script/lua"
)

func redisLibrary() map[string]any {
	return map[string]any{
		"call":         redisCall,
		"pcall":        func(s *lua.State, args lua.Args) { s.Push(fromReply(s, runCommand(s, args))) },
		"error_reply":  redisErrorReply,
		"status_reply": redisStatusReply,
		"sha1hex":      redisSHA1Hex,
		"setresp":      redisSetResp,
		// redis.log does nothing, since a script cannot write to the member's log output. The functions
		// for replication do nothing, since a script's writes are always replicated.
		"log":                func(*lua.State, lua.Args) {},
		"set_repl":           func(*lua.State, lua.Args) {},
		"replicate_commands": func(s *lua.State, _ lua.Args) { s.Push(true) },

		"LOG_DEBUG": 0.0, "LOG_VERBOSE": 1.0, "LOG_NOTICE": 2.0, "LOG_WARNING": 3.0,
		"REPL_NONE": 0.0, "REPL_AOF": 1.0, "REPL_SLAVE": 2.0, "REPL_REPLICA": 2.0, "REPL_ALL": 3.0,
		"REDIS_VERSION": "7.4.0", "REDIS_VERSION_NUM": float64(0x07_04_00),
	}
}

func redisCall(s *lua.State, args lua.Args) {
	reply := runCommand(s, args)
	if reply.IsError() {
		s.Raise(fromReply(s, reply))
	}
	s.Push(fromReply(s, reply))
}

func runCommand(s *lua.State, args lua.Args) resp.Value {
	if len(args.Values) == 0 {
		return resp.Errorf("ERR Please specify at least one argument for this redis lib call")
	}
	s.Charge(MaxSteps / MaxCalls)
	command := make([]string, len(args.Values))
	for i, arg := range args.Values {
		switch arg := arg.(type) {
		case string:
			command[i] = arg
		case float64:
			command[i] = s.FormatNumber(arg, 17)
		default:
			return resp.Errorf("ERR Lua redis lib command arguments must be strings or integers")
		}
		// Each argument is counted as new memory, because the Host is likely to copy it, even if the
		// script passes the same string many times.
		s.AllocateString(len(command[i]))
	}
	reply, err := s.Meter().(Host).Call(command)
	if err != nil {
		s.Stop(err)
	}
	return reply
}

const wrongArguments = "ERR wrong number or type of arguments"

// redisErrorReply implements redis.error_reply. A message of one word gets the prefix ERR. In a longer
// message, the first word serves as the prefix.
func redisErrorReply(s *lua.State, args lua.Args) {
	text, ok := args.Get(1).(string)
	if !ok || len(args.Values) != 1 {
		text = wrongArguments
	}
	s.AllocateString(len(text))
	if text = strings.TrimPrefix(text, "-"); !strings.Contains(text, " ") {
		text = "ERR " + text
	}
	s.Push(singleField(s, "err", strings.TrimRight(text, "\r\n")))
}

func redisStatusReply(s *lua.State, args lua.Args) {
	if text, ok := args.Get(1).(string); ok && len(args.Values) == 1 {
		s.Push(singleField(s, "ok", text))
	} else {
		s.Push(singleField(s, "err", wrongArguments))
	}
}

func redisSHA1Hex(s *lua.State, args lua.Args) {
	if len(args.Values) != 1 {
		s.Raise(singleField(s, "err", "ERR wrong number of arguments"))
	}
	text, _ := s.ToString(args.Get(1))
	s.AllocateString(40 + len(text))
	s.Charge(30 + len(text)/8)
	s.Push(sha1Hex(text))
}

func redisSetResp(s *lua.State, args lua.Args) {
	switch version, _ := s.ToNumber(args.Get(1)); version {
	case 2:
	case 3:
		s.Raise(singleField(s, "err", "ERR redis.setresp(3) is not supported; a script receives RESP2 replies"))
	default:
		s.Raise(singleField(s, "err", "ERR RESP version must be 2 or 3."))
	}
}
