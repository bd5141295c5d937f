package consensus

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// raftLogger sends all of Raft's messages to the debug level, because Raft logs an error for every lost heartbeat.
// What an operator needs to know is logged separately.
func raftLogger(log *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard})
	if log.Enabled(context.Background(), slog.LevelDebug) {
		logger.RegisterSink(raftSink{log.With("from", "raft")})
	}
	return logger
}

type raftSink struct{ log *slog.Logger }

func (s raftSink) Accept(_ string, _ hclog.Level, message string, args ...any) {
	texts := make([]any, len(args))
	for i, arg := range args {
		texts[i] = fmt.Sprint(arg)
	}
	s.log.Debug(message, texts...)
}
