package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/importer"
	"github.com/lapse/lapse/internal/importer/foreign"
)

func importCommand() *cobra.Command {
	s := newSession("import COLL FILE", "Load records from JSON, CSV, or an export of Lapse, MongoDB or DynamoDB",
		`  lapse import codes codes.csv --key email --ttl 30d --dry-run
  lapse import sessions sessions.json.gz --expires-field expires_at
  lapse export carts | lapse import carts - --addr other:7400`)
	s.Long = s.Short + `.

FILE may be gzipped, and - is standard input. Its format is told from its content.
It may be a .bson file of mongodump, or JSON that the aws command prints or takes.
It may also be a file of an action's archive, or a directory of those.
Without --key, the key is that of an exported record, or else the field _id.
A DynamoDB table has its own, and needs no --key.
Each bad row is named and makes the exit status 2; the others are imported.
It is safe to run an import again.`
	o := s.importFlags()
	return s.withAction(func(ctx context.Context, args []string) error {
		o.Collection, o.FileName = args[0], args[1]
		in, size, name := s.InOrStdin(), int64(-1), "standard input"
		if args[1] != "-" {
			file, err := os.Open(args[1])
			if err != nil {
				return exitError{exitUsage, fmt.Errorf("cannot read the file: %w", err)}
			}
			defer func() { _ = file.Close() }() // It was only read.
			in, name = file, args[1]
			if info, err := file.Stat(); err == nil && info.IsDir() {
				tree, err := importer.OpenArchiveTree(os.DirFS(name))
				if tree == nil {
					return exitError{exitUsage, fmt.Errorf("%s: %w", name, cmp.Or(err, foreign.DirectoryError(os.DirFS(name), name)))}
				}
				in, size = tree, tree.Size
			}
		}
		isStream := args[1] == "-"
		if file, ok := in.(*os.File); ok {
			info, err := file.Stat()
			if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
				size = info.Size()
			}
			isStream = isStream || err == nil && !info.Mode().IsRegular()
		}
		if isStream {
			in = &nonEmptyReader{in: in}
		}
		if err := s.dial(ctx); err != nil {
			return err
		}
		summary, err := s.importWithProgress(ctx, in, size, *o)
		if err == nil || summary.Line > 0 {
			s.importSummary(o, summary, err == nil)
		}
		return importError(name, o, summary, err)
	})
}

// nonEmptyReader fails if its input is empty. In a pipe, that is the only sign that the command before has failed.
type nonEmptyReader struct {
	in    io.Reader
	begun bool
}

func (r *nonEmptyReader) Read(p []byte) (int, error) {
	n, err := r.in.Read(p)
	if r.begun = r.begun || n > 0; !r.begun && errors.Is(err, io.EOF) {
		err = errors.New("it is empty, as when the command before the pipe has failed; if no rows are to be expected, save them to a file and import that")
	}
	return n, err
}

// importWithProgress runs an import, with a progress bar if there is a terminal for it.
func (s *session) importWithProgress(ctx context.Context, in io.Reader, size int64, o importer.Options) (importer.Summary, error) {
	o.Remark, o.Progress = func(text string) { s.remark("%s", printable(text, "")) }, func(int64, int) {}
	if onTerminal(s.errOut) {
		bar := progressbar.NewOptions64(size, progressbar.OptionSetWriter(s.errOut), progressbar.OptionShowBytes(true), progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
		// A bar that cannot be drawn is no reason to stop.
		defer func() { _ = bar.Clear() }()
		remark := o.Remark
		o.Remark = func(text string) {
			_ = bar.Clear()
			remark(text)
		}
		o.Progress = func(bytes int64, rows int) {
			if size > 0 {
				bytes = min(bytes, size-1) // A full bar is not redrawn, and rows that wait for a parent may remain.
			}
			bar.Describe(counted(rows, "row"))
			_ = bar.Set64(bytes)
		}
	}
	return importer.Run(ctx, s.db, in, o)
}

func counted(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func (p *printer) importSummary(o *importer.Options, s importer.Summary, complete bool) {
	if p.json {
		p.object(struct {
			Collection string `json:"collection"`
			importer.Summary
			DryRun   bool `json:"dry_run"`
			Complete bool `json:"complete"`
		}{o.Collection, s, o.DryRun, complete})
		return
	}
	written, comma := "written", func(n int) string { return humanize.Comma(int64(n)) }
	if o.DryRun {
		written = "would be written"
	}
	p.printf("%s: %s %s", quoted(o.Collection), comma(s.Written), written)
	if s.Present > 0 {
		p.printf(", %s already present", comma(s.Present))
	}
	if s.Skipped > 0 {
		p.printf(", %s skipped", comma(s.Skipped))
	}
	p.printf(", %s already expired, %s refused", comma(s.Expired), comma(s.Refused))
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(s.Causes)) {
		causes = append(causes, fmt.Sprintf("%s: %s", cause, comma(s.Causes[cause])))
	}
	if causes != nil {
		p.printf(" (%s)", strings.Join(causes, ", "))
	}
	if o.DryRun {
		p.printf("; this was a dry run")
	}
	p.printf("\n")
}

// importError says how far an import got, and what to do next.
func importError(file string, o *importer.Options, s importer.Summary, err error) error {
	next := "It is safe to run it again"
	switch {
	case o.DryRun:
		next = "Nothing was written"
	case o.OnConflict == client.Fail:
		next = "To go on, run it again with --on-conflict skip"
	}
	if err == nil && s.Refused > 0 {
		return exitError{exitUsage, fmt.Errorf("%s: %s refused, as named above. %s", file, counted(s.Refused, "row"), next)}
	}
	if err == nil {
		return nil
	}
	status, _ := exitStatus(err)
	if errors.Is(err, importer.ErrConflict) {
		status = exitNo
	}
	reached := fmt.Sprintf("The import stopped after %s, at %s", counted(s.Rows(), "row"), s.Place())
	if s.Waiting > 0 {
		reached += fmt.Sprintf(", with %s still waiting for a parent", humanize.Comma(int64(s.Waiting)))
	}
	if errors.Is(err, client.ErrOutcomeUnknown) {
		reached += "; some of the next rows may have been written"
	} else if s.Line == 0 {
		return exitError{status, fmt.Errorf("%s: %w. Nothing was written", file, err)}
	}
	return exitError{status, fmt.Errorf("%s: %w. %s. %s", file, err, reached, next)}
}
