package query

import (
	"testing"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A page of a scan ends by this count, and small children can have large parents.
func TestAReaderCountsTheParentsThatItReads(t *testing.T) {
	r, body := newReplica(t), make([]byte, 1000)
	a, b := putOp("a", nil, ttl.Never), putOp("b", nil, ttl.Never)
	a.Parent = &pb.Name{Collection: "c", Key: []byte("parent")}
	b.Parent = a.Parent
	r.write(putOp("parent", body, ttl.Never), a, b)
	v, err := r.View()
	check(t, err)
	defer v.Release()
	reader := At(v, origin)
	_, err = reader.Scan(t.Context(), Scan{Selection: Selection{Collection: "c", To: []byte("c")}})
	check(t, err)
	same(t, "the work", reader.resolver.Work, len(body))
}
