package redis

import (
	"net"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/redis/resp"
)

const (
	// maxCommandBytes is the size of the largest command, and maxWithoutToken that of the largest which a secured member reads
	// before it has a token.
	maxCommandBytes, maxWithoutToken = limit.BatchBytes, 4 << 10
	// A request takes no further command once it has requestCommands, or requestBytes.
	requestCommands, requestBytes = 1000, 1 << 20
)

// requestReader reads the commands of one request, and reserves their memory.
type requestReader struct {
	*connection
	admitted *admission.Request
	// refusal is set once admission has refused the request. The command that is being read is then discarded.
	refusal error
	// beforeToken is set if the connection has yet to log in. The request then has one command, so that the limit on
	// size can rise for the next.
	beforeToken bool

	// commands have been read and not answered. size is their memory, and partial that of the command being read.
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

// admit is a resp.Admit.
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

// answerAll answers the commands that have been read. readErr is what has ended their reading.
func (r *requestReader) answerAll(readErr error) error {
	commands, size := r.commands, r.size
	r.commands, r.size, r.reserved = nil, 0, 0
	return r.runCommands(r.admitted, commands, size, readErr)
}

// answerWhileStalled answers the commands so far, because the rest of the next one is late. Its client may be waiting for them.
func (r *requestReader) answerWhileStalled() error {
	if err := r.answerAll(nil); err != nil {
		return err
	}
	if r.closing {
		return net.ErrClosed
	}
	r.transaction.idle(r.hangUp)
	// The replies have given back the memory of the next command too. A refusal is met at its next argument, or by readAll.
	_ = r.admit(r.partial)
	return nil
}
