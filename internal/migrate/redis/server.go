package redis

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
)

// server is the source or the target, with a pool of connections to it.
type server struct {
	endpoint
	// side is "the source" or "the target".
	side string

	mu sync.Mutex
	// idle has the unused connections, by the database that they have selected.
	idle map[int][]*connection
}

func newServer(side string, e endpoint) *server {
	return &server{endpoint: e, side: side, idle: map[int][]*connection{}}
}

// serverInfo describes the process at the other end of a connection.
type serverInfo struct {
	// runID changes when Redis restarts. clusterID is empty unless the server is a member of Lapse.
	runID, clusterID string
	// hasExpireTime is set if the server has PEXPIRETIME, and hasFieldDeadlines if it has HPEXPIRETIME.
	hasExpireTime, hasFieldDeadlines bool
}

// use calls f with a connection that has selected a database. If f fails, the connection is closed, since replies may
// be outstanding.
func (s *server) use(ctx context.Context, db int, f func(*connection) error) (err error) {
	c := s.takeIdle(db)
	if c == nil {
		if c, err = s.connect(ctx, db); err != nil {
			return s.explain(err)
		}
	}
	stop := context.AfterFunc(ctx, c.close)
	if err = f(c); !stop() {
		return ctx.Err()
	}
	if err != nil {
		if c.close(); isTransient(err) {
			s.closeIdle() // The idle connections are probably broken too.
		}
		return s.explain(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle[db] = append(s.idle[db], c)
	return nil
}

func (s *server) takeIdle(db int) (c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.idle[db]) - 1; last >= 0 {
		c, s.idle[db] = s.idle[db][last], s.idle[db][:last]
	}
	return c
}

func (s *server) closeIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, connections := range s.idle {
		for _, c := range connections {
			c.close()
		}
	}
	clear(s.idle)
}

// connect makes a connection, logs in, and selects a database.
func (s *server) connect(ctx context.Context, db int) (*connection, error) {
	dialer := &net.Dialer{Timeout: requestTimeout}
	dial := dialer.DialContext
	if s.tls != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: s.tls}).DialContext
	}
	socket, err := dial(ctx, "tcp", s.address)
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket, in: bufio.NewReaderSize(socket, 64<<10), out: bufio.NewWriterSize(socket, 64<<10)}
	defer context.AfterFunc(ctx, c.close)()
	if err = s.logIn(c); err == nil {
		err = c.identifyServer()
	}
	if err == nil && db != 0 {
		_, err = c.call("SELECT", strconv.Itoa(db))
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (s *server) logIn(c *connection) (err error) {
	switch {
	case s.user != "":
		_, err = c.call("AUTH", s.user, s.password)
	case s.password != "":
		_, err = c.call("AUTH", s.password)
	}
	// Only the error's code is shown, because a server that does not know the command quotes its arguments,
	// which include the password.
	if e, ok := errors.AsType[serverError](err); ok {
		return fmt.Errorf("%w: the user or the password was not accepted", serverError(e.code()))
	}
	return err
}

// identifyServer fills in c.server. It fails for a server that may not hold the whole and current data set.
func (c *connection) identifyServer() error {
	info, err := c.info("server")
	if err != nil {
		return err
	}
	switch info["redis_mode"] + info["server_mode"] { // Valkey uses the second name.
	case "cluster":
		return errors.New("it is a node of a Redis Cluster, which is not supported, since each node has only some of the keys")
	case "sentinel":
		return errors.New("it is a Sentinel; give the address of the primary, which SENTINEL GET-MASTER-ADDR-BY-NAME returns")
	}
	replication, err := c.info("replication")
	if err != nil {
		return err
	}
	if replication["role"] == "slave" {
		return fmt.Errorf("it is a replica, which may lack the latest writes; give the address of its primary, %.300s",
			net.JoinHostPort(replication["master_host"], replication["master_port"]))
	}
	c.server = serverInfo{runID: info["run_id"], clusterID: info["lapse_cluster_id"]}
	if c.server.hasExpireTime, err = c.hasCommand("PEXPIRETIME"); err == nil {
		c.server.hasFieldDeadlines, err = c.hasCommand("HPEXPIRETIME")
	}
	return err
}

// hasCommand reports whether the server knows a command that needs arguments. It sends the command with none.
func (c *connection) hasCommand(name string) (bool, error) {
	r, err := c.call(name)
	if hasCode(err, "ERR") {
		return strings.Contains(r.text, "wrong number of arguments"), nil
	}
	return false, err
}

// info returns the fields of a section of INFO.
func (c *connection) info(section string) (map[string]string, error) {
	r, err := c.call("INFO", section)
	fields := map[string]string{}
	for line := range strings.Lines(r.text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}
