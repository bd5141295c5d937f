package testcluster

import (
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/lapse/lapse/testkit/testnet"
)

// Runtime runs the members, and is the network over which clients reach them. By default that is the operating system.
// Package simulation has another.
type Runtime interface {
	testnet.Network
	// Start starts a member, and does not wait for it.
	Start(Command) (Process, error)
}

// Command is one start of a member.
type Command struct {
	// Line is the program and its arguments. Variables are added to its environment, each as NAME=VALUE.
	Line, Variables []string
	Log             *os.File
	// Hooks is set if the member takes faults.
	Hooks bool
}

// Process is a member that a Runtime has started.
type Process interface {
	// Hooks returns where to write the member's inject.Faults, and where to read its acknowledgements.
	Hooks() (io.Writer, io.Reader)
	// Signal sends SIGKILL, SIGTERM, SIGSTOP or SIGCONT, and does not wait.
	Signal(os.Signal) error
	// Wait waits for the end, and returns an error unless the exit status is 0.
	Wait() error
	// PID is the id of the system's process.
	PID() int
}

// system is the Runtime of real processes.
type system struct{ testnet.TCP }

type systemProcess struct {
	*exec.Cmd
	in  io.Writer
	out io.Reader
}

func (system) Start(c Command) (_ Process, err error) {
	p := systemProcess{Cmd: exec.Command(c.Line[0], c.Line[1:]...)}
	p.Stderr, p.SysProcAttr = c.Log, ChildAttributes()
	p.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "LAPSE_") })
	p.Env = slices.Concat(p.Env, c.Variables, []string{"GORACE=halt_on_error=1"})
	if !c.Hooks {
		p.Stdout = c.Log
	} else if p.in, err = p.StdinPipe(); err == nil {
		p.out, err = p.StdoutPipe()
	}
	if err != nil {
		return nil, err
	}
	return p, p.Start()
}

func (p systemProcess) Hooks() (io.Writer, io.Reader) { return p.in, p.out }
func (p systemProcess) Signal(s os.Signal) error      { return p.Process.Signal(s) }
func (p systemProcess) PID() int                      { return p.Process.Pid }
