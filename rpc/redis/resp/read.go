package resp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	// ArgumentOverhead is about the memory that an argument takes beyond its bytes.
	ArgumentOverhead = 32
	// maxArguments and maxBulk are the largest length of an array and of a bulk string. A greater length is a
	// ProtocolError. A command within these limits that the caller's Admit refuses is still read to its end, so that
	// its client gets the error.
	maxArguments, maxBulk = 1 << 24, 512 << 20
	// maxInline is the length of the longest inline command.
	maxInline = 64 << 10
)

// ProtocolError means that a client has sent something that is not valid RESP. Nothing more can be read from its
// connection.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Command is a command as it was read.
type Command struct {
	// Args has the name of the command and its arguments. It is empty for a blank line, and if Refusal is set.
	Args []string
	// Refusal is the error of the Admit function. The command's bytes have been read and discarded.
	Refusal error
}

// Admit is called before each argument of a command is read into memory. It is given the memory that the command
// will then hold. If it returns an error, the command is discarded.
type Admit func(bytes int) error

// Read reads one command: an array of bulk strings, or an inline command. Its error is a ProtocolError, or comes from r.
func Read(r *bufio.Reader, admit Admit) (Command, error) {
	first, err := r.Peek(1)
	if err != nil {
		return Command{}, err
	}
	if first[0] != '*' {
		return readInline(r, admit)
	}
	count, err := readLength(r, '*')
	if err != nil {
		return Command{}, err
	}
	if count > maxArguments {
		return Command{}, ProtocolError("invalid multibulk length")
	}
	// The capacity is capped, so that a client cannot cause a large allocation just by declaring a large count.
	command, held := Command{Args: make([]string, 0, min(max(count, 0), 8))}, 0
	for range count {
		length, err := readLength(r, '$')
		if err != nil {
			return Command{}, err
		}
		if length < 0 || length > maxBulk {
			return Command{}, ProtocolError("invalid bulk length")
		}
		if held += length + ArgumentOverhead; command.Refusal == nil {
			command.Refusal = admit(held)
		}
		if command.Refusal == nil {
			var arg string
			arg, err = readString(r, length)
			command.Args = append(command.Args, arg)
		} else {
			command.Args = nil
			_, err = r.Discard(length)
		}
		if err == nil {
			err = readLineEnd(r)
		}
		if err != nil {
			return Command{}, err
		}
	}
	return command, nil
}

// readLength reads the line that begins an array or a bulk string.
func readLength(r *bufio.Reader, mark byte) (int, error) {
	invalid := ProtocolError("invalid bulk length")
	if mark == '*' {
		invalid = "invalid multibulk length"
	}
	line, err := r.ReadSlice('\n')
	switch {
	case len(line) > 0 && line[0] != mark:
		return 0, ProtocolError(fmt.Sprintf("expected %q, got %q", mark, line[0]))
	case errors.Is(err, bufio.ErrBufferFull):
		return 0, invalid
	case err != nil:
		return 0, err
	}
	digits, ended := bytes.CutSuffix(line[1:], []byte("\r\n"))
	length, err := strconv.Atoi(string(digits))
	if err != nil || !ended {
		return 0, invalid
	}
	return length, nil
}

func readString(r *bufio.Reader, length int) (string, error) {
	var text strings.Builder
	for text.Grow(length); text.Len() < length; {
		part, err := r.Peek(min(length-text.Len(), r.Size()))
		if err != nil {
			return "", err
		}
		text.Write(part)
		_, _ = r.Discard(len(part)) // This cannot fail, since the bytes are buffered.
	}
	return text.String(), nil
}

func readLineEnd(r *bufio.Reader) error {
	end, err := r.Peek(2)
	if err != nil {
		return err
	}
	if string(end) != "\r\n" {
		return ProtocolError("a bulk string is longer than its length")
	}
	_, err = r.Discard(len(end))
	return err
}

// readInline reads a command as it is typed into telnet.
//
// A web page can make a browser send HTTP, TLS or STUN to any port, and can choose some of the later lines, which
// might look like commands. Each of those protocols can be recognised by its first line, which is a ProtocolError
// here, so the later lines are never read.
func readInline(r *bufio.Reader, admit Admit) (Command, error) {
	var line []byte
	for ended := false; !ended; {
		if _, err := r.Peek(1); err != nil {
			return Command{}, err
		}
		buffered, _ := r.Peek(r.Buffered())
		part, _, found := bytes.Cut(buffered, []byte("\n"))
		if bytes.ContainsFunc(part, func(c rune) bool { return c < ' ' && c != '\t' && c != '\r' }) {
			return Command{}, ProtocolError("a control character in an inline command; is the client using TLS?")
		}
		if line, ended = append(line, part...), found; len(line) > maxInline {
			return Command{}, ProtocolError("too big inline request")
		}
		if _, err := io.CopyN(io.Discard, r, int64(min(len(part)+1, len(buffered)))); err != nil {
			return Command{}, err
		}
	}
	if isHTTP(string(line)) {
		return Command{}, ProtocolError("this port speaks the protocol of Redis, not HTTP")
	}
	args, err := splitWords(string(line))
	if err != nil {
		return Command{}, err
	}
	command := Command{Refusal: admit(len(line) + len(args)*ArgumentOverhead)}
	if command.Refusal == nil {
		command.Args = args
	}
	return command, nil
}

// isHTTP reports whether a line is the first of an HTTP request, such as "POST / HTTP/1.1", or its Host header.
func isHTTP(line string) bool {
	words := strings.Fields(line)
	return len(words) >= 3 && strings.HasPrefix(words[len(words)-1], "HTTP/") || len(words) > 0 && strings.EqualFold(words[0], "Host:")
}
