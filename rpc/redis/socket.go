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
	// transferTime is how long a client may pause in the middle of sending a command.
	transferTime = 30 * time.Second
	// readAheadAfter is how long a write to the socket, or a blocked command, waits before the door starts to read the
	// socket in the background.
	readAheadAfter = 20 * time.Millisecond
	// maxReadAhead bounds what a client may send while it reads no replies.
	maxReadAhead = 64 << 20
)

// socket is a client's connection, which can be read ahead while the door waits for something else. That is needed in
// two cases. First, many clients send a whole pipeline before they read any reply. If the door stopped reading while
// its write of the replies was blocked, both sides would wait for ever. Second, the door must notice a client that
// disconnects while it is blocked, or it would pop an element that nobody receives.
type socket struct {
	net.Conn
	admission *admission.Controller
	hangUp    func()

	// inCommand is set while a command is being read, and hasDeadline while the connection has a deadline for reads.
	inCommand, hasDeadline bool
	// onStall, if set, is called once if a read has waited for readAheadAfter. The read then continues, unless onStall
	// returns an error.
	onStall func() error
	// mayReadAhead is set while no other code reads the socket, so that Write may read ahead.
	mayReadAhead bool
	// ahead has the data that has been read ahead, in order, and account counts its memory. aheadErr is the read error
	// that came after that data.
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

// readAhead reads the socket in the background, starting after readAheadAfter, until stop is called. It calls ended if
// the connection ends or fails meanwhile. It closes the connection if the client sends too much.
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

// fill reads into s.ahead until the read deadline passes, or until the connection ends or fails. It reports true in the
// second case.
func (s *socket) fill() (ended bool) {
	if s.account == nil {
		s.account = s.admission.OpenAccount(context.Background())
	}
	// Most blocked clients send nothing, so the first buffer is small.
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
