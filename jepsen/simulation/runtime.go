//go:build chaos

// Package simulation runs a cluster's members inside the test's process, on a network in memory, so that they can run
// in the virtual time of testing/synctest. They use real files. Its Runtime must be made and used inside one bubble.
//
// Virtual time passes only while every goroutine waits on a channel or a timer. A goroutine that waits for a mutex does
// not count, so code that holds a mutex while it waits for time to pass stops the simulation.
package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing/synctest"

	"github.com/spf13/pflag"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/testkit/testnet"
	"github.com/lapse/lapse/ttl"
)

// Runtime implements testcluster.Runtime. Its Host is that of the test's clients.
type Runtime struct {
	*testnet.Host
	network *testnet.Memory
	gossips sync.Map
	// killing is held during synctest.Wait, which only one goroutine may call at a time.
	killing chan struct{}
	// machine is the true clocks, which all members share.
	machine ttl.Source
}

// New returns a Runtime with an empty network.
func New() *Runtime {
	network := &testnet.Memory{}
	return &Runtime{Host: network.NewHost(), network: network, killing: make(chan struct{}, 1), machine: ttl.System()}
}

// Start implements testcluster.Runtime.
func (r *Runtime) Start(c testcluster.Command) (testcluster.Process, error) {
	config, err := parseCommand(c)
	if err != nil {
		return nil, err
	}
	// The caller closes c.Log, as it would after starting a real process.
	log, err := os.OpenFile(c.Log.Name(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	config.Logger = slog.New(slog.NewTextHandler(log, nil))
	p := &process{runtime: r, host: r.network.NewHost(), stop: make(chan os.Signal, 2), ended: make(chan struct{})}
	own, test := testnet.Pipe()
	p.control = test
	go func() {
		defer close(p.ended)
		if p.err = p.run(config, own); p.err != nil && !errors.Is(p.err, errKilled) {
			config.Logger.Error("stopped", "error", p.err)
		}
		p.err = errors.Join(p.err, log.Close())
	}()
	return p, nil
}

// parseCommand reads those flags of lapse serve that the chaos suite uses.
func parseCommand(c testcluster.Command) (server.Config, error) {
	config, flags := server.Defaults(), pflag.NewFlagSet("serve", pflag.ContinueOnError)
	for name, value := range map[string]*string{
		"name": &config.Name, "data": &config.Dir, "listen": &config.Listen, "http": &config.HTTP, "certs": &config.Certs,
		"peer": &config.Cluster.Peer, "gossip": &config.Cluster.Gossip, "mongodb": &config.MongoDB, "dynamodb": &config.DynamoDB,
	} {
		flags.StringVar(value, name, *value, "")
	}
	flags.StringSliceVar(&config.Cluster.Voters, "voters", nil, "")
	flags.StringSliceVar(&config.Cluster.Join, "join", nil, "")
	flags.BoolVar(&config.Replica, "replica", false, "")
	flags.DurationVar(&config.ElectionTimeout, "election-timeout", config.ElectionTimeout, "")
	flags.DurationVar(&config.EraseWithin, "erase-within", config.EraseWithin, "")
	flags.Uint64Var(&config.TrailingLog, "trailing-log", config.TrailingLog, "")
	flags.Uint64Var(&config.Feed.Bytes, "feed-size", config.Feed.Bytes, "")
	for _, variable := range c.Variables {
		var known bool
		if config.Redis, known = strings.CutPrefix(variable, "LAPSE_REDIS="); !known {
			return config, fmt.Errorf("a simulation does not take %s", variable)
		}
	}
	err := flags.Parse(c.Line[1:])
	return config, err
}

// process is one start of a member.
type process struct {
	runtime *Runtime
	host    *testnet.Host
	// control is the test's end of the connection for faults.
	control net.Conn
	stop    chan os.Signal
	ended   chan struct{}
	err     error
}

var errKilled = errors.New("killed")

func (p *process) Hooks() (io.Writer, io.Reader) { return p.control, p.control }
func (p *process) PID() int                      { return os.Getpid() }

func (p *process) Wait() error {
	<-p.ended
	return p.err
}

// Signal cannot suspend goroutines, so SIGSTOP only holds back all of the member's traffic.
func (p *process) Signal(signal os.Signal) error {
	switch signal {
	case syscall.SIGSTOP:
		p.host.Pause()
	case syscall.SIGCONT:
		p.host.Resume()
	default:
		select {
		case p.stop <- signal:
		default:
		}
	}
	return nil
}

// run serves until the member is told to stop, or fails.
func (p *process) run(config server.Config, control net.Conn) (err error) {
	var takingFaults sync.WaitGroup
	defer takingFaults.Wait()
	hooks := inject.NewHooks(control, control)
	hooks.Clock.Source, hooks.Network.Dialer = p.runtime.machine, p.host.DialContext
	defer hooks.Network.Close()
	defer p.host.Close()
	defer func() { err = errors.Join(err, control.Close()) }()
	if err := hooks.Next(func() {}); err != nil {
		return err
	}
	config.Time, config.Cluster.Dial, config.Cluster.Network = hooks.Clock, hooks.Network.Dial, memberNetwork{p.host, &p.runtime.gossips}
	s, err := server.Start(config)
	if err != nil {
		return err
	}
	takingFaults.Go(func() {
		for hooks.Next(s.Node.HandOver) == nil {
			continue
		}
	})
	select {
	case <-s.Node.Failed():
		return errors.Join(s.Node.Err(), s.Close())
	case signal := <-p.stop:
		if signal == syscall.SIGKILL {
			return p.kill(s, config.Dir)
		}
		return s.Shutdown(context.Background())
	}
}

// kill ends the member as SIGKILL would. It copies the data directory while nothing runs, and cuts the member's
// connections. It then has to close the member, and puts the copy in place of what that has written.
func (p *process) kill(s *server.Server, dir string) error {
	copied := dir + ".killed"
	p.runtime.killing <- struct{}{}
	synctest.Wait()
	err := testcluster.CopyDir(copied, dir)
	p.host.Close()
	<-p.runtime.killing
	_ = s.Close() // A killed process reports nothing.
	if err = errors.Join(err, os.RemoveAll(dir), os.Rename(copied, dir)); err != nil {
		panic(fmt.Errorf("cannot simulate a kill: %w", err)) // The caller of a kill does not look at its result.
	}
	return errKilled
}
