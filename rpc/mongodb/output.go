package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/change"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
)

// This file has the stage $out, and the code that $out shares with $merge. Both stages store the results of a
// pipeline in a collection.

// takeOutput removes a final $out or $merge from stages, and returns store, a function that writes the results of the
// remaining stages as that stage specifies. store is nil if there is no such stage. bypassValidation is set if
// validators are to be bypassed.
func (c *call) takeOutput(p *mql.Parser, stages *mql.Stages, bypassValidation bool) (store func(mql.Stream) error, _ error) {
	if len(*stages) == 0 {
		return nil, nil
	}
	last := (*stages)[len(*stages)-1]
	switch {
	case last.Name != "$out" && last.Name != "$merge":
		return nil, nil
	case c.inTransaction:
		return nil, code.OperationNotSupportedInTransaction.Errorf("%s cannot be used in a transaction", last.Name)
	}
	if *stages = (*stages)[:len(*stages)-1]; last.Name == "$merge" {
		m, err := c.parseMerge(p, last.Argument, bypassValidation)
		return m.store, err
	}
	target, err := c.outputCollection("$out", last.Argument)
	readsTarget := c.startsFrom(target) || slices.ContainsFunc(*stages, func(s mql.Stage) bool { return c.joins(s.Name, s.Argument, target) })
	return func(rows mql.Stream) error { return c.replaceCollection(target, rows, readsTarget, bypassValidation) }, err
}

// outputCollection returns the Lapse collection that an $out or a $merge writes to. v is either the name of a
// collection in the command's database, or an object with the fields db and coll. stage is used in error messages.
func (c *call) outputCollection(stage string, v bson.RawValue) (string, error) {
	if name, isName := v.StringValueOK(); isName {
		return c.qualify(c.db, name)
	}
	doc, _ := v.DocumentOK()
	a := newArguments(stage, doc)
	db, name := cmp.Or(a.text("db"), c.db), a.text("coll")
	if a.refuse("timeseries"); !isDatabaseName(db) {
		a.fail(code.InvalidNamespace.Errorf("Invalid database name: %.80q", db))
	}
	if err := a.done(); err != nil {
		return "", err
	}
	return c.qualify(db, name)
}

// writeRows writes the rows to a collection, a batch at a time, and stops at the first error. parse turns each row
// into a statement. bypassValidation is set to bypass the collection's validator. mustMatch is the error to
// return if a statement neither finds a document nor inserts one. If mustMatch is nil, such a statement is allowed.
func (c *call) writeRows(collection string, rows mql.Stream, bypassValidation bool, mustMatch error, parse func(*mql.Row) (*statement, error)) error {
	needs := []access.Need{access.Write(collection)}
	if bypassValidation {
		needs = append(needs, access.Admin(collection))
	}
	var batch []*mql.Row
	size := 0
	flush := func() error {
		w := &write{call: c, collection: collection, needs: needs, ordered: true, bypassValidation: bypassValidation}
		err := w.run(len(batch), func(i int) *statement {
			s, err := parse(batch[i])
			if err != nil {
				return &statement{parseErr: err}
			}
			return s
		})
		if err == nil && len(w.total.Failures) > 0 {
			err = w.total.Failures[0].Error
		}
		if err == nil && w.total.N < int64(len(batch)) {
			err = mustMatch
		}
		batch, size = nil, 0
		return err
	}
	if err := c.Node.Permit(c.ctx, needs...); err != nil {
		return err
	}
	if err := rows.Each(c.ctx, func(row *mql.Row) error {
		if batch, size = append(batch, row), size+row.Size(); len(batch) < limit.BatchOperations && size < pageBytes {
			return nil
		}
		return flush()
	}); err != nil {
		return err
	}
	return flush()
}

// An $out writes its results to a temporary collection, and then renames that collection to the target's name, which
// replaces the target. If the member dies before the rename, the expiry rule named temporaryRule removes the
// temporary documents, and a later $out drops the temporary collection.
//
// The temporary collection's feed is off while the results are written. Otherwise a failed $out would leave events in
// the temporary collection's feed, which lapse erase does not search.
const (
	temporaryRule = "tmp.agg_out"
	// maxOutputs is how many $out stages can run at once in one database, since each needs one of that many names for
	// its temporary collection. An $out is cancelled after outputTimeout.
	maxOutputs    = 16
	outputTimeout = time.Hour
	// temporaryLifetime is the lifetime that temporaryRule gives a document. It is well beyond outputTimeout, so that
	// no document of a running $out expires.
	temporaryLifetime = outputTimeout + 10*time.Minute
)

