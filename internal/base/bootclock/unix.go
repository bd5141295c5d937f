//go:build linux || darwin

package bootclock

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/lapse/lapse/ttl"
)

// System returns this machine's clocks.
func System() ttl.Source { return system{ttl.System(), bootID()} }

type system struct {
	ttl.Source
	id string
}

func (s system) Boot() ttl.Boot {
	var now unix.Timespec
	_ = unix.ClockGettime(clockID, &now) // It fails only for a clock that the system lacks.
	return ttl.Boot{ID: s.id, Since: time.Duration(now.Nano())}
}
