package fsm

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

var (
	benchRecords = flag.Int("records", 125_000, "how many records BenchmarkLoad and BenchmarkSweep write")
	benchCache   = flag.Int64("cache", 0, "the bytes of their cache")
	benchRound   = flag.Int("round", 1024, "how many records a round of BenchmarkSweep removes")
)

// onDisk returns a replica of the newest format with real files.
func onDisk(b *testing.B) *replica {
	m, err := Open(Options{Dir: b.TempDir(), Version: testVersion, CacheBytes: *benchCache})
	check(b, err)
	b.Cleanup(func() { check(b, m.Close()) })
	r := &replica{t: b, Machine: m}
	r.apply(0, &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: pb.MaxFormat}}})
	return r
}

// loadScattered writes records of 256 bytes under scattered keys, a thousand to an entry.
func (r *replica) loadScattered(records int, deadline ttl.Time) {
	random := rand.NewChaCha8([32]byte{})
	for first := 0; first < records; first += 1000 {
		ops := make([]*pb.Operation, 1000)
		for i := range ops {
			body := make([]byte, 256)
			_, _ = random.Read(body)
			ops[i] = putOp(fmt.Sprintf("%016x", uint64(first+i)*0x9e3779b97f4a7c15), body, deadline)
		}
		r.apply(origin, writeOf(ops...))
		r.log[len(r.log)-1] = nil
	}
}

// cpuTime returns the processor time of the process so far, which includes that of compactions.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkLoad(b *testing.B) {
	var used time.Duration
	for b.Loop() {
		r, before := onDisk(b), cpuTime(b)
		r.loadScattered(*benchRecords, origin+1000)
		used += cpuTime(b) - before
	}
	b.ReportMetric(float64(used)/float64(b.N**benchRecords), "cpu-ns/record")
}

func BenchmarkSweep(b *testing.B) {
	const deadline = origin + 1000
	var used time.Duration
	for b.Loop() {
		r := onDisk(b)
		r.loadScattered(*benchRecords, deadline)
		before := cpuTime(b)
		r.sweepInRounds(1, deadline, *benchRound)
		used += cpuTime(b) - before
	}
	b.ReportMetric(float64(used)/float64(b.N**benchRecords), "cpu-ns/record")
}

// BenchmarkWhy asks about a key that a feed of twice benchRecords events does not have, with the feed's key filters and
// without them.
func BenchmarkWhy(b *testing.B) {
	r := onDisk(b)
	r.loadScattered(*benchRecords, origin+1000)
	r.sweepAll(1, origin+1000)
	r.read(func(filtered *state.View) {
		plain, _ := withoutKeyFilters(b, filtered)
		for name, v := range map[string]*state.View{"filters": filtered, "walk": plain} {
			b.Run(name, func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					describeTrace(b, v, fmt.Sprint("absent", i))
				}
			})
		}
	})
}

// BenchmarkQueueHead takes the first record of a collection, and adds one at its end, after many have been removed that way.
func BenchmarkQueueHead(b *testing.B) {
	const waiting, step = 10_000, 1000
	keyOf := func(i int) string { return fmt.Sprintf("%09d", i) }
	for _, removed := range []int{0, 200_000, 1_000_000} {
		b.Run(fmt.Sprint(removed), func(b *testing.B) {
			r, head := onDisk(b), -waiting
			advance := func(by int) {
				var ops []*pb.Operation
				for end := head + by; head < end; head++ {
					if ops = append(ops, putOp(keyOf(head+waiting), nil, ttl.Never)); head >= 0 {
						ops = append(ops, deleteOp(keyOf(head)))
					}
				}
				r.apply(origin, writeOf(ops...))
				r.log[len(r.log)-1] = nil
			}
			take := func() {
				r.read(func(v *state.View) {
					page, err := query.At(v, origin).Scan(b.Context(), query.Scan{Selection: query.Selection{Collection: "c"}, Limit: 1})
					check(b, err)
					same(b, "the head", string(page.Records[0].Key), keyOf(head))
				})
				advance(1)
			}
			for head < removed {
				advance(step)
			}
			take() // The first walk finds where the live keys begin.
			for b.Loop() {
				take()
			}
		})
	}
}
