// Package reply stores the replies to commands, so that a retry gets the same reply and is not applied again.
// There are two tables, which the stored format keeps in separate key spaces:
//
//   - Replies by request id (by_id.go) are for Lapse's own clients. The id has a time of issue, and the reply is
//     the command's result, stored as a pb.StoredReply.
//   - Door replies (door.go) are for the MongoDB and DynamoDB doors. The command carries a pb.DoorReply: the protocol's
//     id, which has no time, and a reply that the door has prepared. It is stored as a pb.StoredDoorReply.
//
// The reply to a request id without a time (undated.go) is a pb.StoredReply too, but has a key space of its own, and is kept
// for as long as a door's reply.
//
// Both tables share the path through apply and the bound on their size. In both, a large reply about one record may
// be stored as a delta: its differences from an earlier reply, which is called its base. The invariants are:
//
//   - A reply is stored in the same Pebble batch as the changes of its command.
//   - No reply is evicted inside its retry window. A command whose reply does not fit is refused instead.
//   - A request id whose reply may have been evicted is refused.
//   - Every member stores, evicts and refuses the same replies, even if its release words errors differently.
//
// Start with attempt.go, which apply calls for each command, and then room.go and eviction.go. packing.go,
// base.go, delta.go and reference.go make replies smaller. subjects.go and redact.go are for an erase.
package reply
