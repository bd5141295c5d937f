// Package verify checks a view of the state against itself, and hashes it. The expiry index, the secondary indexes,
// the links to parents and the statistics are all derived from the records, and must match them. Members that have
// applied the same log must get the same hash, whatever their releases. It changes nothing. Start with Run.
package verify
