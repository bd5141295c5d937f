package redis

import (
	"context"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/ttl"
)

// The door stores its scripts and the parameter notify-keyspace-events as records, in collections
// that are not Redis databases. This file calls those records door records.

var noDeadline = &pb.Expiry{Kind: &pb.Expiry_At{At: int64(ttl.Never)}}

// getDoorRecord reads a door record, which any valid token may do. It returns nil if there is none.
func (s *server) getDoorRecord(ctx context.Context, consistency node.Consistency, collection, key string) (record *pb.Record, _ error) {
	_, err := s.Node.Read(ctx, consistency, access.Need{}, func(r *query.Reader) (err error) {
		if record, err = r.Get(collection, []byte(key)); errcode.Is(err, errcode.NotFound) {
			return nil
		}
		return err
	})
	return record, err
}

func putOf(collection, key, body string, expiry *pb.Expiry) *pb.Operation {
	return &pb.Operation{Collection: collection, Key: []byte(key), Expiry: expiry, Kind: &pb.Operation_Put{Put: &pb.Put{Body: []byte(body)}}}
}

// writeDoorRecord changes a door record, with the root token's access. The caller must have checked
// that the client's token allows the change.
func (s *server) writeDoorRecord(ctx context.Context, op *pb.Operation) error {
	_, err := s.Node.Do(s.Node.AsRoot(ctx), &pb.Command{Kind: &pb.Command_Write{Write: &pb.Write{Operations: []*pb.Operation{op}}}})
	return err
}
