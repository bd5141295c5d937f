package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/inject/powerloss"
	"github.com/lapse/lapse/internal/base/wait"
)

// Member is one lapse process, which may be down.
type Member struct {
	Name string
	// Address is for gRPC.
	Address, HTTPAddress, GossipAddress           string
	DataDir, LogPath                              string
	MongoDBAddress, DynamoDBAddress, RedisAddress string

	args []string
	// launcher, if set, is put before the member's command line, and executes it. UseDisk sets it to nsenter.
	launcher []string
	hooks    bool
	runtime  Runtime
	access   Access

	mu      sync.Mutex
	program Program
	process *process // nil before the first start
	crash   error
	faults  inject.Faults
}

// Program is what a member runs.
type Program struct {
	Binary string
	// Variables are added to its environment, each as NAME=VALUE.
	Variables []string
}

// Program returns what the member runs from its next start on.
func (m *Member) Program() Program {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.program
}

// SetProgram sets what the member runs from its next start on. It leaves a running process as it is.
func (m *Member) SetProgram(program Program) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.program = program
}

type process struct {
	Process
	control *control // nil without hooks
	frozen  bool
	// stopping is set once it has been told to end.
	stopping bool
	ended    chan struct{}
	err      error
}

// running returns the member's process, or nil if it has ended. The caller holds mu.
func (m *Member) running() *process {
	if m.process == nil {
		return nil
	}
	select {
	case <-m.process.ended:
		return nil
	default:
		return m.process
	}
}

// Running reports whether the process exists, frozen or not.
func (m *Member) Running() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.running() != nil
}

// PID returns the process's id, or 0 if it is not running.
func (m *Member) PID() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.running(); p != nil {
		return p.PID()
	}
	return 0
}

// Start starts the process, with any further flags, unless it is running.
func (m *Member) Start(flags ...string) error {
	return m.start(slices.Concat(m.args, flags), nil)
}

// StartAlone starts the member without --join and --voters, like one that began a cluster by itself.
func (m *Member) StartAlone() error {
	args := slices.Clone(m.args)
	for _, flag := range []string{"--join", "--voters"} {
		if i := slices.Index(args, flag); i >= 0 {
			args = slices.Delete(args, i, i+2)
		}
	}
	return m.start(args, nil)
}

// start starts the process. If failure is not nil, that process is going to lose power.
func (m *Member) start(args []string, failure *powerloss.Failure) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running() != nil {
		return nil
	}
	log, err := os.OpenFile(m.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// The Redis door is given as a variable, because release 1.0.0 would refuse the flag.
	started, err := m.runtime.Start(Command{
		Line: slices.Concat(m.launcher, []string{m.program.Binary}, args), Log: log, Hooks: m.hooks,
		Variables: slices.Concat(m.program.Variables, []string{"LAPSE_REDIS=" + m.RedisAddress}),
	})
	if err := errors.Join(err, log.Close()); err != nil {
		return err
	}
	p := &process{Process: started, ended: make(chan struct{})}
	if m.hooks {
		p.control = newControl(started.Hooks())
		faults := m.faults
		faults.PowerFailure = failure
		_ = p.control.send(faults) // It fails only if the process has ended, which CheckNoCrash reports.
	}
	m.process = p
	go func() {
		err := p.Wait()
		m.mu.Lock()
		defer m.mu.Unlock()
		if p.err = err; !p.stopping && m.crash == nil {
			m.crash = fmt.Errorf("%s ended by itself (%s); its log ends:\n%s", m.Name, fmt.Sprint(err), m.LogTail(40))
		}
		close(p.ended)
	}()
	return nil
}

// CheckNoCrash says how the member ended, if it ever did without being told to.
func (m *Member) CheckNoCrash() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.crash
}

// AwaitExit waits for the process to end by itself, and returns its exit status. CheckNoCrash does not report that
// exit.
func (m *Member) AwaitExit(ctx context.Context) (int, error) {
	for m.Running() {
		if !wait.For(ctx, poll) {
			return 0, fmt.Errorf("%s still runs: %w; its log ends:\n%s", m.Name, ctx.Err(), m.LogTail(20))
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crash = nil
	if exit, ok := errors.AsType[*exec.ExitError](m.process.err); ok {
		return exit.ExitCode(), nil
	}
	return 0, m.process.err
}

// AwaitReady waits until the member serves.
func (m *Member) AwaitReady(ctx context.Context) error {
	for {
		if ready, _ := m.access.Ping(ctx, m.Address); ready {
			return nil
		}
		if err := m.CheckNoCrash(); err != nil {
			return err
		}
		if !wait.For(ctx, poll) {
			return fmt.Errorf("%s is not ready: %w; its log ends:\n%s", m.Name, ctx.Err(), m.LogTail(20))
		}
	}
}

// Kill ends the process with SIGKILL, and waits for that.
func (m *Member) Kill() { _ = m.stop(syscall.SIGKILL) }

// Terminate ends the process with SIGTERM. Unless the process exits with status 0 within 30 seconds, Terminate returns
// an error, and so does CheckNoCrash from then on. A process that takes longer is ended with SIGQUIT, so that its log has
// the stack of every goroutine.
func (m *Member) Terminate() error {
	defer time.AfterFunc(30*time.Second, func() { _ = m.stop(syscall.SIGQUIT) }).Stop()
	err := m.stop(syscall.SIGTERM)
	if err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.crash = fmt.Errorf("%s did not stop cleanly (%w); its log ends:\n%s", m.Name, err, m.LogTail(40))
	}
	return err
}

func (m *Member) stop(signal syscall.Signal) error {
	m.mu.Lock()
	p := m.running()
	if p != nil {
		p.stopping = true
		_ = p.Signal(signal) // It fails only if the process has just ended.
	}
	m.mu.Unlock()
	if p == nil {
		return nil
	}
	<-p.ended
	return p.err
}

// Freeze suspends the process.
func (m *Member) Freeze() error { return m.signal(syscall.SIGSTOP) }

// Thaw lets a frozen process go on.
func (m *Member) Thaw() error { return m.signal(syscall.SIGCONT) }

func (m *Member) signal(signal syscall.Signal) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.running(); p != nil {
		p.frozen = signal == syscall.SIGSTOP
		return p.Signal(signal)
	}
	return fmt.Errorf("%s is not running", m.Name)
}

// Wipe kills the process and removes its data.
func (m *Member) Wipe() error {
	m.Kill()
	return os.RemoveAll(m.DataDir)
}

// Run runs another command of the member's program to its end, such as lapse restore.
func (m *Member) Run(ctx context.Context, args ...string) error {
	if output, err := exec.CommandContext(ctx, m.Program().Binary, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("lapse %s: %w: %s", args[0], err, output)
	}
	return nil
}

// CopyDir copies a data directory to a path that does not exist yet.
func CopyDir(to, from string) error {
	return errors.Join(os.Mkdir(to, 0o700), os.CopyFS(to, os.DirFS(from)))
}

// Log returns all that the member has logged, over all its starts.
func (m *Member) Log() string {
	log, _ := os.ReadFile(m.LogPath) // There is none before the first start.
	return string(log)
}

// LogTail returns the last lines of Log.
func (m *Member) LogTail(lines int) string {
	all := strings.SplitAfter(m.Log(), "\n")
	return strings.Join(all[max(len(all)-lines-1, 0):], "")
}
