// Package wire frames MongoDB's messages: OP_MSG, and the OP_QUERY of a driver's first handshake. It finds where
// each document begins and ends, and leaves their contents to the caller. Batch builds the documents of a cursor's reply.
//
// It is internal to the server and not for import: it may change in any release.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	// HeaderSize is the size of a message's header, which gives its length.
	HeaderSize = 16
	// StartSize is the size of the header and the flags.
	StartSize = HeaderSize + 4
	// LargestMessage bounds a message, in bytes.
	LargestMessage = 48_000_000
	// MaxDocuments is the most documents in one message.
	MaxDocuments = 100_000

	opReply, opQuery, opMsg = 1, 2004, 2013

	checksumPresent, moreToCome = 1, 2
	// requiredFlags is the mask of the flag bits that a receiver must understand. An unknown bit among them is an
	// error.
	requiredFlags = 0xffff
	maxSequences  = 8
)

var (
	errTruncated = errors.New("a part of the message runs past its end")
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	order        = binary.LittleEndian
)

// Request is one command. It refers to the bytes that it was parsed from.
type Request struct {
	Body bson.Raw
	// Sequences are the command's array fields that came in sections of their own, by name.
	Sequences map[string][]bson.Raw
	// Database is set by an OP_QUERY; an OP_MSG has it in its body.
	Database string
	// Silent is set if the client expects no reply (the flag moreToCome).
	Silent bool

	id     uint32
	legacy bool
}

// Length returns the length of a whole message, given its header.
func Length(header []byte) (int, error) {
	if len(header) < HeaderSize {
		return 0, errTruncated
	}
	n := order.Uint32(header)
	if n < HeaderSize || n > LargestMessage {
		return 0, fmt.Errorf("a message has %d to %d bytes, not %d", HeaderSize, LargestMessage, n)
	}
	return int(n), nil
}

// ParseStart reads the first StartSize bytes of a message. The Request has no body, but is enough to reply to the
// message.
func ParseStart(start []byte) Request {
	if len(start) < StartSize {
		return Request{}
	}
	legacy := order.Uint32(start[12:]) == opQuery
	return Request{id: order.Uint32(start[4:]), legacy: legacy, Silent: !legacy && order.Uint32(start[HeaderSize:])&moreToCome != 0}
}

// Parse reads a whole message. After an error the connection must be closed, since the start of the next message
// is not known.
func Parse(message []byte) (Request, error) {
	if n, err := Length(message); err != nil {
		return Request{}, err
	} else if n != len(message) || n < StartSize {
		return Request{}, errTruncated
	}
	r := Request{id: order.Uint32(message[4:])}
	var err error
	switch op := order.Uint32(message[12:]); op {
	case opMsg:
		err = r.parseMessage(message)
	case opQuery:
		err = r.parseQuery(message[StartSize:])
	default:
		err = fmt.Errorf("the operation %d is not supported; there are OP_MSG and OP_QUERY, without compression", op)
	}
	return r, err
}

func (r *Request) parseMessage(message []byte) (err error) {
	flags, rest := order.Uint32(message[HeaderSize:]), message[StartSize:]
	if unknown := flags & requiredFlags &^ (checksumPresent | moreToCome); unknown != 0 {
		return fmt.Errorf("the flags %#x are unknown", unknown)
	}
	if r.Silent = flags&moreToCome != 0; flags&checksumPresent != 0 {
		end := len(message) - crc32.Size
		if len(rest) < crc32.Size || crc32.Checksum(message[:end], castagnoli) != order.Uint32(message[end:]) {
			return errors.New("the message does not match its checksum")
		}
		rest = rest[:len(rest)-crc32.Size]
	}
	for len(rest) > 0 && err == nil {
		var section []byte
		kind := rest[0]
		switch section, rest, err = cut(rest[1:]); {
		case err != nil:
		case kind == 0 && r.Body == nil:
			r.Body = section
		case kind == 1:
			err = r.parseSequence(section[4:])
		default:
			err = fmt.Errorf("a section of kind %d is out of place", kind)
		}
	}
	if err == nil && r.Body == nil {
		err = errors.New("the message has no body")
	}
	return err
}

func (r *Request) parseSequence(section []byte) (err error) {
	name, rest, ok := bytes.Cut(section, []byte{0})
	if _, twice := r.Sequences[string(name)]; !ok || twice || len(r.Sequences) == maxSequences {
		return errors.New("a sequence has no name of its own, or there are too many")
	}
	docs := []bson.Raw{}
	for len(rest) > 0 {
		var doc []byte
		if doc, rest, err = cut(rest); err != nil {
			return err
		}
		if docs = append(docs, doc); len(docs) > MaxDocuments {
			return fmt.Errorf("a sequence has more than %d documents", MaxDocuments)
		}
	}
	if r.Sequences == nil {
		r.Sequences = map[string][]bson.Raw{}
	}
	r.Sequences[string(name)] = docs
	return nil
}

func (r *Request) parseQuery(rest []byte) (err error) {
	const skipAndLimit = 8
	namespace, rest, ok := bytes.Cut(rest, []byte{0})
	if !ok || len(rest) < skipAndLimit {
		return errTruncated
	}
	if r.Database, r.legacy = strings.CutSuffix(string(namespace), ".$cmd"); !r.legacy || r.Database == "" {
		return errors.New("an OP_QUERY is supported only for a command; use a newer driver")
	}
	r.Body, _, err = cut(rest[skipAndLimit:])
	return err
}

// cut splits off the first part of data. That part must begin with its own length, as a document and a sequence
// of documents do.
func cut(data []byte) (part, rest []byte, _ error) {
	const shortest = 5
	if len(data) < shortest {
		return nil, nil, errTruncated
	}
	n := order.Uint32(data)
	if n < shortest || uint64(n) > uint64(len(data)) {
		return nil, nil, errTruncated
	}
	return data[:n:n], data[n:], nil
}

// Reply returns the message that answers a request, and its size. It is given the
// encoded fields of the reply's document, in pieces, and does not copy them.
func (r *Request) Reply(fields ...[]byte) (message net.Buffers, size int) {
	// The preamble of an OP_MSG is its flags and the kind of its one section, all zero.
	op, preamble := uint32(opMsg), []byte{4: 0}
	if r.legacy {
		// The preamble of an OP_REPLY is its flags, a cursor id and a starting position, all zero, and the number
		// of documents, which is 1.
		op, preamble = opReply, []byte{16: 1, 19: 0}
	}
	// A document is its length, its fields and a zero byte.
	document := 4 + 1
	for _, piece := range fields {
		document += len(piece)
	}
	size = HeaderSize + len(preamble) + document
	head := make([]byte, 0, 3*HeaderSize)
	// The header is the length, the reply's own id, the id that it answers, and the operation. The request's id serves
	// as both ids.
	for _, field := range []uint32{uint32(size), r.id, r.id, op} {
		head = order.AppendUint32(head, field)
	}
	head = order.AppendUint32(append(head, preamble...), uint32(document))
	return slices.Concat([][]byte{head}, fields, [][]byte{{0}}), size
}
