// Package admin describes a member and its cluster in MongoDB's terms, for drivers, consoles and exporters: the
// replica set, the machine, and the connections with their operations.
//
// A reply has only what Lapse knows. A field that Lapse does not measure is left out, and is never given as zero.
// The caller must check the token.
//
// It is internal to the server and not for import: it may change in any release.
package admin
