package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/testkit/sample"
)

// floorWrites is how many writes the benchmark gives measureFloor.
const floorWrites = 3000

// measureFloor times count bare replicated writes, one after another, with files under dir. The leader syncs a value to
// its log while two followers receive it over loopback and sync it to theirs. A write is done when the leader and one
// follower have it. There is no client, consensus protocol or state machine, and all three are in this process.
func measureFloor(ctx context.Context, dir string, count int, f figures) (err error) {
	if dir, err = os.MkdirTemp(dir, "floor"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	var logs [3]*bareLog
	for i := range logs {
		if logs[i], err = createBareLog(filepath.Join(dir, strconv.Itoa(i)), count*valueSize); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, logs[i].file.Close()) }()
	}
	var followers errgroup.Group
	defer func() { err = errors.Join(err, followers.Wait()) }()
	var links []net.Conn
	for _, log := range logs[1:] {
		near, far, err := loopbackPair()
		if err != nil {
			return err
		}
		defer func() { _ = near.Close() }() // This ends the follower.
		links = append(links, near)
		followers.Go(func() error { return errors.Join(log.follow(far), far.Close()) })
	}
	var latencies sample.Durations
	for i := range count {
		latency, err := replicate(logs[0], links, value(i))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		latencies = append(latencies, latency)
	}
	f["write_p50"], f["write_p99"] = sample.Millis(latencies.Percentile(50)), sample.Millis(latencies.Percentile(99))
	return nil
}

// replicate returns how long the leader and the first follower took to sync an entry. It also waits for the other
// followers, so that the next write finds the disk idle.
func replicate(leader *bareLog, followers []net.Conn, entry []byte) (time.Duration, error) {
	started := time.Now()
	answers := make(chan error, len(followers))
	for _, conn := range followers {
		_, err := conn.Write(entry)
		go func() {
			if err == nil {
				_, err = io.ReadFull(conn, make([]byte, 1))
			}
			answers <- err
		}()
	}
	err := errors.Join(leader.append(entry), <-answers)
	latency := time.Since(started)
	for range followers[1:] {
		err = errors.Join(err, <-answers)
	}
	return latency, err
}

// bareLog is a file that is filled with zeros beforehand, so that syncing an entry writes no file system metadata.
type bareLog struct {
	file vfs.File
	end  int64
}

func createBareLog(name string, size int) (*bareLog, error) {
	file, err := vfs.Default.Create(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	// Writing a page at a time keeps the kernel from caching the file in larger units, which it would then sync whole.
	page := make([]byte, os.Getpagesize())
	for written := 0; written < size && err == nil; written += len(page) {
		_, err = file.Write(page)
	}
	if err := errors.Join(err, file.Sync()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &bareLog{file: file}, nil
}

func (l *bareLog) append(entry []byte) error {
	if _, err := l.file.WriteAt(entry, l.end); err != nil {
		return err
	}
	l.end += int64(len(entry))
	return l.file.SyncData()
}

// follow appends each entry that arrives, and answers with one byte, until the leader closes the connection.
func (l *bareLog) follow(leader net.Conn) error {
	entry := make([]byte, valueSize)
	for {
		_, err := io.ReadFull(leader, entry)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = l.append(entry)
		}
		if err == nil {
			_, err = leader.Write([]byte{1})
		}
		if err != nil {
			return err
		}
	}
}

// loopbackPair returns the two ends of a TCP connection.
func loopbackPair() (near, far net.Conn, _ error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = listener.Close() }()
	if near, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		return nil, nil, err
	}
	if far, err = listener.Accept(); err != nil {
		return nil, nil, errors.Join(err, near.Close())
	}
	return near, far, nil
}
