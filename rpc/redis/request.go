package redis

import (
	"net"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/redis/resp"
)

const (
	// maxCommandBytes is the size of the largest command. maxWithoutToken is the size of the largest command that a
	// member with security reads before the connection has logged in.
	maxCommandBytes, maxWithoutToken = limit.BatchBytes, 4 << 10
	// A request takes no further command once it has requestCommands commands, or requestBytes bytes.
	requestCommands, requestBytes = 1000, 1 << 20
)

// requestReader reads the commands of one request, and reserves their memory.
type requestReader struct {
	*connection
	admitted *admission.Request
	// refusal is set once admission has refused the request. The command that is being read is then discarded.
	refusal error
	// beforeToken is set if the connection has yet to log in. The request then ends after one command, so that the
	// command after a login is read under the higher limit on size.
	beforeToken bool

	// commands has the commands that have been read and not yet answered, and size is their memory. partial is the
	// memory of the command being read. reserved is the size that admission has last been asked for.
	commands                []resp.Command
	size, partial, reserved int
}

// readAll reads one command, and then any that have begun to arrive.
func (r *requestReader) readAll() error {
	r.socket.inCommand = true
	defer func() { r.socket.inCommand, r.socket.onStall = false, nil }()
	for {
		r.partial = 0
		next, err := resp.Read(r.in, r.admit)
		if err != nil {
			return err
		}
		if r.refusal != nil {
			next = resp.Command{Refusal: r.refusal}
		}
		if r.commands = append(r.commands, next); next.Refusal != nil {
			return nil
		}
		if r.size += r.partial; r.beforeToken || r.in.Buffered() == 0 || len(r.commands) == requestCommands || r.size >= requestBytes {
			return nil
		}
		r.socket.onStall = r.answerWhileStalled
	}
}

// admit is the resp.Admit that resp.Read calls with the size of the command so far. It checks the limits on size, and
// reserves memory.
func (r *requestReader) admit(bytes int) error {
	switch r.partial = bytes; {
	case r.refusal != nil:
	case r.beforeToken && bytes > maxWithoutToken:
		return errNoToken
	case bytes > maxCommandBytes:
		return errcode.New(errcode.Invalid, "the command comes to more than %d MiB; split it", maxCommandBytes>>20)
	case r.size+bytes > r.reserved:
		// The margin saves asking again for each argument.
		r.reserved = max((r.size+bytes)*5/4, 512)
		r.refusal = r.admitted.Receive(r.connected, r.reserved, admission.Copies*r.reserved)
	}
	return r.refusal
}

// answerAll answers the commands that have been read. readErr is the error, if any, that ended their reading.
func (r *requestReader) answerAll(readErr error) error {
	commands, size := r.commands, r.size
	r.commands, r.size, r.reserved = nil, 0, 0
	return r.runCommands(r.admitted, commands, size, readErr)
}

// answerWhileStalled answers the commands that have been read, when the rest of the next command is slow to arrive. The
// client may be waiting for those replies before it sends more.
func (r *requestReader) answerWhileStalled() error {
	if err := r.answerAll(nil); err != nil {
		return err
	}
	if r.closing {
		return net.ErrClosed
	}
	r.transaction.idle(r.hangUp)
	// Sending the replies has also released the memory of the partly read command, so reserve it again. A refusal is
	// kept in r.refusal, and takes effect at the command's next argument, or in readAll.
	_ = r.admit(r.partial)
	return nil
}
