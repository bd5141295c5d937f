package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/jsonform"
)

// exportJSON is one line of an export. Import recognizes an export by own_expires_at, and refuses a field that it
// does not know.
type exportJSON struct {
	jsonform.Key
	Value        any            `json:"value,omitempty"`
	ValueBase64  []byte         `json:"value_base64,omitempty"`
	CreatedAt    *string        `json:"created_at"`
	UpdatedAt    *string        `json:"updated_at"`
	ExpiresAt    *string        `json:"expires_at"`
	OwnExpiresAt *string        `json:"own_expires_at"`
	Rule         string         `json:"rule,omitempty"`
	Parent       *jsonform.Name `json:"parent,omitempty"`
	// Collection is set when Parent is, so that import can tell whether the parent is in the same collection.
	Collection    string          `json:"collection,omitempty"`
	Held          bool            `json:"held,omitempty"`
	HoldInherited bool            `json:"hold_inherited,omitempty"`
	Holds         []jsonform.Hold `json:"holds,omitempty"`

	OwnFieldDeadlines map[string]*string `json:"own_field_deadlines,omitempty"`
	// FieldDeadlines has only those that rules give.
	FieldDeadlines []jsonform.FieldDeadline `json:"field_deadlines,omitempty"`
	RetainedUntil  *string                  `json:"retained_until,omitempty"`
	// Ancestor is set if the record is retained and has its deadline from an ancestor. A deadline that a minimum
	// retention has put off names no rule, so import could not otherwise tell an ancestor's from a rule's.
	Ancestor *jsonform.Name `json:"ancestor,omitempty"`
}

func newExportJSON(collection string, r client.Record) (exportJSON, error) {
	out := exportJSON{
		Key: jsonform.NewKey(r.Key), CreatedAt: timeJSON(r.CreatedAt), UpdatedAt: timeJSON(r.UpdatedAt),
		ExpiresAt: timeJSON(r.ExpiresAt), OwnExpiresAt: timeJSON(r.OwnExpiresAt), Rule: r.Rule, Parent: newNameJSON(r.Parent),
		Held: r.Held, HoldInherited: r.HoldInherited, Holds: newHoldsJSON(r.Holds()...), OwnFieldDeadlines: map[string]*string{},
	}
	for name, deadline := range r.OwnFieldDeadlines() {
		out.OwnFieldDeadlines[name] = timeJSON(deadline)
	}
	for _, f := range r.FieldDeadlines() {
		if f.Rule != "" {
			out.FieldDeadlines = append(out.FieldDeadlines, jsonform.FieldDeadline{Fields: f.Fields, ExpiresAt: timeJSON(f.ExpiresAt), Rule: f.Rule})
		}
	}
	if !r.RetainedUntil.IsZero() {
		out.RetainedUntil, out.Ancestor = timeJSON(r.RetainedUntil), newNameJSON(r.Ancestor)
	}
	if r.HoldInherited {
		out.Holds = nil // These holds belong to the record's ancestors, and are exported in their lines.
	}
	for i := range out.Holds {
		out.Holds[i].ByFilter, out.Holds[i].Imported = false, false // Import makes each an imported hold on the key.
	}
	if out.Parent != nil {
		out.Collection = collection
	}
	if r.IsDocument() {
		var doc bson.Raw
		err := r.Decode(&doc)
		out.Value = json.RawMessage(document.ToExactJSON(doc))
		return out, err
	}
	out.Value, out.ValueBase64 = bodyJSON(r)
	return out, nil
}

func exportCommand() *cobra.Command {
	s := newSession("export COLL [FILE]", "Write the records of one instant as JSON Lines",
		`  lapse export sessions sessions.jsonl
  lapse export carts --where '{"status": "open"}' | gzip > carts.jsonl.gz`)
	s.Long = s.Short + `.

Each line has a record's key, body, times, parent and holds, the deadlines of its
fields, and the end of its minimum retention. lapse import gives the same records
back. The collection's rules and settings are not in it.

FILE gets its name only once it is whole, and only its owner can read it. Without
FILE, or for -, the lines go to standard output.`
	s.selectionFlags()
	overwrite := s.Flags().Bool("overwrite", false, "replace FILE if it exists")
	s.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 || len(args) > 2 {
			return fmt.Errorf("export takes COLL and perhaps FILE, and was given %d arguments", len(args))
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		if len(args) == 1 || args[1] == "-" {
			return saveToOutput(s.OutOrStdout(), func() error {
				return s.export(ctx, args[0], s.OutOrStdout(), "the output is incomplete, so export again")
			})
		}
		return fileError(saveFile(args[1], *overwrite, func(file *os.File) error { return s.export(ctx, args[0], file, "no file was written") }))
	})
}

// export writes a collection's records. If it fails midway, it adds consequence, which says what has become of the
// output, to the error.
func (s *session) export(ctx context.Context, collection string, to io.Writer, consequence string) error {
	var out printer
	out.start(to, s.errOut)
	exported := 0
	for record, err := range s.db.Collection(collection).Export(ctx, s.options()...) {
		var line exportJSON
		if err == nil {
			line, err = newExportJSON(collection, record)
		}
		switch {
		case exported == 0 && (errors.Is(err, client.ErrNotFound) || errors.Is(err, client.ErrInvalid)):
			return fmt.Errorf("%w; nothing was exported", err)
		case err != nil && ctx.Err() != nil:
			err = exitError{exitUsage, errors.New("interrupted")}
		}
		if err != nil {
			return errors.Join(fmt.Errorf("%w; %s", err, consequence), out.flush())
		}
		if out.object(line); out.failed() {
			break
		}
		exported++
	}
	if err := out.flush(); err != nil {
		return fmt.Errorf("%w; %s", err, consequence)
	}
	return nil
}
