package web_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testcluster"
)

func BenchmarkCallsOnAMillionRecords(b *testing.B) {
	s, db := serve(b, server.Ephemeral(b.TempDir()))
	check(testcluster.Load(b.Context(), db, 1_000_000, func(batch *client.Batch, i int) {
		batch.Put("c", fmt.Sprintf("%08x", uint32(i)*2654435761), map[string]int{"i": i}, client.TTL(time.Hour+time.Duration(i)*time.Second))
	}))
	for _, c := range []struct{ name, call, body string }{
		{"cluster", "Status", `{}`},
		{"figures", "GetCollection", `{"collection": "c"}`},
		{"forecast", "Forecast", `{"collection": "c"}`},
		{"activity", "Activity", `{"collection": "c"}`},
		{"records", "Scan", `{"selection": {"collection": "c"}, "limit": 15}`},
		{"fruitless search", "Scan", `{"selection": {"collection": "c", "filter": {"json": "{\"i\": -1}"}}, "limit": 15}`},
		{"preview", "PreviewRule", `{"collection": "c", "rule": {"idle": "60s"}}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				if status, answer := post(b, s, c.call, c.body, nil); status != http.StatusOK {
					b.Fatal(answer)
				}
			}
		})
	}
}
