package mql

import (
	"cmp"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// unsupportedStages names the feature behind some of the stages that Lapse lacks.
var unsupportedStages = map[string]string{
	"$geoNear": "geospatial queries ($geoNear)", "$search": "text search ($search)", "$vectorSearch": "vector search ($vectorSearch)",
	"$setWindowFields": "window functions ($setWindowFields)",
}

// Reshape parses stages that each work on one document at a time. The resulting function returns nil for a
// document that a $match leaves out.
func (p *Parser) Reshape(stages Stages) (Reshape, error) {
	parsed, err := mapOrFail(stages, p.reshape)
	return func(doc bson.Raw) (_ bson.Raw, err error) {
		for i := 0; i < len(parsed) && doc != nil && err == nil; i++ {
			doc, err = parsed[i](doc)
		}
		return doc, err
	}, err
}

func (p *Parser) reshape(s Stage) (Reshape, error) {
	doc, isObject := s.Argument.DocumentOK()
	switch s.Name {
	case "$match":
		if isObject {
			return p.match(doc)
		}
	case "$project":
		if value.Count(doc) > 0 {
			return (&projection{Parser: p}).parse(doc)
		}
	case "$addFields", "$set":
		if isObject {
			return (&projection{Parser: p, adding: true}).parse(doc)
		}
	case "$unset":
		if fields := unsetFields(s.Argument); fields != nil {
			return (&projection{Parser: p}).parse(fields)
		}
	case "$replaceRoot":
		if root := document.Field(doc, "newRoot"); root.Type != 0 && value.Count(doc) == 1 {
			return p.replacement(root)
		}
	case "$replaceWith":
		return p.replacement(s.Argument)
	default:
		return nil, code.Unsupported("%s", cmp.Or(unsupportedStages[s.Name], fmt.Sprintf("the pipeline stage %.40s here", s.Name)))
	}
	return nil, code.FailedToParse.Errorf("the stage is malformed: %s", value.Abbreviate(value.With(s.Name, s.Argument).Raw()))
}

func (p *Parser) match(spec bson.Raw) (Reshape, error) {
	f, err := p.Filter(spec)
	return func(doc bson.Raw) (bson.Raw, error) {
		if matched, err := f.Match(doc); !matched {
			return nil, err
		}
		return doc, nil
	}, err
}

// unsetFields returns the projection that a $unset stands for; nil if it is malformed.
func unsetFields(names bson.RawValue) bson.Raw {
	if names.Type != bson.TypeArray {
		names = value.Array(names)
	}
	var fields value.Doc
	for _, v := range value.Elements(names) {
		name, _ := v.StringValueOK()
		if document.ValidatePath(name) != nil {
			return nil
		}
		fields.Add(name, value.Int(0))
	}
	if fields.Size() == 0 {
		return nil
	}
	return fields.Raw()
}

func (p *Parser) replacement(v bson.RawValue) (Reshape, error) {
	e, err := p.Parse(v)
	return func(doc bson.Raw) (bson.Raw, error) {
		root, err := e.Evaluate(doc)
		if err == nil && root.Type != bson.TypeEmbeddedDocument {
			err = code.Code(40228).Errorf("the new root is not an object")
		}
		return root.Value, err
	}, err
}
