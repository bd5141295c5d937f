package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/limit"
)

const (
	clients   = 64
	valueSize = 256
	phase     = 5 * time.Second
)

// key scatters the numbers over the key space, as session ids are.
func key(i int) string { return fmt.Sprintf("%016x", uint64(i)*0x9e3779b97f4a7c15) }

// value does not compress, and follows from its number.
func value(i int) []byte {
	source, v := rand.NewPCG(uint64(i), 0), make([]byte, 0, valueSize)
	for len(v) < valueSize {
		v = binary.LittleEndian.AppendUint64(v, source.Uint64())
	}
	return v
}

// saturate has every client call do, with the next number, for as long as more holds.
func saturate(more func(i int, elapsed time.Duration) bool, do func(i int) error) (done int, perSecond float64, err error) {
	var next, completed atomic.Int64
	var callers errgroup.Group
	started := time.Now()
	for range clients {
		callers.Go(func() error {
			for more(int(next.Load()), time.Since(started)) {
				if err := do(int(next.Add(1) - 1)); err != nil {
					return err
				}
				completed.Add(1)
			}
			return nil
		})
	}
	err = callers.Wait()
	return int(completed.Load()), float64(completed.Load()) / time.Since(started).Seconds(), err
}

func (r *round) putAndGet(ctx context.Context) error {
	c := r.db.Collection("throughput")
	written, rate, err := saturate(func(_ int, elapsed time.Duration) bool { return elapsed < phase }, func(i int) error {
		_, err := c.Put(ctx, key(i), value(i), client.TTL(time.Hour+rand.N(time.Hour)))
		return err
	})
	if err != nil {
		return err
	}
	r.note("puts/s", rate)
	_, rate, err = saturate(func(i int, elapsed time.Duration) bool { return i < written || elapsed < phase }, func(i int) error {
		var got []byte
		if _, err := c.Get(ctx, key(i%written), &got); err != nil || bytes.Equal(got, value(i%written)) {
			return err
		}
		return fmt.Errorf("%s has the wrong value", key(i%written))
	})
	r.note("linearizable gets/s", rate)
	return err
}

// putLargest has eight clients write bodies of the largest size.
func (r *round) putLargest(ctx context.Context) error {
	const count = 64
	body := make([]byte, limit.Body)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // It never fails.
	var writers errgroup.Group
	writers.SetLimit(8)
	started := time.Now()
	for i := range count {
		writers.Go(func() error {
			_, err := r.db.Collection("large").Put(ctx, key(i), body, client.TTL(time.Hour))
			return err
		})
	}
	err := writers.Wait()
	r.note("puts of 4 MiB/s", count/time.Since(started).Seconds())
	return err
}
