package fsm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/model/pb"
)

func TestEveryKindOfReadCountsAsProgress(t *testing.T) {
	const reports = 4
	const reads = reports * apply.ReadsPerReport
	values := make([]string, reads)
	for i := range values {
		values[i] = fmt.Sprint(i)
	}
	for kind, command := range map[string]*pb.Command{
		"records":                  naming(reads)["write"],
		"records through a cursor": naming(reads)["sweep"],
		"unique values":            writeOf(documentOp(t, "ada", `{"n":[`+strings.Join(values, ",")+`]}`)),
	} {
		t.Run(kind, func(t *testing.T) {
			r := newReplica(t)
			r.apply(origin, indexOf("c", &pb.IndexDefinition{Fields: []string{"n"}, Unique: true, Sparse: true}))
			r.fill("k", reads, 1, origin+1)
			reported := 0
			r.onProgress = func() { reported++ }
			if result := r.apply(origin+1, command)[0]; result.Failure != nil || reported < reports {
				t.Fatalf("progress was reported %d times, with the failure %v", reported, result.Failure)
			}
		})
	}
}
