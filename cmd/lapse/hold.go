package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/jsonform"
)

// holdTimeout allows for a hold or a release that has to reach every record of a large collection.
const holdTimeout = 15 * time.Minute

func holdCommand() *cobra.Command {
	s := newSession("hold COLL KEY", "Exempt a record and its children from every deadline, cascade, overwrite and delete",
		`  lapse hold messages 42 --name acme-v-us --reason 'Letter of 3 May'
  lapse hold messages --where '{"user": "ada"}' --name acme-v-us
  lapse hold messages --list`)
	s.Long = s.Short + `.

Holds with different names overlap, and a record stays held until the last is
released. A hold by filter also covers the records that are written later, and any
record on which the filter cannot be evaluated, such as one with an opaque body.`
	list := s.toggle("list", "list the collection's holds and held records instead; give no KEY", client.OnlyHeld())
	var where string
	s.Flags().Var(filterValue(&where), "where", "hold every record that matches this filter, now or later; give no KEY")
	optionFlag(s, "name", "the matter that the hold is for, by which it is released", text("MATTER"), client.Matter)
	optionFlag(s, "reason", "why the hold is set", text("TEXT"), client.Reason)
	s.conditionFlags()
	for _, condition := range []string{"if-exists", "if-revision", "if"} {
		s.exclusive = append(s.exclusive, []string{"list", "where", condition})
	}
	s.exclusive = append(s.exclusive, []string{"list", "name"}, []string{"list", "reason"})
	s.Args = func(command *cobra.Command, args []string) error {
		switch {
		case !*list && !s.Flags().Changed("where"):
			return checkArgumentsByUsage(command, args)
		case len(args) != 1 && *list:
			return errors.New("hold --list takes COLL alone")
		case len(args) != 1:
			return errors.New("hold --where takes COLL alone")
		case !*list:
			s.allowForLargeCollection()
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		collection := s.db.Collection(args[0])
		switch {
		case *list:
			return s.listHolds(ctx, args[0])
		case len(args) == 1:
			return s.holdWhere(ctx, args[0], where)
		}
		record, err := collection.Hold(ctx, args[1], s.options()...)
		return s.written(args[0], record, err)
	})
}

// allowForLargeCollection lengthens the timeout of a command that may wait for every record, unless one was given.
func (s *session) allowForLargeCollection() {
	if !s.Flags().Changed("timeout") {
		s.timeout = holdTimeout
	}
}

// holdWhere sets a hold by filter, and prints the collection's holds by filter of that name, and how many records
// match.
func (s *session) holdWhere(ctx context.Context, name, where string) error {
	collection := s.db.Collection(name)
	if err := collection.HoldWhere(ctx, where, s.options()...); err != nil {
		return err
	}
	holds, err := collection.FilterHolds(ctx)
	for _, hold := range slices.DeleteFunc(holds, func(h client.Hold) bool { return h.Name != s.Flag("name").Value.String() }) {
		s.filterHold(name, hold)
	}
	if err != nil {
		return s.warnIfNotShown(err)
	}
	switch matched, err := collection.Count(ctx, client.Where(where)); {
	case err != nil:
		return s.warnIfNotShown(err)
	case !s.json:
		s.printf("the filter matches %s now\n", records(matched))
	case matched == 0:
		s.remark("the filter matches 0 records now")
	}
	return nil
}

func (s *session) listHolds(ctx context.Context, name string) error {
	holds, err := s.db.Collection(name).FilterHolds(ctx)
	if err != nil {
		return err
	}
	for _, hold := range holds {
		s.filterHold(name, hold)
	}
	return s.list(ctx, name)
}

func releaseCommand() *cobra.Command {
	s := newSession("release COLL [KEY]", "End a hold; a record whose time has passed goes with its last one",
		`  lapse release messages 42
  lapse release messages 42 --name acme-v-us
  lapse release messages --name acme-v-us`)
	s.Long = s.Short + `.

With KEY it ends one hold on that key: the one of --name, or else the one without a
name. Without KEY it ends every hold of --name in the collection, on keys and by
filters. With neither, it ends only the holds by filter that have no name.`
	optionFlag(s, "name", "the matter whose hold ends", text("MATTER"), client.Matter)
	s.conditionFlags()
	s.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0 || len(args) > 2:
			return fmt.Errorf("release takes COLL and perhaps KEY, and was given %d arguments", len(args))
		case len(args) == 2:
			return nil
		case slices.ContainsFunc([]string{"if-exists", "if-revision", "if"}, s.Flags().Changed):
			return errors.New("a release with a condition takes COLL KEY, and KEY is missing")
		}
		s.allowForLargeCollection()
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		collection := s.db.Collection(args[0])
		if len(args) == 2 {
			record, err := collection.Release(ctx, args[1], s.options()...)
			return s.written(args[0], record, err)
		}
		matter, what := s.Flag("name").Value.String(), "the holds by filter without a name"
		if matter != "" {
			what = "every hold named " + quoted(matter)
		}
		return s.result(collection.ReleaseMatter(ctx, s.options()...), map[string]any{"collection": args[0], "released": matter},
			"%s  released %s", quoted(args[0]), what)
	})
}

// newHoldsJSON converts holds for the output of --json, and for an export.
func newHoldsJSON(holds ...client.Hold) (out []jsonform.Hold) {
	for _, h := range holds {
		hold := jsonform.Hold{Name: h.Name, Reason: h.Reason, SetAt: timeJSON(h.SetAt), ByFilter: h.ByFilter, Where: h.Where, Imported: h.Imported}
		if h.SetBy != (client.Actor{}) {
			hold.SetBy = new(jsonform.Actor(h.SetBy))
		}
		out = append(out, hold)
	}
	return out
}

func (p *printer) filterHold(collection string, h client.Hold) {
	if p.json {
		p.object(newHoldsJSON(h)[0])
		return
	}
	p.printf("%s  %s\n", quoted(collection), describeHold(h))
}

// holds prints a line for each of a record's holds, below the record. It prints none for a single hold of which
// only the time is known.
func (p *printer) holds(r client.Record) {
	holds := r.Holds()
	if len(holds) == 1 && holds[0].Name+holds[0].Reason == "" && holds[0].SetBy == (client.Actor{}) && !holds[0].ByFilter {
		return
	}
	for _, h := range holds {
		p.printf("  %s\n", describeHold(h))
	}
}

func describeHold(h client.Hold) string {
	text := "hold without a name"
	if h.Name != "" {
		text = "hold " + quoted(h.Name)
	}
	switch {
	case h.Where != nil:
		text += " where " + printable(string(h.Where), "")
	case h.ByFilter:
		text += " by filter"
	case h.Imported:
		text += ", imported"
	}
	if !h.SetAt.IsZero() {
		text += ", set " + h.SetAt.Format(document.TimeLayout)
	}
	switch by := h.SetBy; {
	case by.Root:
		text += " by root"
	case by.TokenName != "":
		text += fmt.Sprintf(" by token %s (%s)", quoted(by.TokenID), quoted(by.TokenName))
	case by.TokenID != "":
		text += " by token " + quoted(by.TokenID)
	}
	if h.Reason != "" {
		text += ": " + printable(h.Reason, "")
	}
	return text
}
