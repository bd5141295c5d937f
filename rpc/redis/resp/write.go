package resp

import (
	"bufio"
	"slices"
	"strconv"
	"strings"
)

// Version is a version of the protocol: 2 or 3.
type Version int

// lineBreaks replaces line breaks with spaces. An error may quote a client's text, which must not
// end the error's line.
var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

// Write encodes a reply. It returns no error, because w keeps any error and returns it from Flush.
func (version Version) Write(w *bufio.Writer, v Value) {
	resp3 := version == 3
	switch {
	case v.Kind == KindNone:
	case resp3 && (v.Kind == KindNull || v.Kind == KindNullArray):
		writeLine(w, "_", "")
	case v.Kind == KindNull:
		writeNumber(w, '$', -1)
	case v.Kind == KindNullArray:
		writeNumber(w, '*', -1)
	case v.Kind == KindStatus:
		writeLine(w, "+", lineBreaks.Replace(v.Text))
	case v.Kind == KindError:
		writeLine(w, "-", lineBreaks.Replace(v.Text))
	case v.Kind == KindInteger:
		writeNumber(w, ':', v.Int)
	case resp3 && v.Kind == KindDouble:
		writeLine(w, ",", v.Text)
	case resp3 && v.Kind == KindVerbatim:
		const format = "txt:"
		writeNumber(w, '=', len(format)+len(v.Text))
		writeLine(w, format, v.Text)
	case v.Kind == KindBulk, v.Kind == KindDouble, v.Kind == KindVerbatim:
		writeNumber(w, '$', len(v.Text))
		writeLine(w, "", v.Text)
	case resp3 && v.Kind == KindPairs:
		writeNumber(w, '*', len(v.Items)/2)
		for pair := range slices.Chunk(v.Items, 2) {
			version.Write(w, Array(pair...))
		}
	default:
		version.writeAggregate(w, v)
	}
}

func (version Version) writeAggregate(w *bufio.Writer, v Value) {
	switch resp3 := version == 3; {
	case resp3 && v.Kind == KindMap:
		writeNumber(w, '%', len(v.Items)/2)
	case resp3 && v.Kind == KindSet:
		writeNumber(w, '~', len(v.Items))
	case resp3 && v.Kind == KindPush:
		writeNumber(w, '>', len(v.Items))
	default:
		writeNumber(w, '*', len(v.Items))
	}
	for _, item := range v.Items {
		version.Write(w, item)
	}
}

// BeginArray writes the start of an array, whose elements the caller then writes one by one.
func BeginArray(w *bufio.Writer, length int) { writeNumber(w, '*', length) }

func writeLine(w *bufio.Writer, prefix, text string) {
	for _, part := range [...]string{prefix, text, "\r\n"} {
		_, _ = w.WriteString(part) // Flush returns any error.
	}
}

func writeNumber[N int | int64](w *bufio.Writer, mark byte, n N) {
	line := strconv.AppendInt(append(w.AvailableBuffer(), mark), int64(n), 10)
	_, _ = w.Write(append(line, "\r\n"...)) // Flush returns any error.
}
