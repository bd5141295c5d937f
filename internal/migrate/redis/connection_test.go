package redis

import (
	"bufio"
	"errors"
	"strings"
	"testing"
)

func reading(text string) *connection {
	return &connection{in: bufio.NewReader(strings.NewReader(text))}
}

func TestReplyBeyondItsBoundsIsDiscardedAndTheNextIsRead(t *testing.T) {
	c, b := reading("*1000\r\n"+strings.Repeat("$10\r\n0123456789\r\n", 1000)+":7\r\n"), bounds{text: 4, total: 20}
	if r, err := c.read(b); err != nil || !r.truncated || len(r.items) != 2 || r.items[0].text != "0123" {
		t.Errorf("got %+v, %v", r, err)
	}
	if r, err := c.read(b); err != nil || r.truncated || r.integer() != 7 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestOtherProtocolsAreNamed(t *testing.T) {
	for _, text := range []string{"HTTP/1.1 400 Bad Request\r\n", "\n", strings.Repeat("*1\r\n", 100), strings.Repeat("x", 10_000)} {
		if _, err := reading(text).read(nameBounds); !errors.Is(err, errNotRESP) {
			t.Errorf("%.20q: %v", text, err)
		}
	}
}
