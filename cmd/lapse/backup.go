package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/backup"
)

func backupCommand() *cobra.Command {
	s := newSession("backup FILE", "Copy the whole cluster, as of one instant, to a file",
		`  lapse backup monday.lapse
  lapse backup - | ssh vault 'umask 077; cat > next.lapse'`)
	s.Long = `Copy the whole state of a running cluster, as of one instant, to FILE or, for -,
to standard output. The file gets its name only once it has been read back whole,
and only its owner can read it. It is compressed, and not encrypted.`
	overwrite := s.Flags().Bool("overwrite", false, "replace FILE if it exists")
	return s.runs(func(ctx context.Context, args []string) error {
		path := args[0]
		if path == "-" {
			return s.backUpToOutput(ctx)
		}
		var b client.Backup
		err := saveFile(path, *overwrite, func(file *os.File) (err error) {
			if b, err = s.backUp(ctx, file); err != nil {
				return err
			}
			return s.readBack(ctx, file, b)
		})
		switch {
		case err != nil:
		case s.json:
			s.object(backupJSON{path, b.ClusterID, timeJSON(b.Time), b.Revision, b.Bytes})
		default:
			s.printf("wrote %s: %s\n", quoted(path), describeBackup(b))
		}
		return fileError(err)
	})
}

type backupJSON struct {
	File      string  `json:"file"`
	ClusterID string  `json:"cluster_id"`
	Time      *string `json:"time"`
	Revision  uint64  `json:"revision"`
	Bytes     uint64  `json:"bytes"`
}

func describeBackup(b client.Backup) string {
	return fmt.Sprintf("%s, cluster %s at revision %d, as of %s", humanize.IBytes(b.Bytes), printable(b.ClusterID, ""), b.Revision, *timeJSON(b.Time))
}

// fileError marks an error as being about a file, so that it is not reported as a mistake on the command line.
func fileError(err error) error {
	if err == nil {
		return nil
	}
	status, _ := exitStatus(err)
	return exitError{status, err}
}

func (s *session) backUpToOutput(ctx context.Context) error {
	switch {
	case s.json:
		return errors.New("--json cannot share standard output with the backup")
	case onTerminal(s.OutOrStdout()):
		return errors.New("a backup is not for a terminal; redirect the output, or name a file")
	}
	return fileError(saveToOutput(s.OutOrStdout(), func() error {
		b, err := s.backUp(ctx, s.OutOrStdout())
		if err == nil {
			s.remark("wrote %s", describeBackup(b))
		}
		return err
	}))
}

func (s *session) backUp(ctx context.Context, to io.Writer) (client.Backup, error) {
	if err := s.dial(ctx); err != nil {
		return client.Backup{}, err
	}
	progress := newProgressBar(s.errOut, "copying", unknownSize)
	defer progress.erase()
	b, err := s.db.Backup(ctx, to, func(b client.Backup) { progress.show(int64(b.StateBytes)) })
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		return b, fmt.Errorf("no backup was made: %w", err)
	}
	return b, nil
}

func (s *session) readBack(ctx context.Context, file *os.File, b client.Backup) error {
	size := int64(b.Bytes)
	in := &progressReader{ctx: ctx, in: io.NewSectionReader(file, 0, size), progressBar: newProgressBar(s.errOut, "checking", size)}
	defer in.erase()
	if _, err := backup.Verify(in); err != nil {
		return fmt.Errorf("the backup cannot be read back: %w", err)
	}
	return nil
}
