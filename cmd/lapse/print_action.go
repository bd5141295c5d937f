package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/jsonform"
)

type actionJSON struct {
	Collection   string             `json:"collection"`
	Name         string             `json:"name"`
	Kind         string             `json:"kind"`
	Target       string             `json:"target"`
	Field        string             `json:"field,omitempty"`
	Only         []client.Cause     `json:"only"`
	KeepsBodies  bool               `json:"keeps_bodies"`
	State        client.ActionState `json:"state"`
	PauseReason  string             `json:"pause_reason,omitempty"`
	CreatedAt    *string            `json:"created_at"`
	Position     uint64             `json:"position"`
	Lag          uint64             `json:"lag"`
	LagBytes     uint64             `json:"lag_bytes"`
	BehindMillis int64              `json:"behind_ms"`
	Delivered    uint64             `json:"delivered"`
	Failures     uint64             `json:"failures"`
	Skipped      uint64             `json:"skipped"`
	SetAside     uint64             `json:"set_aside"`
	LastError    *string            `json:"last_error"`
	LastErrorAt  *string            `json:"last_error_at"`
	FailingSince *string            `json:"failing_since"`
	// Only create has Secret, and only show has SetAsideEvents.
	Secret         string         `json:"secret,omitempty"`
	SetAsideEvents []setAsideJSON `json:"set_aside_events,omitzero"`
}

type setAsideJSON struct {
	Revision uint64 `json:"revision"`
	jsonform.Key
	Cause    client.Cause `json:"cause,omitempty"`
	Time     *string      `json:"time"`
	Attempts int          `json:"attempts"`
	Error    *string      `json:"error"`
}

func actionTarget(a client.Action) (kind, target string) {
	switch {
	case a.Archive != "":
		return "archive", a.Archive
	case a.DeleteObject != "":
		return "delete-object", a.DeleteObject
	}
	return "webhook", a.Webhook
}

func newActionJSON(a client.ActionInfo) actionJSON {
	out := actionJSON{
		Collection: a.Collection, Name: a.Name, Field: a.Field, Only: a.Only, KeepsBodies: !a.KeysOnly, State: a.State, PauseReason: a.PauseReason,
		CreatedAt: timeJSON(a.CreatedAt), Position: a.Position, Lag: a.Lag, LagBytes: a.LagBytes, BehindMillis: a.Behind.Milliseconds(),
		Delivered: a.Delivered, Failures: a.Failures, Skipped: a.Skipped, SetAside: a.SetAside,
		LastError: orNull(a.LastError), LastErrorAt: timeJSON(a.LastErrorAt), FailingSince: timeJSON(a.FailingSince),
	}
	out.Kind, out.Target = actionTarget(a.Action)
	return out
}

func actionLag(a client.ActionInfo) string {
	if a.Lag == 0 {
		return "none"
	}
	return fmt.Sprintf("%s, %s, %s behind", counted(int(a.Lag), "event"), humanize.IBytes(a.LagBytes), formatDuration(a.Behind))
}

func actionRows(all []client.ActionInfo) [][]string {
	rows := [][]string{{"COLLECTION", "ACTION", "KIND", "STATE", "DELIVERED", "FAILURES", "SET ASIDE", "SKIPPED", "LAG"}}
	for _, a := range all {
		kind, _ := actionTarget(a.Action)
		rows = append(rows, []string{
			quoted(a.Collection), quoted(a.Name), kind, string(a.State), itoa(a.Delivered), itoa(a.Failures), itoa(a.SetAside), itoa(a.Skipped), actionLag(a),
		})
	}
	return rows
}

// definitionRows describes what an action does.
func definitionRows(a client.ActionInfo) [][]string {
	kind, target := actionTarget(a.Action)
	rows := [][]string{{"collection", quoted(a.Collection)}, {"action", quoted(a.Name)}, {kind, quoted(target)}}
	if a.Field != "" {
		rows = append(rows, []string{"field", quoted(a.Field)})
	}
	var causes []string
	for _, cause := range a.Only {
		causes = append(causes, string(cause))
	}
	bodies := "the feed keeps those of these events, until the action has finished them"
	if a.KeysOnly {
		bodies = "none are kept or sent"
	}
	return append(rows, []string{"takes", cmp.Or(strings.Join(causes, ", "), "expired, and the cascades that began with an expiry")}, []string{"bodies", bodies})
}

func (p *printer) createdAction(a client.ActionInfo, secret string) {
	if p.json {
		out := newActionJSON(a)
		out.Secret = secret
		p.object(out)
		return
	}
	if secret == "" {
		p.table(definitionRows(a))
		return
	}
	p.table(append(definitionRows(a), []string{"secret", secret}))
	p.remark("keep the secret now; it is not shown again")
}

func (p *printer) action(a client.ActionInfo, setAside []client.SetAsideEvent) {
	if p.json {
		out := newActionJSON(a)
		out.SetAsideEvents = []setAsideJSON{}
		for _, e := range setAside {
			out.SetAsideEvents = append(out.SetAsideEvents, setAsideJSON{e.Revision, jsonform.NewKey(e.Key), e.Cause, timeJSON(e.Time), e.Attempts, orNull(e.Error)})
		}
		p.object(out)
		return
	}
	state := string(a.State)
	switch a.State {
	case client.ActionPaused:
		state += " " + printable(a.PauseReason, "")
	case client.ActionFailing:
		state += " since " + a.FailingSince.Format(document.TimeLayout)
	case client.ActionStopped:
		state += ", since the feed has dropped events that it had not finished; see: lapse action resume --accept-loss"
	}
	rows := append(definitionRows(a), []string{"state", state}, []string{"position", itoa(a.Position)}, []string{"lag", actionLag(a)},
		[]string{"delivered", itoa(a.Delivered)}, []string{"failures", itoa(a.Failures)}, []string{"set aside", itoa(a.SetAside)}, []string{"skipped", itoa(a.Skipped)})
	if a.LastError != "" {
		rows = append(rows, []string{"last error", printable(a.LastError, "") + ", at " + a.LastErrorAt.Format(document.TimeLayout)})
	}
	if p.table(rows); len(setAside) == 0 {
		return
	}
	rows = [][]string{{"REVISION", "KEY", "CAUSE", "ATTEMPTS", "ERROR"}}
	for _, e := range setAside {
		rows = append(rows, []string{
			itoa(e.Revision), quoted(e.Key), string(e.Cause), strconv.Itoa(e.Attempts), printable(cmp.Or(e.Error, "it waits behind an earlier event of its key"), ""),
		})
	}
	p.printf("\n")
	p.table(rows)
}

// changedAction prints the result of a change to the action that a command's arguments name, unless err is set.
func (p *printer) changedAction(args []string, done string, err error) error {
	return p.result(err, map[string]string{"collection": args[0], "name": args[1]}, "%s the action %s of %s", done, quoted(args[1]), quoted(args[0]))
}
