package wire

import (
	"bytes"
	"hash/crc32"
	"slices"
	"testing"
)

var empty = []byte{5, 0, 0, 0, 0}

func frame(op, flags uint32, parts ...[]byte) []byte {
	rest, message := slices.Concat(parts...), []byte{}
	length := HeaderSize + 4 + len(rest)
	if flags&checksumPresent != 0 {
		length += crc32.Size
	}
	for _, field := range []uint32{uint32(length), 7, 0, op, flags} {
		message = order.AppendUint32(message, field)
	}
	if message = append(message, rest...); flags&checksumPresent != 0 {
		message = order.AppendUint32(message, crc32.Checksum(message, castagnoli))
	}
	return message
}

var (
	body     = append([]byte{0}, empty...)
	sequence = slices.Concat([]byte{1, 16, 0, 0, 0, 'd', 0}, empty, empty)
	whole    = frame(opMsg, checksumPresent|moreToCome, sequence, body)
	legacy   = frame(opQuery, 0, []byte("admin.$cmd\x00"), make([]byte, 8), empty)
)

func TestParse(t *testing.T) {
	if r, err := Parse(whole); err != nil || !r.Silent || !bytes.Equal(r.Body, empty) || len(r.Sequences["d"]) != 2 {
		t.Errorf("got %+v, %v", r, err)
	}
	if r, err := Parse(legacy); err != nil || r.Database != "admin" || order.Uint32(replyTo(r, empty)[12:]) != opReply {
		t.Errorf("got %+v, %v", r, err)
	}
	flipped := slices.Clone(whole)
	flipped[26]++
	for name, message := range map[string][]byte{
		"a wrong checksum": flipped, "no body": frame(opMsg, 0, sequence), "two bodies": frame(opMsg, 0, body, body),
		"a sequence twice": frame(opMsg, 0, body, sequence, sequence), "a body that is cut": frame(opMsg, 0, body[:5]),
		"a negative length": frame(opMsg, 0, []byte{0, 0xff, 0xff, 0xff, 0xff, 0}), "compression": frame(2012, 0, body),
		"a query of a collection": frame(opQuery, 0, []byte("app.c\x00"), make([]byte, 8), empty),
	} {
		if r, err := Parse(message); err == nil {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}

func replyTo(r Request, doc []byte) []byte {
	pieces, _ := r.Reply(doc[4 : len(doc)-1])
	return bytes.Join(pieces, nil)
}

func FuzzParse(f *testing.F) {
	for _, seed := range [][]byte{whole, legacy, frame(opMsg, 0, body, sequence)} {
		f.Add(seed[4:])
	}
	f.Fuzz(func(t *testing.T, rest []byte) {
		message := append(order.AppendUint32(nil, uint32(len(rest)+4)), rest...)
		r, err := Parse(message)
		if err != nil {
			return
		}
		size := HeaderSize + len(r.Body)
		for _, docs := range r.Sequences {
			for _, doc := range docs {
				if size += len(doc); int(order.Uint32(doc)) != len(doc) {
					t.Fatalf("a document is %x", doc)
				}
			}
		}
		reply := replyTo(r, r.Body)
		if n, err := Length(reply); size > len(message) || err != nil || n != len(reply) || !bytes.Equal(reply[8:12], message[4:8]) {
			t.Fatalf("%x has %d bytes of documents, and the reply %x", message, size, reply)
		}
	})
}
