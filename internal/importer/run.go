package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/limit"
)

// Run imports a file. The Summary is accurate even if there is an error, except that it leaves out a request that
// ended in [client.ErrOutcomeUnknown]. The callbacks of the options run on the caller's goroutine.
func Run(ctx context.Context, db *client.DB, in io.Reader, o Options) (Summary, error) {
	s := &sender{Options: &o, collection: db.Collection(o.Collection), summary: Summary{Causes: map[Cause]int{}}, children: map[string]bool{}}
	err := s.run(ctx, in)
	if err != nil && ctx.Err() != nil && !errors.Is(err, client.ErrOutcomeUnknown) {
		err = ErrInterrupted
	}
	if err == nil && s.summary.Rows() == 0 {
		o.Remark("warning: the file has no rows")
	}
	if s.withDeadlineFromRule > 0 {
		o.Remark(fmt.Sprintf("%d of the records had their deadline from a rule, and %s has none that expires them by then, so it is now their own", s.withDeadlineFromRule, o.Collection))
	}
	if s.withFieldDeadlineFromRule > 0 {
		o.Remark(fmt.Sprintf("%d of the records had a field's deadline from a rule, and %s has none that unsets the field by then, so it is now the field's own", s.withFieldDeadlineFromRule, o.Collection))
	}
	if s.withoutRetention > 0 {
		o.Remark(fmt.Sprintf("warning: %d of the records were within a minimum retention that %s does not give them. Their own deadlines are put off until its end, "+
			"but they can be changed or removed before then; to prevent that: lapse collection set %[2]s --min-retention D", s.withoutRetention, o.Collection))
	}
	if s.withoutDeadlineField > 0 && o.Deadline == nil {
		o.Remark(fmt.Sprintf("warning: %d of the records have no %s, and so no deadline but the collection's; --ttl gives such rows one", s.withoutDeadlineField, o.ExpiresField))
	}
	return s.summary, errors.Join(err, s.scratch.close())
}

// batch is a group of records that are sent together. bytes is how much of the file had been read by its last
// record.
type batch struct {
	records []*record
	bytes   int64
	// end is set in the last batch. It is io.EOF if the whole file was read.
	end error
}

func (s *sender) run(ctx context.Context, in io.Reader) error {
	rules, err := fetchRules(ctx, s.collection)
	if err == nil {
		err = checkDumpTTL(s.Options, rules)
	}
	if err == nil && s.DryRun {
		s.unique, err = fetchUnique(ctx, s.collection)
	}
	if err != nil {
		return err
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	file := interruptible(ctx, in)
	r, err := newReader(file, s.Options, rules)
	if err != nil {
		return err
	}
	for _, warning := range rules.unusedTimes(s.Options) {
		s.Remark(warning)
	}
	batches := make(chan batch, 2)
	reading.Go(func() { r.readAhead(ctx, file, batches) })
	var b batch
	progress := func() { s.Progress(b.bytes, s.summary.Rows()) }
	for b.end == nil {
		select {
		case <-ctx.Done():
			return ErrInterrupted
		case b = <-batches:
		}
		for _, record := range b.records {
			if err := s.add(ctx, record); err != nil {
				return err
			}
		}
		if err := s.flush(ctx); err != nil {
			return err
		}
		progress()
	}
	for _, remark := range r.source.finalRemarks() {
		s.Remark(remark)
	}
	if !errors.Is(b.end, io.EOF) {
		return b.end
	}
	return s.retry(ctx, progress)
}

func (r *reader) readAhead(ctx context.Context, file *input, batches chan<- batch) {
	for {
		var b batch
		for size := 0; b.end == nil && len(b.records) < limit.BatchOperations && size < batchBytes; {
			var rec *record
			if rec, b.end = r.next(); b.end == nil {
				b.records, size = append(b.records, rec), size+rec.size()
			}
		}
		b.bytes = file.bytes
		select {
		case <-ctx.Done():
			return
		case batches <- b:
		}
		if b.end != nil {
			return
		}
	}
}

// input is a reader of a file that counts the bytes read, and fails once the context given to interruptible has
// ended.
type input struct {
	pipe  *io.PipeReader
	bytes int64
}

func interruptible(ctx context.Context, in io.Reader) *input {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ErrInterrupted) })
	// A read of a terminal or a pipe cannot be cancelled, so this goroutine may remain until the process ends.
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	return &input{pipe: r}
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.pipe.Read(p)
	in.bytes += int64(n)
	return n, err
}
