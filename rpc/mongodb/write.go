package mongodb

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/update"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

// errorBytes bounds the size of the errors in a reply. Once they exceed it, each further error has only its
// code.
const errorBytes = 1 << 20

// write is a command that changes documents, a few at a time. The change of each document is atomic, and the
// command as a whole is not.
type write struct {
	*call
	collection string
	needs      []access.Need
	// ordered is set if the first error ends the write. bypassValidation is set if the validator is not to be run.
	ordered, bypassValidation bool
	// statementParser has the variables of the command's option let. Each statement is parsed by a copy of it.
	statementParser mql.Parser
	total           writeResult
}

// beginWrite finishes reading the arguments, and returns the command as a write.
func (c *call) beginWrite() (w *write, err error) {
	w = &write{call: c, ordered: c.flagOr("ordered", true), bypassValidation: c.flag("bypassDocumentValidation")}
	w.statementParser = *c.parser()
	c.fail(w.statementParser.Let(c.object("let")))
	w.collection, err = c.collection()
	if w.needs = []access.Need{access.Write(w.collection)}; w.bypassValidation {
		w.needs = append(w.needs, access.Admin(w.collection))
	}
	return w, err
}

// writeEach runs the statements in the command's field named array, such as "updates".
func (c *call) writeEach(array string, parse func(*write, bson.Raw) (*statement, error)) (*value.Doc, error) {
	specs := append(c.objects(array), c.request.Sequences[array]...)
	w, err := c.beginWrite()
	if err != nil {
		return nil, err
	}
	if len(specs) == 0 || len(specs) > wire.MaxDocuments {
		return nil, code.InvalidLength.Errorf("%s takes 1 to %d %s, not %d", c.name, wire.MaxDocuments, array, len(specs))
	}
	if err := w.run(len(specs), func(i int) *statement {
		s, err := parse(w, specs[i])
		if err != nil {
			return &statement{parseErr: err}
		}
		return s
	}); err != nil {
		return nil, err
	}
	return w.reply(), nil
}

func (w *write) reply() *value.Doc {
	reply := value.With("n", value.Int(w.total.N))
	if w.name == "update" {
		reply.Add("nModified", value.Int(w.total.Modified))
	}
	var upserted, failures value.List
	for _, u := range w.total.Upserted {
		upserted.Add(value.With("index", value.Int(int64(u.Index))).Add("_id", u.ID).Value())
	}
	for _, f := range w.total.Failures {
		failures.Add(value.With("index", value.Int(int64(f.Index))).Extend(errorFields(f.Error).Raw()).Value())
	}
	if upserted.Len() > 0 {
		reply.Add("upserted", upserted.Value())
	}
	if failures.Len() > 0 {
		reply.Add("writeErrors", failures.Value())
	}
	return reply
}

func insert(c *call) (*value.Doc, error) {
	return c.writeEach("documents", func(_ *write, doc bson.Raw) (*statement, error) { return insertion(doc) })
}

func updateMatching(c *call) (*value.Doc, error) {
	return c.writeEach("updates", func(w *write, spec bson.Raw) (*statement, error) {
		a, p := newArguments("update.updates", spec), new(w.statementParser)
		a.require("q", "u")
		a.refuse("c")
		s := &statement{upsert: a.flag("upsert"), many: a.flag("multi")}
		change, filters := a.take("u"), a.objects("arrayFilters")
		err := w.parseSelection(s, p, a, a.object("q"), a.object("sort"))
		if err == nil {
			s.update, err = update.Parse(p, change, filters, s.filter)
		}
		if err == nil && s.many && (s.update.Replaces() || len(s.sort) > 0) {
			err = code.FailedToParse.Errorf("an update of many documents cannot be a replacement, or have a sort")
		}
		return s, err
	})
}

func deleteMatching(c *call) (*value.Doc, error) {
	return c.writeEach("deletes", func(w *write, spec bson.Raw) (*statement, error) {
		a := newArguments("delete.deletes", spec)
		a.require("q", "limit")
		limit := a.count("limit")
		if limit > 1 {
			a.fail(code.FailedToParse.Errorf("the limit of a delete is 0 or 1"))
		}
		s := &statement{many: limit == 0}
		return s, w.parseSelection(s, new(w.statementParser), a, a.object("q"), nil)
	})
}

// parseSelection finishes reading a statement's arguments, and sets which documents the statement selects.
func (w *write) parseSelection(s *statement, p *mql.Parser, a *arguments, match, order bson.Raw) (err error) {
	if given := a.collation(); given != nil {
		p.Collation = given
	}
	if s.hint, s.lockKey = a.hint(), match; a.done() != nil {
		return a.err
	}
	if s.many && w.retryID != nil {
		return code.InvalidOptions.Errorf("a write to many documents cannot be retried, and so takes no txnNumber")
	}
	if s.selection, err = newSelection(p, w.collection, match); err != nil {
		return err
	}
	s.key = s.onlyKey()
	if s.sort, err = p.Sort(order); len(s.sort) > 0 {
		s.lockKey = appendWithoutUpperBounds(nil, match)
	}
	return err
}

func findAndModify(c *call) (*value.Doc, error) {
	s, p := &statement{upsert: c.flag("upsert"), showsNew: c.flag("new")}, c.queryParser()
	change, filters := c.typed("update", bson.TypeEmbeddedDocument, bson.TypeArray), c.objects("arrayFilters")
	match, order, fields, removes := c.object("query"), c.object("sort"), c.object("fields"), c.flag("remove")
	// beginWrite refuses any argument that has not been taken, so the hint is taken here, and not by target.
	hint := c.hint()
	w, err := c.beginWrite()
	if err != nil {
		return nil, err
	}
	if removes == (change.Type != 0) || removes && (s.upsert || s.showsNew || filters != nil) {
		return nil, code.FailedToParse.Errorf("findAndModify takes either an update, or remove without upsert, new or arrayFilters")
	}
	if err = w.parseSelection(s, p, c.arguments, match, order); err == nil && !removes {
		s.update, err = update.Parse(p, change, filters, s.filter)
	}
	if s.hint = hint; err == nil {
		s.show, err = p.Projection(fields, s.filter)
	}
	if err == nil {
		err = w.run(1, func(int) *statement { return s })
	}
	switch {
	case err != nil:
		return nil, err
	case len(w.total.Failures) > 0:
		return nil, w.total.Failures[0].Error
	}
	last := value.With("n", value.Int(w.total.N))
	if !removes {
		last.Add("updatedExisting", value.Bool(w.total.N > 0 && len(w.total.Upserted) == 0))
	}
	for _, u := range w.total.Upserted {
		last.Add("upserted", u.ID)
	}
	return value.With("lastErrorObject", last.Value()).Add("value", value.OrNull(value.Object(w.total.Returned))), nil
}
