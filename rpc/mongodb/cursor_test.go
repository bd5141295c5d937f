package mongodb

import (
	"errors"
	"testing"
	"time"

	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/txn"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

func TestIdleCursorsAreClosedAndGiveTheirMemoryBack(t *testing.T) {
	t.Parallel()
	var all cursors
	budget := admission.New(512 << 20)
	held := func() (bytes int64) {
		classes, _ := budget.Usage()
		for _, class := range classes {
			bytes += class.Bytes
		}
		return bytes
	}
	open := func() *cursor {
		c := &cursor{memory: &mql.Account{Account: budget.OpenAccount(t.Context())}, idle: cursorIdle}
		if err := errors.Join(c.memory.Take(30<<20), all.add(c)); err != nil {
			t.Fatal(err)
		}
		return c
	}
	busy, each := open(), held()
	if _, err := all.borrow(busy.id, "", ""); err != nil {
		t.Fatal(err)
	}
	open()
	open()
	if all.closeIdle(time.Now().Add(cursorIdle / 2)); all.count() != 3 || held() != 3*each {
		t.Fatalf("%d cursors are left early", all.count())
	}
	if all.closeIdle(time.Now().Add(cursorIdle)); all.count() != 1 || held() != each {
		t.Fatalf("%d cursors and %d bytes are left, beside one in use", all.count()-1, held()-each)
	}
	all.closeAll(func(*cursor) bool { return true })
	if all.release(busy, true); all.count() != 0 || held() != 0 {
		t.Fatal("a cursor that was killed in use has kept its memory")
	}
}

func TestRefreshingASessionKeepsItsOwnersCursors(t *testing.T) {
	t.Parallel()
	s, id := &server{}, value.Binary(4, make([]byte, 16))
	open := func(owner, session string) *cursor {
		c := &cursor{memory: &mql.Account{Account: admission.New(1 << 20).OpenAccount(t.Context())}, idle: cursorIdle, session: txn.Session{Token: owner, ID: session}}
		if err := s.cursors.add(c); err != nil {
			t.Fatal(err)
		}
		c.used = c.used.Add(-cursorIdle)
		return c
	}
	refreshed := open("ada", string(id.Value))
	open("ada", "another")
	open("bob", string(id.Value))
	if _, err := commands["refreshSessions"].run(&call{connection: &connection{server: s, token: "ada"}, subject: value.Array(value.With("id", id).Value())}); err != nil {
		t.Fatal(err)
	}
	if s.cursors.closeIdle(time.Now()); s.cursors.count() != 1 || s.cursors.open[refreshed.id] == nil {
		t.Errorf("%d cursors are left", s.cursors.count())
	}
}
