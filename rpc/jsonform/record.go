package jsonform

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// Key is a record's key: as text if it is UTF-8, and otherwise in base64. Other types embed it, so that its field
// appears among theirs.
type Key struct {
	Text   string `json:"key,omitempty"`
	Base64 []byte `json:"key_base64,omitempty"`
}

// NewKey returns the Key for any bytes.
func NewKey(key string) Key {
	if utf8.ValidString(key) {
		return Key{Text: key}
	}
	return Key{Base64: []byte(key)}
}

// Name names a record in any collection.
type Name struct {
	Collection string `json:"collection"`
	Key
}

// NewName returns a Name, or nil if collection is empty.
func NewName(collection, key string) *Name {
	if collection == "" {
		return nil
	}
	return &Name{collection, NewKey(key)}
}

func fromName(name *lapsev1.RecordName) *Name {
	return NewName(name.GetCollection(), string(name.GetKey()))
}

// Record is a record as lapse get --json prints it.
type Record struct {
	Key
	Value           any             `json:"value,omitempty"`
	ValueBase64     []byte          `json:"value_base64,omitempty"`
	Revision        uint64          `json:"revision"`
	CreatedRevision uint64          `json:"created_revision"`
	CreatedAt       *string         `json:"created_at"`
	UpdatedAt       *string         `json:"updated_at"`
	ExpiresAt       *string         `json:"expires_at"`
	TTLMillis       *int64          `json:"ttl_ms"`
	Rule            string          `json:"rule,omitempty"`
	Ancestor        *Name           `json:"ancestor,omitempty"`
	Parent          *Name           `json:"parent,omitempty"`
	Held            bool            `json:"held,omitempty"`
	HoldInherited   bool            `json:"hold_inherited,omitempty"`
	Holds           []Hold          `json:"holds,omitempty"`
	RetainedUntil   *string         `json:"retained_until,omitempty"`
	FieldDeadlines  []FieldDeadline `json:"field_deadlines,omitempty"`
	Problem         string          `json:"problem,omitempty"`
	Expired         bool            `json:"expired,omitempty"`
	Cursor          string          `json:"cursor,omitempty"`
}

// FieldDeadline says when some fields of a record will be unset. Rule is empty if the deadline was given by
// a write, and not by a rule.
type FieldDeadline struct {
	Fields    []string `json:"fields"`
	ExpiresAt *string  `json:"expires_at"`
	Rule      string   `json:"rule,omitempty"`
}

// Hold is a legal hold.
type Hold struct {
	Name     string          `json:"name"`
	Reason   string          `json:"reason"`
	SetAt    *string         `json:"set_at"`
	SetBy    *Actor          `json:"set_by"`
	ByFilter bool            `json:"by_filter,omitempty"`
	Where    json.RawMessage `json:"where,omitempty"`
	Imported bool            `json:"imported,omitempty"`
}

// Actor identifies the caller who placed a hold, or who took an audited action.
type Actor struct {
	Root      bool   `json:"root,omitempty"`
	TokenID   string `json:"token_id,omitempty"`
	TokenName string `json:"token_name,omitempty"`
}

func fromActor(a *lapsev1.Actor) Actor {
	return Actor{Root: a.GetRoot(), TokenID: a.GetTokenId(), TokenName: a.GetTokenName()}
}

// FromRecord converts a record. TTLMillis, the time that it has left, is counted from the time in the
// reply's header.
func FromRecord(header *lapsev1.Header, r *lapsev1.Record) Record {
	out := Record{
		Key: NewKey(string(r.Key)), Revision: r.Revision, CreatedRevision: r.CreatedRevision, Cursor: r.Cursor,
		CreatedAt: fromTime(r.CreatedAt), UpdatedAt: fromTime(r.UpdatedAt), ExpiresAt: fromTime(r.ExpiresAt),
		Rule: r.GetRule(), Ancestor: fromName(r.GetAncestor()), Parent: fromName(r.Parent),
		Held: r.Held, HoldInherited: r.HoldInherited, RetainedUntil: fromTime(r.RetainedUntil), Problem: r.Problem, Expired: r.Expired,
	}
	if r.ExpiresAt != nil {
		out.TTLMillis = new(max(r.ExpiresAt.AsTime().UnixMilli()-header.GetNow().AsTime().UnixMilli(), 0))
	}
	for _, h := range r.Holds {
		out.Holds = append(out.Holds, FromHold(h))
	}
	for _, f := range r.FieldDeadlines {
		out.FieldDeadlines = append(out.FieldDeadlines, FieldDeadline{f.Fields, fromTime(f.ExpiresAt), f.Rule})
	}
	out.Value, out.ValueBase64 = fromValue(r.Value)
	return out
}

// FromHold converts a legal hold.
func FromHold(h *lapsev1.LegalHold) Hold {
	out := Hold{Name: h.Name, Reason: h.Reason, SetAt: fromTime(h.SetAt), ByFilter: h.ByFilter, Where: json.RawMessage(h.Filter.GetJson()), Imported: h.Imported}
	if by := fromActor(h.SetBy); by != (Actor{}) {
		out.SetBy = &by
	}
	return out
}

func fromValue(v *lapsev1.Value) (value any, notUTF8 []byte) {
	switch kind := v.GetKind().(type) {
	case *lapsev1.Value_Json:
		return Body([]byte(kind.Json), true)
	case *lapsev1.Value_Bson:
		return Body(document.ToJSON(kind.Bson), true)
	case *lapsev1.Value_Raw:
		return Body(kind.Raw, false)
	}
	return nil, nil
}
