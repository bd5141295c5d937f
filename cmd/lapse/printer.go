package main

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/lapse/lapse/rpc/jsonform"
)

// printer writes a command's output. flush reports the first write that failed.
type printer struct {
	json   bool
	out    *bufio.Writer
	errOut io.Writer
	err    error
}

func (p *printer) start(out, errOut io.Writer) { p.out, p.errOut = bufio.NewWriter(out), errOut }

func (p *printer) recordError(err error) {
	if p.err == nil && err != nil {
		p.err = exitError{exitUsage, fmt.Errorf("cannot write the output: %w", err)}
	}
}

func (p *printer) failed() bool { return p.err != nil }

func (p *printer) flush() error {
	p.recordError(p.out.Flush())
	return p.err
}

func (p *printer) printf(format string, args ...any) {
	_, err := fmt.Fprintf(p.out, format, args...)
	p.recordError(err)
}

// remark writes a message to standard error, after flushing the output.
func (p *printer) remark(format string, args ...any) {
	p.recordError(p.out.Flush())
	_, _ = fmt.Fprintf(p.errOut, "lapse: "+format+"\n", args...)
}

func (p *printer) object(v any) {
	line, err := jsonform.AppendLine(nil, v)
	p.recordError(err)
	p.printf("%s", line)
}

// result prints a command's result, unless err is set: the object with --json, and otherwise a line of text. It
// returns err.
func (p *printer) result(err error, object any, format string, args ...any) error {
	if err == nil && p.json {
		p.object(object)
	} else if err == nil {
		p.printf(format+"\n", args...)
	}
	return err
}

// table aligns rows, which hold no tabs or line breaks.
func (p *printer) table(rows [][]string) {
	w := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // Flush reports any error.
	}
	p.recordError(w.Flush())
}

// printable escapes, as JSON would, what a terminal might act on or hide,
// except the characters in keep.
func printable(text, keep string) string { return jsonform.Printable(text, keep) }

// quoted returns a user's bytes as they are if that is safe and plain, and otherwise in quotes.
func quoted(text string) string {
	if text == "" || text[0] == '"' || text != strings.TrimSpace(text) || !utf8.ValidString(text) || text != printable(text, "") {
		return strconv.Quote(text)
	}
	return text
}

// timeJSON formats a time for JSON, and returns nil for the zero time.
func timeJSON(t time.Time) *string { return jsonform.Time(t) }

func itoa(n uint64) string { return strconv.FormatUint(n, 10) }