// replaceCollection runs an $out. readsTarget is set if the rows may come from the target.
func (c *call) replaceCollection(name string, rows mql.Stream, readsTarget, bypassValidation bool) error {
	defer func(ctx context.Context) { c.ctx = ctx }(c.ctx)
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(c.ctx, outputTimeout)
	defer cancel()
	var target outputTarget
	if err := c.read(access.Admin(name), func(r *query.Reader) (err error) {
		if target, err = readOutputTarget(r, name, readsTarget); err == nil && readsTarget {
			err = checkRewritable(c.ctx, r, target.table)
		}
		return err
	}); err != nil {
		return err
	}
	temporary, err := c.createTemporary(target.table)
	if err != nil {
		return err
	}
	if err = c.writeRows(temporary, rows, bypassValidation, nil, func(row *mql.Row) (*statement, error) { return insertion(row.Doc) }); err == nil {
		err = c.finishTemporary(temporary, target.table)
	}
	if err == nil {
		// If the outcome of the rename is unknown, the temporary collection is not dropped. The rename may have
		// applied, and another $out may already be using the temporary name.
		err = c.rename(&pb.RenameCollection{From: temporary, To: name, DropTarget: true}, func(r *query.Reader) error {
			return target.checkUnchanged(r, readsTarget)
		})
		if err == nil || c.ctx.Err() != nil || errcode.Is(err, errcode.OutcomeUnknown) {
			return err
		}
	}
	// Drop the temporary collection even if the client has gone. If the drop fails too, the earlier error is the one
	// to report.
	c.ctx, cancel = context.WithTimeout(context.WithoutCancel(c.ctx), 10*time.Second)
	defer cancel()
	_, _ = c.drop(temporary, false)
	return err
}

// outputTarget is the target of an $out, as it was when the $out began.
type outputTarget struct {
	*table
	// erases is query.Reader.Erases. It is 0 unless the pipeline reads the target.
	erases uint64
}

func readOutputTarget(r *query.Reader, name string, readsTarget bool) (t outputTarget, err error) {
	if t.table, err = tableOf(r, name); err == nil && readsTarget {
		t.erases, err = r.Erases(name)
	}
	if err != nil {
		return t, err
	}
	return t, checkReplaceable(t.table)
}

// checkUnchanged refuses to replace the target if that would undo something that has been done to it since the $out
// began: a change of its settings, or the erase of a record that the results may hold.
func (t outputTarget) checkUnchanged(r *query.Reader, readsTarget bool) error {
	now, err := readOutputTarget(r, t.name, readsTarget)
	if err != nil {
		return err
	}
	was, is := t.settings, now.settings
	sameIndex := func(a, b *pb.Index) bool { return a.Id == b.Id }
	switch {
	case was.GetId() != is.GetId(), was.GetSchema().GetVersion() != is.GetSchema().GetVersion(), state.PolicyOf(was).GetVersion() != state.PolicyOf(is).GetVersion(),
		!slices.EqualFunc(was.GetIndexes(), is.GetIndexes(), sameIndex), was.GetFeed() != is.GetFeed(), was.GetKeysChosen() != is.GetKeysChosen():
		return code.WriteConflict.Errorf("the options, the indexes or the rules of %s have changed meanwhile", t.name)
	case now.erases != t.erases:
		return code.WriteConflict.Errorf("there has been an erase in %s since this pipeline read it; run it again", t.name)
	}
	return nil
}

// checkReplaceable refuses an $out whose target has a setting that the new collection would lack, or is a DynamoDB
// table. It also refuses every $out while the cluster is at format 1.
func checkReplaceable(t *table) error {
	switch s := t.settings; {
	case t.format < 2:
		return code.Unsupported("$out until the cluster has format 2; finish the upgrade, or use $merge")
	case s.GetCap() != nil:
		return code.Code(17152).Errorf("$out cannot replace the capped collection %s", t.name)
	case s.GetDefaultTtl()+s.GetMaxTtl()+s.GetMinRetention()+s.GetNotice()+s.GetJitter() != 0, s.GetPaused(), len(s.GetActions()) > 0, s.GetMaxBytes() != 0, s.GetSweepRate() != 0:
		return code.IllegalOperation.Errorf("%s has settings or actions of Lapse's own, which $out would lose; use $merge", t.name)
	case len(s.GetParentCollections())+len(s.GetChildCollections()) > 0:
		return code.IllegalOperation.Errorf("%s has had documents with parents or children, whose links $out would lose; use $merge", t.name)
	}
	return refuseDynamoDBTable(t.settings)
}

