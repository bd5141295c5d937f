package migrate_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// readCommands are all the commands that a migration may send to MongoDB.
var readCommands = []string{"hello", "isMaster", "ping", "buildInfo", "endSessions", "listCollections", "listIndexes", "find", "aggregate", "getMore", "killCursors"}

// mongoHook can answer a command in the source's place. It returns nil to pass the command on.
type mongoHook func(name string, command bson.Raw) bson.M

// mongoProxy stands in front of the source. It fails the test if a command could write.
type mongoProxy struct {
	t       *testing.T
	address string
	mu      sync.Mutex
	hook    mongoHook
}

func (p *mongoProxy) intercept(hook mongoHook) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hook = hook
}

func startMongoProxy(t *testing.T, source string) *mongoProxy {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	p := &mongoProxy{t: t, address: listener.Addr().String()}
	ended, end := context.WithCancel(context.Background())
	var all sync.WaitGroup
	all.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			onward := must(net.Dial("tcp", source))
			// The driver's monitor may be waiting for a reply that takes ten seconds.
			context.AfterFunc(ended, func() { _ = onward.Close() })
			all.Go(func() { p.serve(conn, onward) })
		}
	})
	t.Cleanup(func() {
		check(listener.Close())
		end()
		all.Wait()
	})
	return p
}

func readMessage(conn net.Conn) ([]byte, error) {
	message := make([]byte, 4)
	if _, err := io.ReadFull(conn, message); err != nil {
		return nil, err
	}
	message = append(message, make([]byte, binary.LittleEndian.Uint32(message)-4)...)
	_, err := io.ReadFull(conn, message[4:])
	return message, err
}

func (p *mongoProxy) serve(driver, source net.Conn) {
	defer func() { _, _ = driver.Close(), source.Close() }()
	for {
		request, err := readMessage(driver)
		if err != nil {
			return
		}
		reply := p.answer(request)
		if reply == nil {
			if _, err = source.Write(request); err == nil {
				reply, err = readMessage(source)
			}
		}
		if err == nil {
			_, err = driver.Write(reply)
		}
		if err != nil {
			return
		}
	}
}

func (p *mongoProxy) answer(request []byte) []byte {
	const opMsg, bodyAt = 2013, 21
	if binary.LittleEndian.Uint32(request[12:]) != opMsg {
		return nil // It is the handshake.
	}
	command := bson.Raw(request[bodyAt:][:binary.LittleEndian.Uint32(request[bodyAt:])])
	name := command.Index(0).Key()
	if !slices.Contains(readCommands, name) || name == "aggregate" && command.Lookup("pipeline", "0", "$changeStream").Type == 0 {
		p.t.Errorf("the source was sent %v", command)
	}
	p.mu.Lock()
	hook := p.hook
	p.mu.Unlock()
	if hook == nil {
		return nil
	}
	doc := hook(name, command)
	if doc == nil {
		return nil
	}
	reply := append(make([]byte, bodyAt), must(bson.Marshal(doc))...)
	binary.LittleEndian.PutUint32(reply, uint32(len(reply)))
	copy(reply[8:12], request[4:8])
	binary.LittleEndian.PutUint32(reply[12:], opMsg)
	return reply
}

func firstBatch(docs ...any) bson.M {
	return bson.M{"ok": 1.0, "cursor": bson.M{"id": int64(0), "ns": "app.c", "firstBatch": append(bson.A{}, docs...)}}
}

func commandError(code int32, text string) bson.M {
	return bson.M{"ok": 0.0, "code": code, "errmsg": text}
}
