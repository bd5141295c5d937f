// Package ttl owns time: deadlines, the cluster clock and the sweeper.
//
// It does no I/O and imports nothing else of Lapse. Storage, the log and the
// machine's clock reach it through the narrow interfaces declared here.
//
// It is the server's inside and not for import: it may change in any release.
package ttl
