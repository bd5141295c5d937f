package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	clients = 64
	phase   = 5 * time.Second
)

// throughput measures puts and gets with a separate client, and so a separate connection, for each caller.
func throughput(ctx context.Context, s store, f figures) error {
	d, dials := s.(dialer)
	if !dials {
		return errors.New("it cannot open separate clients")
	}
	pool, err := dialPool(ctx, d, clients)
	if err != nil {
		return err
	}
	return errors.Join(putsAndGetsFor(ctx, pool, 4*time.Second, f), pool.close())
}

// bundledThroughput measures puts and gets with all the callers on one client, which may send their calls together.
func bundledThroughput(ctx context.Context, s store, f figures) error {
	rates := figures{}
	err := putsAndGetsFor(ctx, s, 3*time.Second, rates)
	f["bundled_put"], f["bundled_get"] = rates["put"], rates["get"]
	return err
}

func putsAndGets(ctx context.Context, s writer, f figures) error {
	return putsAndGetsFor(ctx, s, phase, f)
}

// putsAndGetsFor measures puts for a duration, and then gets for at least as long. The gets continue until every record
// has been read back.
func putsAndGetsFor(ctx context.Context, s writer, duration time.Duration, f figures) error {
	written, rate, err := saturateFor(duration, func(i int) error {
		_, err := s.put(ctx, i, time.Hour+time.Duration(rand.N(3600))*time.Second)
		return err
	})
	if f["put"] = rate; err != nil {
		return err
	}
	f["get"], err = readBack(ctx, s, written, duration)
	return err
}

// saturateFor has all the clients call do for a duration.
func saturateFor(duration time.Duration, do func(i int) error) (done int, perSecond float64, err error) {
	return saturate(clients, func(_ int, elapsed time.Duration) bool { return elapsed < duration }, do)
}

// readBack measures gets for at least a duration, and until each of the records written has been checked.
func readBack(ctx context.Context, s writer, written int, duration time.Duration) (perSecond float64, err error) {
	_, perSecond, err = saturate(clients, func(i int, elapsed time.Duration) bool {
		return i < written || elapsed < duration
	}, func(i int) error {
		return check(ctx, s, i%written)
	})
	return perSecond, err
}

// check reads record i, and fails unless it has value(i).
func check(ctx context.Context, s writer, i int) error {
	got, err := s.get(ctx, i)
	if err == nil && !bytes.Equal(got, value(i)) {
		err = fmt.Errorf("%s has the wrong value", key(i))
	}
	return err
}
