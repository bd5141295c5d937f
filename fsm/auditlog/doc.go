// Package auditlog stores the audit log: who has changed a policy, a setting, a hold, a token or a member, and who has
// dropped, erased, rescued or taken a backup. The log is part of the replicated state from format 2, and is written in
// the batch of the change. Package kinds says which commands leave an entry, and what it holds. In this package an
// entry is a pb.AuditEntry, and an action is the kind of change that it records, such as "drop".
//
// The log is bounded by limit.AuditBytes. Discarding the oldest entries would let anyone who can repeat one action push
// out all the rest. So the entries of each action by each actor form a share, and room is always made by discarding
// the oldest entry of the largest share.
//
// An erase or a rescue can take any number of commands. Their counts are added up into a few entries: see tasks.go.
//
// Every member must store the same bytes, so a change to a bound or to the wording of an entry needs a new format.
package auditlog
