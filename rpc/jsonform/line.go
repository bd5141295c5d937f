// Package jsonform has the JSON in which users get records, events, rules, receipts and audit entries: from the command
// line with --json, from the HTTP API, in a webhook's request, and in an archive. Programs depend on these shapes, so a
// JSON field is never renamed or removed.
//
// The server fills them from the public messages, with the functions whose names start with From. The command line
// fills them from the types of the Go client. It is internal to Lapse, and not for other programs to import.
package jsonform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/model/document"
)

// AppendLine appends a value as one line of JSON, with its newline. The line is safe to print on a terminal.
func AppendLine(line []byte, v any) ([]byte, error) {
	out := bytes.NewBuffer(line)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return line, err
	}
	// The encoder has escaped the control characters below the space. So only a line that has DEL (unicode.MaxASCII) or
	// a byte outside ASCII can need more escaping.
	added := out.Bytes()[len(line):]
	for _, b := range added {
		if b >= unicode.MaxASCII {
			return append(line, Printable(string(added), "\n")...), nil
		}
	}
	return out.Bytes(), nil
}

// Printable escapes, as JSON would, the characters that a terminal might interpret or hide, except those in keep.
func Printable(text, keep string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(keep, r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// Time formats a time, and returns nil for the zero time.
func Time(t time.Time) *string {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC().Format(document.TimeLayout))
}

func fromTime(t *timestamppb.Timestamp) *string {
	if t == nil {
		return nil
	}
	return Time(t.AsTime())
}

// Body returns a body as a JSON value or, if it is opaque bytes that are not UTF-8, as those bytes. For a document,
// data must already be JSON.
func Body(data []byte, isDocument bool) (value any, notUTF8 []byte) {
	switch {
	case isDocument:
		return json.RawMessage(data), nil
	case utf8.Valid(data):
		return string(data), nil
	}
	return nil, data
}

// enumWord returns the name of an enum's value in lower case, without its prefix.
func enumWord(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
