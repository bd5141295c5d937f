// Package actions runs a cluster's actions on its leader. An action is a consumer of a feed, so all that a new leader
// needs is in the replicated state; see package model/action.
//
// What must hold:
//
//   - An event is reported as finished only after its target has accepted it. Reports are batched, so a new leader
//     repeats the last events, under the same ids.
//   - No event is attempted until every earlier event of its key is finished.
//   - An action holds no view while it waits for its target, and a bounded amount of memory. So a target that hangs
//     delays nothing else.
//   - An event that has waited is read from the feed again before it is sent, since an erase may have redacted it.
//
// Start at Supervisor, which keeps a runner for each action. A webhook and the deletion of objects handle events one
// by one (dispatch.go, window.go and handler.go), and an archive handles many at once (archive.go). Package target
// makes the requests.
package actions
