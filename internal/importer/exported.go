package importer

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
)

type exportedName struct {
	Collection string `json:"collection"`
	Key        string `json:"key"`
	KeyBase64  []byte `json:"key_base64"`
}

func (n exportedName) key() string { return cmp.Or(n.Key, string(n.KeyBase64)) }

// exported is a line of `lapse export`.
type exported struct {
	exportedName
	Value         jsontext.Value `json:"value"`
	ValueBase64   []byte         `json:"value_base64"`
	CreatedAt     time.Time      `json:"created_at"`
	UpdatedAt     time.Time      `json:"updated_at"`
	ExpiresAt     time.Time      `json:"expires_at"`
	OwnExpiresAt  time.Time      `json:"own_expires_at"`
	Rule          string         `json:"rule"`
	Parent        *exportedName  `json:"parent"`
	Held          bool           `json:"held"`
	HoldInherited bool           `json:"hold_inherited"`
	Holds         []exportedHold `json:"holds"`

	OwnFieldDeadlines map[string]time.Time    `json:"own_field_deadlines"`
	FieldDeadlines    []exportedFieldDeadline `json:"field_deadlines"`
	RetainedUntil     time.Time               `json:"retained_until"`
	Ancestor          *exportedName           `json:"ancestor"`

	opaque []byte
	// archived is set for a line of an archive, which has no deadline, parent or hold to restore.
	archived bool
}

// exportedFieldDeadline says when a rule was to unset some fields.
type exportedFieldDeadline struct {
	Fields    []string  `json:"fields"`
	ExpiresAt time.Time `json:"expires_at"`
	Rule      string    `json:"rule"`
}

type exportedHold struct {
	Name   string    `json:"name"`
	Reason string    `json:"reason"`
	SetAt  time.Time `json:"set_at"`
	SetBy  struct {
		Root      bool   `json:"root"`
		TokenID   string `json:"token_id"`
		TokenName string `json:"token_name"`
	} `json:"set_by"`
}

func (e *exported) holds() (holds []client.Hold) {
	for _, h := range e.Holds {
		holds = append(holds, client.Hold{Name: h.Name, Reason: h.Reason, SetAt: h.SetAt, SetBy: client.Actor(h.SetBy)})
	}
	return holds
}

// isExported reports whether a row is a line of an export. A key and a value are not enough to tell, since a
// user's own rows may have those.
func (m members) isExported() bool {
	return m["own_expires_at"] != nil && m["created_at"] != nil &&
		(m["key"] != nil || m["key_base64"] != nil) && (m["value"] != nil || m["value_base64"] != nil)
}

func readExported(line []byte) (e *exported, doc bson.Raw, err error) {
	e = &exported{}
	err = json.Unmarshal(line, e, json.RejectUnknownMembers(true))
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return nil, nil, fmt.Errorf("%.80q is not as lapse export writes it; to import the lines as plain documents, give --format json",
			cmp.Or(wrong.JSONPointer.LastToken(), "the row"))
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, nil, fmt.Errorf("the JSON is not valid at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	if err == nil {
		doc, err = e.readValue()
	}
	return e, doc, err
}

// readValue returns the record's document, or else sets its opaque body.
func (e *exported) readValue() (doc bson.Raw, err error) {
	switch kind := e.Value.Kind(); {
	case kind == '{' && e.ValueBase64 == nil:
		doc, err = document.FromJSON(e.Value)
	case kind == '"' && e.ValueBase64 == nil:
		e.opaque, err = jsontext.AppendUnquote(nil, e.Value)
	case e.Value == nil && e.ValueBase64 != nil:
		e.opaque = e.ValueBase64
	default:
		err = errors.New("an exported record needs either a value that is an object or text, or a value_base64")
	}
	e.Value = nil
	return doc, err
}
