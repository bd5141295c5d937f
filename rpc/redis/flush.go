package redis

import (
	"slices"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/redis/command"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
)

// FLUSHDB and FLUSHALL delete records in batches, and do not drop the collection. So the collection keeps its
// settings, each deleted key gets an event in the feed, and a key under a legal hold stays.

func (c *connection) flushDatabase(args []string) resp.Value {
	return c.flush(args[1:], c.database.Collection())
}

func (c *connection) flushAll(args []string) resp.Value {
	var collections []string
	for db := range keyspace.Database(keyspace.Databases) {
		collections = append(collections, db.Collection())
	}
	return c.flush(args[1:], collections...)
}

// flush deletes the records of the given collections. It accepts the option ASYNC, but waits for the deletion all
// the same.
func (c *connection) flush(options []string, collections ...string) resp.Value {
	if option := strings.ToLower(strings.Join(options, " ")); option != "" && option != "sync" && option != "async" {
		return command.ErrSyntax
	}
	for _, collection := range collections {
		if err := c.Permit(c.ctx, access.Write(collection)); err != nil {
			return c.errorReply(err)
		}
	}
	var protected uint64
	for _, collection := range collections {
		kept, err := c.deleteAll(collection)
		if protected += kept; err != nil {
			return c.errorReply(err)
		}
	}
	if protected > 0 {
		return c.errorReply(errcode.New(errcode.Invalid, "a legal hold or a minimum retention keeps %d of the keys; the others have been deleted", protected))
	}
	return resp.OK
}

// deleteAll deletes the records that a collection has now, and returns how many it had to leave because of a legal
// hold or a minimum retention.
func (c *connection) deleteAll(collection string) (protected uint64, _ error) {
	var from []byte
	// Records that are created after lastRevision are not deleted, so that writers cannot keep a flush from ending.
	var lastRevision *uint64
	for {
		var keys [][]byte
		if _, err := c.Node.Read(c.ctx, node.Linearizable, access.Need{}, func(r *query.Reader) error {
			if keys = nil; lastRevision == nil {
				lastRevision = new(r.Revision())
			}
			if r.Settings(collection) == nil {
				return nil
			}
			size := 0
			return r.Walk(c.ctx, query.Range{Collection: collection, From: from}, func(key []byte, record *pb.StoredRecord) bool {
				if record.CreatedRevision <= *lastRevision {
					keys, size = append(keys, slices.Clone(key)), size+len(key)
				}
				return len(keys) < limit.BatchOperations && size < query.PageBytes
			})
		}); err != nil || len(keys) == 0 {
			return protected, err
		}
		result, err := c.Node.Do(c.ctx, &pb.Command{Kind: &pb.Command_DeleteMatching{DeleteMatching: &pb.DeleteMatching{Collection: collection, Keys: keys}}})
		if err != nil {
			return protected, err
		}
		protected, from = protected+result.Deleted.Held, slices.Concat(keys[result.Deleted.Examined-1], []byte{0})
	}
}
