// Package document owns Lapse's documents: validating BSON, converting it to and from JSON and Go values, ordering
// its values, and editing it.
//
// The state machine runs these functions on every member, so their results depend on their arguments alone. Apart
// from Validate, they assume that a bson.Raw is well formed. The client imports the package too, so it imports
// nothing of Lapse but the limits. Start with fields.go.
package document
