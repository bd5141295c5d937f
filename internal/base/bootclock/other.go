//go:build !linux && !darwin

package bootclock

import "github.com/lapse/lapse/ttl"

// System returns this machine's clocks, with Go's monotonic clock as the boot clock.
func System() ttl.Source { return ttl.System() }
