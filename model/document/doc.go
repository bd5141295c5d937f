// Package document owns Lapse's documents: checking BSON, spelling it as JSON
// and as Go values, ordering its values, and editing it.
//
// The state machine runs these functions on every replica, so their results
// depend on their arguments alone. Apart from Validate, they take a bson.Raw to
// be well formed. The client imports the package too, so it imports nothing of
// Lapse but the limits.
package document
