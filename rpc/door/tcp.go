package door

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
)

// acceptPause is the wait after a listener has failed to accept a connection.
const acceptPause = 100 * time.Millisecond

// TCPServer is the Server of a door that has a goroutine for each connection.
type TCPServer struct {
	// Accepting is a context that ends when the server begins to stop. Open ends when Close is called, or when the
	// context given to Shutdown ends.
	Accepting, Open     context.Context
	stopAccepting, stop context.CancelFunc

	log   *slog.Logger
	serve func(net.Conn)
	mu    sync.Mutex
	tasks sync.WaitGroup
}

// NewTCPServer returns a server that calls serve for each connection. serve must return soon after the context
// Accepting has ended, and at once after the context Open has ended.
func NewTCPServer(log *slog.Logger, serve func(net.Conn)) *TCPServer {
	s := &TCPServer{log: log, serve: serve}
	s.Open, s.stop = context.WithCancel(context.Background())
	s.Accepting, s.stopAccepting = context.WithCancel(s.Open)
	return s
}

// Go runs a task in a goroutine that Shutdown waits for. The task must return once Accepting has ended. Go reports
// false, and runs nothing, if the server has begun to stop.
func (s *TCPServer) Go(task func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Accepting.Err() != nil {
		return false
	}
	s.tasks.Go(task)
	return true
}

// Serve implements Server.
func (s *TCPServer) Serve(listener net.Listener) error {
	context.AfterFunc(s.Accepting, func() { _ = listener.Close() }) // The close serves only to interrupt Accept.
	for {
		switch socket, err := listener.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return err
		case err != nil:
			s.log.Warn("could not accept a connection", "address", listener.Addr(), "error", err)
			wait.For(s.Accepting, acceptPause)
		case !s.Go(func() { s.serve(socket) }):
			_ = socket.Close() // Nothing has been written to it, so the error does not matter.
		}
	}
}

// Shutdown implements Server.
func (s *TCPServer) Shutdown(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.stop)()
	// Go checks Accepting under the same lock, so no task can start once the wait below has begun.
	s.mu.Lock()
	s.stopAccepting()
	s.mu.Unlock()
	s.tasks.Wait()
	return ctx.Err()
}

// Close implements Server.
func (s *TCPServer) Close() error {
	s.stop()
	return s.Shutdown(context.Background())
}
