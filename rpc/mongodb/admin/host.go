package admin

import (
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/lapse/lapse/rpc/mongodb/value"
)

// HostInfo returns the reply to hostInfo. now is the current time, in Unix milliseconds. The reply leaves out what the
// operating system does not report.
func HostInfo(now int64) *value.Doc {
	system := value.With("currentTime", value.Date(now))
	if name, err := os.Hostname(); err == nil {
		system.Add("hostname", value.Text(name))
	}
	system.Add("cpuAddrSize", value.Int(strconv.IntSize)).Add("cpuArch", value.Text(runtime.GOARCH)).Add("numCores", value.Int(int64(runtime.NumCPU())))
	if memory, err := memlimit.FromSystem(); err == nil {
		system.Add("memSizeMB", value.Long(int64(memory>>20)))
		if container, err := memlimit.FromCgroup(); err == nil {
			memory = min(memory, container)
		}
		system.Add("memLimitMB", value.Long(int64(memory>>20)))
	}
	kind := strings.ToUpper(runtime.GOOS[:1]) + runtime.GOOS[1:]
	return value.With("system", system.Value()).Add("os", value.With("type", value.Text(kind)).Value()).
		Add("extra", value.With("pageSize", value.Long(int64(os.Getpagesize()))).Value())
}

// CommandLine returns the reply to getCmdLineOpts. It has the settings that mongod also has, under mongod's names. It
// has none of the member's own arguments, since those can hold secrets.
func CommandLine(secured bool) *value.Doc {
	authorization := "disabled"
	if secured {
		authorization = "enabled"
	}
	parsed := value.With("replication", value.With("replSetName", value.Text(setName)).Value()).
		Add("security", value.With("authorization", value.Text(authorization)).Value())
	return value.With("argv", value.Array()).Add("parsed", parsed.Value())
}
