package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// A member that is started on an empty directory, and not told where the others
// are, founds a cluster of its own at the old address. So a DB with several
// addresses keeps to the cluster that most of them belong to.

// secondOpinion is how long Dial waits for the other addresses once one has answered.
const secondOpinion = 150 * time.Millisecond

// meant names the DB's cluster in a call.
func (db *DB) meant(ctx context.Context) context.Context {
	if id := db.cluster.Load(); id != nil {
		return metadata.AppendToOutgoingContext(ctx, lapsev1.ClusterIDKey, *id)
	}
	return ctx
}

// belongs reports whether an answer is from the DB's cluster. The first to name one decides which that is.
func (db *DB) belongs(header *lapsev1.Header) bool {
	if id := db.cluster.Load(); id != nil {
		return *id == header.GetClusterId()
	}
	if id := header.GetClusterId(); id != "" && len(db.endpoints) > 1 {
		db.cluster.CompareAndSwap(nil, &id)
	}
	return true
}

// census is the addresses that have answered, by their cluster.
type census map[string][]string

// count adds an answer, and reports whether that has given one cluster a majority of the addresses.
func (db *DB) count(c census, answer pingAnswer) bool {
	id := answer.header.GetClusterId()
	if id == "" || len(db.endpoints) == 1 {
		return false
	}
	if c[id] = append(c[id], answer.endpoint.address); 2*len(c[id]) <= len(db.endpoints) {
		return false
	}
	db.cluster.Store(&id)
	return true
}

// dispute is the error of a census without a majority, if its addresses disagree.
func (c census) dispute() error {
	if len(c) < 2 {
		return nil
	}
	var sides []string
	for id, addresses := range c {
		sides = append(sides, fmt.Sprintf("%s in %s", strings.Join(addresses, " and "), id))
	}
	return invalid("the addresses are in different clusters (%s); give those of one", strings.Join(sides, "; "))
}
