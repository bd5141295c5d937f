package node

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

func TestLargeRepliesAreBoundedAtEitherFormatAndThroughAFailover(t *testing.T) {
	t.Parallel()
	const bound, bodyBytes = 1 << 20, 200_000
	for _, keep := range []bool{true, false} {
		t.Run(fmt.Sprintf("keep-format=%v", keep), func(t *testing.T) {
			r := startTestCluster(t, 3, func(c *Config) { c.ReplyBytes, c.KeepFormat = bound, keep })
			first := r.leader()
			s := r.others(first)[0]
			do := func(command *pb.Command) (*pb.Result, error) {
				must(t, s.catchUp(t.Context())) // At format 1 a member goes by what it has applied.
				return s.Do(t.Context(), command)
			}
			withID := func(op *pb.Operation) *pb.Command {
				command := writeOf(op)
				command.RequestId = &pb.RequestId{Id: []byte(rand.Text()), IssuedAt: int64(s.Now())}
				return command
			}
			var takes []*pb.Command
			body := bytes.Repeat([]byte("x"), bodyBytes)
			for i := range 3 {
				op := putOp(fmt.Sprint(i), body, nil)
				_, err := do(withID(op))
				must(t, err)
				takes = append(takes, withID(&pb.Operation{Collection: op.Collection, Key: op.Key, ReturnBody: true, Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}}))
			}
			twoFit := func() {
				t.Helper()
				for _, take := range takes[:2] {
					result, err := do(take)
					if must(t, err); !bytes.Equal(result.Records[0].Body, body) {
						t.Fatalf("a take has returned %d bytes", len(result.Records[0].Body))
					}
				}
				if _, err := do(takes[2]); !errcode.Is(err, errcode.Overloaded) {
					t.Fatalf("the third take gives %v", err)
				}
			}
			twoFit()
			first.halt()
			r.leader(r.others(first)...)
			twoFit()
			// The refused take has left its record, and a delete's reply is small.
			remove := takes[2].GetWrite().Operations[0]
			remove.ReturnBody = false
			_, err := do(withID(remove))
			must(t, err)
		})
	}
}
