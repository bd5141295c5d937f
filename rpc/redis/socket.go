package redis

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/lapse/lapse/node/admission"
)

const (
	// transferTime is how long a client may send nothing in the middle of a command.
	transferTime = 30 * time.Second
	// readAheadAfter is how long a write or a blocked command waits before the socket is read meanwhile.
	readAheadAfter = 20 * time.Millisecond
	// maxReadAhead bounds what a client may send while it reads no replies.
	maxReadAhead = 64 << 20
)

// socket is a client's connection, which can be read ahead while the door waits for something else. That is needed twice.
// Many clients send a whole pipeline before they read any reply, so if neither side read, both would wait for ever. And a
// client that goes while it is blocked must be noticed, or an element would be popped for nobody.
type socket struct {
	net.Conn
	admission *admission.Controller
	hangUp    func()

	// inCommand is set while a command is being read, and hasDeadline while the connection has a deadline for reads.
	inCommand, hasDeadline bool
	// onStall, if set, is called once if a read has waited for readAheadAfter. The read goes on unless it fails.
	onStall func() error
	// mayReadAhead is set while nothing else can read the socket.
	mayReadAhead bool
	// ahead has what has been read ahead, in order, and account counts it. aheadErr is the error that came after it.
	ahead    [][]byte
	account  *admission.Account
	aheadErr error
}

func (s *socket) Read(p []byte) (int, error) {
	switch {
	case len(s.ahead) > 0:
		n := copy(p, s.ahead[0])
		if s.ahead[0] = s.ahead[0][n:]; len(s.ahead[0]) == 0 {
			s.ahead[0], s.ahead = nil, s.ahead[1:]
		}
		s.account.TryTake(-n)
		return n, nil
	case s.aheadErr != nil:
		return 0, s.aheadErr
	case s.onStall != nil:
		return s.readOrStall(p)
	case s.inCommand:
		s.setReadDeadline(time.Now().Add(transferTime))
	case s.hasDeadline:
		s.setReadDeadline(time.Time{})
	}
	return s.Conn.Read(p)
}

func (s *socket) readOrStall(p []byte) (int, error) {
	s.setReadDeadline(time.Now().Add(readAheadAfter))
	n, err := s.Conn.Read(p)
	if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	stalled := s.onStall
	s.onStall = nil
	if err := stalled(); err != nil {
		return 0, err
	}
	return s.Read(p)
}

func (s *socket) setReadDeadline(at time.Time) {
	_ = s.SetReadDeadline(at) // It fails only on a closed connection, whose reads fail too.
	s.hasDeadline = !at.IsZero()
}

func (s *socket) Write(p []byte) (int, error) {
	if s.mayReadAhead {
		defer s.readAhead(func() {})()
	}
	return s.Conn.Write(p)
}

// readAhead reads the socket in the background, from readAheadAfter on and until stop is called. It calls ended if the
// client sends no more. It closes the connection if the client sends too much.
func (s *socket) readAhead(ended func()) (stop func()) {
	if s.hasDeadline {
		s.setReadDeadline(time.Time{})
	}
	finished := make(chan struct{})
	timer := time.AfterFunc(readAheadAfter, func() {
		defer close(finished)
		if s.fill() {
			ended()
		}
	})
	return func() {
		if !timer.Stop() {
			s.setReadDeadline(time.Now())
			<-finished
		}
	}
}

// fill reads into ahead until the deadline for reads passes, or the socket has ended, which it reports.
func (s *socket) fill() (ended bool) {
	if s.account == nil {
		s.account = s.admission.OpenAccount(context.Background())
	}
	// Most blocked clients send nothing, so the buffer is small until one does.
	for buffer := make([]byte, 256); s.aheadErr == nil; {
		n, err := s.Conn.Read(buffer)
		if n > 0 {
			if s.ahead, buffer = append(s.ahead, buffer[:n]), buffer[n:]; len(buffer) == 0 {
				buffer = make([]byte, bufferBytes)
			}
			if !s.account.TryTake(n) || s.account.Used() > maxReadAhead {
				s.hangUp()
				err = net.ErrClosed
			}
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
		s.aheadErr = err
	}
	return true
}

// dropReadAhead gives back the memory of what has been read ahead.
func (s *socket) dropReadAhead() {
	if s.ahead = nil; s.account != nil {
		s.account.Close()
	}
}
