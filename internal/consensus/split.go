package consensus

import (
	"slices"

	"github.com/hashicorp/raft"
)

// Raft's transport decodes a byte string by growing it 256 KiB at a time, and copies all of it each time. An entry
// of 4 MB would cost a follower 32 MB of copying before it could answer. So from format 2 a large entry travels as
// several parts, which are joined before Raft sees them.
const (
	partBytes = 256 << 10
	// continuation is the type of each part after the first.
	continuation raft.LogType = 0xff
)

// split returns an append in which each large entry of req is replaced by its parts. It does not change req.
func split(req *raft.AppendEntriesRequest) *raft.AppendEntriesRequest {
	if !slices.ContainsFunc(req.Entries, func(entry *raft.Log) bool { return len(entry.Data) > partBytes }) {
		return req
	}
	parted := *req
	parted.Entries = nil
	for _, entry := range req.Entries {
		first := *entry
		first.Data = entry.Data[:min(len(entry.Data), partBytes)]
		parted.Entries = append(parted.Entries, &first)
		for data := range slices.Chunk(entry.Data[len(first.Data):], partBytes) {
			parted.Entries = append(parted.Entries, &raft.Log{Type: continuation, Data: data})
		}
	}
	return &parted
}

// join reassembles, in place, the entries that split has divided.
func join(req *raft.AppendEntriesRequest) {
	parts := req.Entries
	req.Entries = req.Entries[:0]
	for len(parts) > 0 {
		entry, count := parts[0], 1
		for count < len(parts) && parts[count].Type == continuation {
			count++
		}
		if count > 1 {
			data := make([][]byte, count)
			for i, part := range parts[:count] {
				data[i] = part.Data
			}
			entry.Data = slices.Concat(data...)
		}
		req.Entries, parts = append(req.Entries, entry), parts[count:]
	}
	clear(req.Entries[len(req.Entries):cap(req.Entries)])
}

// receive passes the incoming calls to Raft, after it has reassembled any entries that split has divided.
func (t *transport) receive() {
	for {
		var call raft.RPC
		select {
		case call = <-t.network.Consumer():
		case <-t.ctx.Done():
			return
		}
		if req, isAppend := call.Command.(*raft.AppendEntriesRequest); isAppend {
			join(req)
		}
		select {
		case t.received <- call:
		case <-t.ctx.Done():
			return
		}
	}
}
