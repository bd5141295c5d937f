package failover

import (
	"crypto/rand"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

// A member that wants more room than its disk has is as short of it as one whose disk has filled.
func TestMemberShortOfSpaceStopsNewDataAndNothingElse(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.lapse("put c kept 1")
	s.lapse("put c deleted 2")
	s.lapse("put c expired 3")
	short := s.Others(s.leader())[0]
	var disk syscall.Statfs_t
	s.must(syscall.Statfs(short.DataDir, &disk))
	s.must(short.Terminate())
	s.must(short.Start("--min-free", fmt.Sprint(disk.Blocks*uint64(disk.Bsize))))
	put := func() error {
		return errOf(s.db.Collection("other").Put(s.ctx, rand.Text(), "body", client.TTL(time.Hour)))
	}
	s.await("new data is refused", func() bool { return errors.Is(put(), client.ErrNoSpace) })

	s.exits(3, "put c new 4", "the disk of "+short.Name+" is nearly full")
	s.lapse("status", "warning: the disk of "+short.Name)
	s.lapse("get c kept --raw", "1")
	s.lapse("del c deleted")
	touched := need(s.db.Collection("c").Touch(s.ctx, "expired", client.TTL(time.Millisecond)))(t)
	for _, err := range s.db.Collection("c").Watch(s.ctx, client.AfterRevision(touched.Revision), client.Only(client.Expired)) {
		s.must(err)
		break
	}
	s.must(short.Terminate())
	s.verify()
	s.await("new data is taken", func() bool { return put() == nil })
}
