// Package cluster is how members find and reach each other: gossip, the
// founding of a cluster, the peer port, and Raft's transport over it.
//
// It knows members by id and holds none of their data. Gossip supplies
// addresses and nothing more; who votes is decided in the Raft log.
//
// It is internal to the server and not for import: it may change in any release.
package cluster
