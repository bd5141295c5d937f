package rpc

import (
	"context"
	"io"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/backup"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/rpc/lapsev1"
)

func (s service) Backup(_ *lapsev1.BackupRequest, stream lapsev1.LapseService_BackupServer) error {
	return streamFixedView(s, stream, access.Admin(""), func(ctx context.Context, view *state.View, response func(*lapsev1.BackupResponse) error) error {
		if err := s.node.RecordBackup(ctx, view); err != nil {
			return err
		}
		header, copied := s.header(view.Clock()), uint64(0)
		send := func(data []byte, last bool) error {
			// data is copied, because another goroutine sends the message, and by then the caller
			// may have reused data.
			return response(&lapsev1.BackupResponse{Header: header, Revision: view.Revision(), Data: slices.Clone(data), StateBytes: copied, Last: last})
		}
		file := writerFunc(func(data []byte) (int, error) { return len(data), send(data, false) })
		info := backup.Info{Cluster: header.ClusterId, Time: view.Clock().Std(), Revision: view.Revision(), TestClock: s.node.HasTestClock()}
		checksum, err := backup.Write(file, info, func(state io.Writer) error {
			return view.Export(writerFunc(func(data []byte) (int, error) {
				if copied += uint64(len(data)); ctx.Err() != nil {
					return 0, ctx.Err()
				}
				return state.Write(data)
			}))
		})
		if err != nil {
			return err
		}
		return send(checksum, true)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
