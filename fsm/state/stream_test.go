package state

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/pb"
)

func FuzzStreamReader(f *testing.F) {
	f.Add(streamInFormat(pb.FirstFormat, keys.Meta(), []byte("meta"), keys.Record(1, []byte("k")), nil, keys.Expiry(1, 1_893_456_000_000, []byte("k")), []byte{1, 1}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		for _, stream := range [][]byte{stream, sealed(stream[:max(len(stream)-crc32.Size, 0)])} {
			in := newStreamReader(bytes.NewReader(stream))
			var pairs [][]byte
			for err := in.head(); err == nil; {
				var key, value []byte
				if key, value, err = in.pair(); key != nil {
					pairs = append(pairs, slices.Clone(key), slices.Clone(value))
				} else if err == nil {
					if in.tail() == nil && !bytes.Equal(streamInFormat(in.format, pairs...), stream) {
						t.Fatalf("it was accepted, and read as %q", pairs)
					}
					break
				}
			}
		}
	})
}

func sealed(content []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(content), crc32.Checksum(content, castagnoli))
}

func streamInFormat(format uint32, pairs ...[]byte) []byte {
	content := append([]byte(StreamMagic), byte(format))
	for pair := range slices.Chunk(append(pairs, nil, nil), 2) {
		content = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(content, uint32(len(pair[0]))), uint32(len(pair[1])))
		content = slices.Concat(content, pair[0], pair[1])
	}
	return sealed(content)
}
