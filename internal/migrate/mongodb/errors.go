package mongodb

import (
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/lapse/lapse/internal/migrate"
)

// MongoDB's error codes.
const (
	codeNamespaceNotFound = 26
	codeNamespaceExists   = 48
	codeDuplicateKey      = 11000
	codeNoReplicaSet      = 40573
)

var (
	// transientCodes report an election, a shutdown, a network failure, contention, a time limit or a lost cursor.
	transientCodes = []int{6, 7, 43, 50, 89, 91, 112, 134, 136, 175, 189, 237, 262, 9001, 10107, 11600, 11602, 13435, 13436}
	// fatalCodes stop the migration, and are not treated as the refusal of one record or definition. They report
	// an internal error, missing rights, a legal hold, or a lack of space.
	fatalCodes = []int{1, 13, 18, 20, 14031}
	// historyLostCodes say that a change stream cannot be resumed.
	historyLostCodes = []int{136, 260, 280, 286}
)

func hasCode(err error, codes ...int) bool {
	e, ok := errors.AsType[mongo.ServerError](err)
	return ok && slices.ContainsFunc(codes, e.HasErrorCode)
}

func isTransient(err error) bool {
	return mongo.IsNetworkError(err) || mongo.IsTimeout(err) || errors.As(err, new(topology.ServerSelectionError)) || hasCode(err, transientCodes...)
}

// explain is migrate.Explain for this side's errors.
func (d database) explain(err error) error { return migrate.Explain(d.side, err, isTransient) }

// explainDefinition is explain for a command that creates something, whose failure may be a refusal.
func (d database) explainDefinition(err error) error {
	if e, ok := errors.AsType[mongo.CommandError](err); ok && !isTransient(err) && !hasCode(err, fatalCodes...) {
		return migrate.Refusal{Reason: e.Message}
	}
	return d.explain(err)
}
