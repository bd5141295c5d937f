// Package query reads a view of the state: single records, scans, feeds, summaries, and the trims that the leader
// should propose. It changes nothing, and apply does not import it. So plans and limits here may differ between
// releases.
//
// Its invariants are:
//
//   - A record that is due at the Reader's time is absent, whether or not it has been swept, unless the caller
//     asks for expired records. So is a field that is due.
//   - If a Reader has hidden a record that is due at the Reader's time, but not yet by the replicated
//     clock, Reader.AheadOfClock returns true.
//   - An index changes how a scan finds its records, and never which records it finds.
//   - Under a Meter, every value is counted before it is decoded.
//
// Start with reader.go. A scan starts in scan.go, is planned in plan.go, and finds its records in access_path.go.
package query
