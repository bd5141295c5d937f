package testnet

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func connect(t *testing.T) (server *Host, dialled, accepted net.Conn) {
	network := &Memory{}
	server = network.NewHost()
	listener, err := server.Listen("127.0.0.1:0")
	if err == nil {
		dialled, err = network.NewHost().DialContext(t.Context(), "tcp", listener.Addr().String())
	}
	if err == nil {
		accepted, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	return server, dialled, accepted
}

func TestWritesArriveInOrderAndThenTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, dialled, accepted := connect(t)
		const text = "the delays of these writes are random"
		for i := range text {
			if _, err := io.WriteString(accepted, text[i:i+1]); err != nil {
				t.Fatal(err)
			}
		}
		server.Close()
		if got, err := io.ReadAll(dialled); string(got) != text || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
		if _, err := dialled.(*conn).host.DialContext(t.Context(), "tcp", accepted.LocalAddr().String()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dialling a closed host gave %v", err)
		}
	})
}

func TestPauseHoldsDataUntilResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, dialled, accepted := connect(t)
		server.Pause()
		_, err := io.WriteString(accepted, "x")
		if err = errors.Join(err, dialled.SetReadDeadline(time.Now().Add(time.Hour))); err != nil {
			t.Fatal(err)
		}
		if _, err := dialled.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a read from a paused host gave %v", err)
		}
		time.AfterFunc(time.Minute, server.Resume)
		if err := dialled.SetReadDeadline(time.Time{}); err != nil {
			t.Fatal(err)
		}
		if n, err := dialled.Read(make([]byte, 1)); n != 1 {
			t.Errorf("a read after the pause gave %v", err)
		}
	})
}
