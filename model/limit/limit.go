// Package limit states the bounds that Lapse holds requests to. It imports
// nothing of Lapse, so that the client and the server share one set.
package limit

import "time"

const (
	// Key is the longest key, in bytes.
	Key = 4 << 10
	// Body is the largest body, in bytes; a document is measured as BSON.
	Body = 4 << 20
	// Depth is the deepest nesting of a document, the document itself being 1.
	Depth = 100
	// Filter is the largest filter, in bytes of BSON.
	Filter = 64 << 10
	// FilterWork bounds the cost of matching one record in a scan, or all the
	// conditions of one write. Its unit is roughly a byte examined.
	FilterWork = 64 << 20

	// CollectionName is the longest name of a collection, in bytes.
	CollectionName = 255
	// Collections is the most collections in a cluster.
	Collections = 10_000
	// CollectionBytes is the highest maximum size that a collection can be given.
	CollectionBytes uint64 = 1 << 60

	// Rules is the most rules in a policy.
	Rules = 64
	// PolicyBytes bounds the total size of a policy's rules.
	PolicyBytes = 256 << 10
	// RuleName is the longest name of a rule, in bytes.
	RuleName = 128
	// UnsetFields is how many fields one rule can unset.
	UnsetFields = 32
	// OwnFieldDeadlines is how many fields of one record can have deadlines of their own.
	OwnFieldDeadlines = 10_000
	// OwnFieldNameBytes bounds the total size of those fields' names.
	OwnFieldNameBytes = 1 << 20
	// PendingPolicies is the most changes of a policy that one rebuild covers.
	PendingPolicies = 16
	// Ancestors is the longest chain of parents above a record.
	Ancestors = 8
	// ChildCollections is the most collections that hold children of one collection's records.
	ChildCollections = 32

	// Matters is the most different names that the holds of one collection can have. The holds with
	// one name form a matter.
	Matters = 64
	// FilterHolds is the most holds by filter in a collection.
	FilterHolds = 64
	// FilterHoldBytes bounds the total size of a collection's holds by filter.
	FilterHoldBytes = 256 << 10
	// HoldName is the longest name of a hold, in bytes.
	HoldName = 128
	// HoldReason is the longest reason for a hold, in bytes.
	HoldReason = 1024

	// Indexes is the most secondary indexes of a collection.
	Indexes = 32
	// IndexFields is the most fields of an index.
	IndexFields = 16
	// IndexName is the longest name of an index, in bytes.
	IndexName = 255
	// IndexEntries is the most entries of one record in one index.
	IndexEntries = 1000
	// IndexValue bounds the values of one entry, in bytes.
	IndexValue = 4 << 10
	// IndexBytes bounds all the entries of one record in one index, each with the record's key.
	IndexBytes = 1 << 20
	// SortRecords is the most records that are sorted without an index for a scan of several pages.
	SortRecords = 100_000

	// ConsumerName is the longest name of a consumer, in bytes.
	ConsumerName = 128
	// Consumers is the most consumers in a cluster.
	Consumers = 10_000
	// FeedConsumers is the most consumers of one collection.
	FeedConsumers = 100
	// Actions is the most actions in a cluster. Each also counts as a consumer.
	Actions = 100
	// SetAsideEvents is the most events that one action sets aside.
	SetAsideEvents = 1000
	// ConsumerLease is how long a holder keeps a consumer without renewing. Applying the log depends on this value,
	// so a change needs a new log format.
	ConsumerLease = 5 * time.Second

	// Tokens is the most tokens in a cluster.
	Tokens = 10_000
	// TokenCollections is the most collections that one token names.
	TokenCollections = 64
	// TokenName is the longest name of a token, in bytes.
	TokenName = 128

	// AuditBytes bounds the audit log. Applying the log depends on this value, so a change needs a
	// new log format.
	AuditBytes = 16 << 20
	// AuditEntries bounds the number of entries in the audit log. A change to it needs a new log
	// format too.
	AuditEntries = 65_536
	// AuditDetail is the longest description in an entry of the audit log, in bytes. A longer one
	// is cut.
	AuditDetail = 512
	// EraseReason is the longest reason for an erase, in bytes.
	EraseReason = HoldReason

	// BatchOperations is the most operations in an atomic batch.
	BatchOperations = 1000
	// BatchBytes bounds the keys, bodies and filters that a batch sends, and
	// separately the bodies that it rewrites or returns.
	BatchBytes = 8 << 20
	// BatchReadBytes bounds the stored bodies of all the records that a batch names.
	BatchReadBytes = 64 << 20
	// BatchWork bounds all that a batch reads, writes and evaluates rules on, in the unit of FilterWork.
	BatchWork = 256 << 20
	// Notifications bounds the keyspace notifications of one operation, in bytes.
	Notifications = 4 << 10
	// BundleCalls is the most calls in a bundle: one gRPC request that carries several independent
	// calls of a client.
	BundleCalls = 128
	// BundleBytes is the size of the bodies after which a bundle returns no more of them.
	BundleBytes = 1 << 20
	// Message is the largest gRPC request. It leaves room for JSON that is
	// several times the size of its BSON.
	Message = 32 << 20

	// PageRecords is the most records in one page of a scan.
	PageRecords = 1000

	// RetryWindow is how long a request id is remembered. Applying the log refuses an id that is older, so a change
	// needs a new log format.
	RetryWindow = 2 * time.Minute
	// DoorReplyWindow is how long an undated request id, or a retry id of the MongoDB or DynamoDB door, is remembered.
	// Those ids do not say when they were issued.
	DoorReplyWindow = 10 * time.Minute
	// Reply is the largest reply that the MongoDB or DynamoDB door stores for a retry, in bytes.
	Reply = 8 << 20
	// Schema bounds what the MongoDB or DynamoDB door stores about a collection, in bytes.
	Schema = 64 << 10
)