// startsFrom reports whether a collection is the one that the command's pipeline starts from.
func (c *call) startsFrom(collection string) bool {
	name, _ := c.subject.StringValueOK()
	source, err := c.qualify(c.db, name)
	return err == nil && source == collection
}

// joins reports whether a field of a pipeline is, or has within it, a $lookup or a $unionWith of a collection.
func (c *call) joins(field string, v bson.RawValue, collection string) bool {
	doc, isObject := v.DocumentOK()
	if option, isJoin := map[string]string{"$lookup": "from", "$unionWith": "coll"}[field]; isJoin {
		name, _ := v.StringValueOK()
		if isObject {
			name, _ = document.Field(doc, option).StringValueOK()
		}
		if joined, err := c.qualify(c.db, name); err == nil && joined == collection {
			return true
		}
	}
	if isObject || v.Type == bson.TypeArray {
		for name, inner := range document.Fields(v.Value) {
			if c.joins(string(name), inner, collection) {
				return true
			}
		}
	}
	return false
}

// checkRewritable refuses an $out onto its own source if that would lengthen the life of a document or a field. The
// results are new records, so they have no deadlines of their own, and a lifetime starts again for them.
func checkRewritable(ctx context.Context, r *query.Reader, t *table) error {
	lengthens := slices.ContainsFunc(state.PolicyOf(t.settings).GetRules(), func(rule *pb.Rule) bool { return rule.Basis == pb.Rule_BASIS_CREATION })
	var err error
	if !lengthens {
		lengthens, err = r.HasOwnDeadlines(ctx, t.name)
	}
	if lengthens {
		return code.IllegalOperation.Errorf("%s has a lifetime rule or documents with deadlines of their own, which an $out onto itself would lose; use $merge", t.name)
	}
	return err
}

// createTemporary creates the empty temporary collection of an $out, and returns its name. The new collection
// gets the options, the indexes and the rules of the $out's target, and temporaryRule besides.
func (c *call) createTemporary(target *table) (string, error) {
	db, _ := splitName(target.name)
	inUse := code.ExceededTimeLimit.Errorf("%d $out are running in %s already; try again later", maxOutputs, db)
	for i := range maxOutputs {
		name := fmt.Sprintf("%s.%s%d", db, change.TemporaryPrefix, i)
		if err := c.dropIfAbandoned(name); err != nil {
			return "", err
		}
		err := c.alter(name, func(t *table, d *pb.Define) error {
			if t.settings != nil {
				return inUse
			}
			t.Options, t.Indexes, d.Feed = target.Options, target.Indexes, pb.Feed_FEED_OFF.Enum()
			t.Options.Images = nil // Pre- and post-images need the feed, which is off. finishTemporary restores the feed and this option.
			for _, x := range target.settings.GetIndexes() {
				if x.State != pb.Index_STATE_FAILED {
					d.CreateIndexes = append(d.CreateIndexes, x.Definition)
				}
			}
			removal := &pb.Rule{Name: temporaryRule, Basis: pb.Rule_BASIS_CREATION, After: temporaryLifetime.Milliseconds()}
			d.SetRules = append(slices.Clone(state.PolicyOf(target.settings).GetRules()), removal)
			return nil
		})
		if !errors.Is(err, inUse) {
			return name, err
		}
	}
	return "", inUse
}

// finishTemporary prepares a temporary collection to replace the target. It gives the collection the target's
// feed setting and options. It also removes temporaryRule, which would otherwise expire the documents.
func (c *call) finishTemporary(name string, target *table) error {
	feed := target.settings.GetFeed()
	// FEED_KEYS is also the default. If nobody chose it for the target, set FEED_AUTO, because setting FEED_KEYS
	// would be recorded as a user's choice.
	if feed == pb.Feed_FEED_KEYS && !target.settings.GetKeysChosen() {
		feed = pb.Feed_FEED_AUTO
	}
	if err := c.alter(name, func(_ *table, d *pb.Define) error {
		d.Feed = &feed
		return nil
	}); err != nil {
		return err
	}
	return c.alter(name, func(t *table, d *pb.Define) error {
		t.amend(target.Options, d)
		d.ClearRules = []string{temporaryRule}
		return nil
	})
}

// dropIfAbandoned drops a temporary collection that an earlier $out has left behind. That is a collection that still
// has temporaryRule, and whose policy was set more than temporaryLifetime ago. No $out runs for that long.
func (c *call) dropIfAbandoned(name string) error {
	t, err := c.inspect(name)
	if err == nil && t.rule(temporaryRule) != nil && state.PolicyOf(t.settings).Since+temporaryLifetime.Milliseconds() < int64(c.Node.Now()) {
		_, err = c.drop(name, false)
	}
	return err
}
