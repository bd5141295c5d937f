package redis

import "time"

// The source, this machine and the target may each have a different time. A deadline is converted to this machine's
// clock when it is read, and to the target's when it is written. So a key keeps the time that it has left.

const (
	// offsetLifetime is how long a measurement of a server's clock is used before it is made again.
	offsetLifetime = time.Second
	// offsetSamples is how many round trips a measurement makes. It uses the fastest.
	offsetSamples = 3
)

// clockOffset is how far a server's clock is ahead of this machine's.
type clockOffset struct {
	millis     int64
	measuredAt time.Time
}

// offset returns the milliseconds by which the server's clock is ahead of this machine's. An offset within the error of
// the measurement is treated as 0, so that deadlines are copied exactly between machines whose clocks agree.
func (c *connection) offset() (int64, error) {
	if time.Since(c.clock.measuredAt) < offsetLifetime {
		return c.clock.millis, nil
	}
	var offset, fastest time.Duration
	for i := range offsetSamples {
		sent := time.Now()
		r, err := c.call("TIME")
		if err != nil {
			return 0, err
		}
		if roundTrip := time.Since(sent); i == 0 || roundTrip < fastest {
			offset, fastest = timeOf(r).Sub(sent.Add(roundTrip/2)), roundTrip
		}
	}
	if offset.Abs() <= fastest/2+2*time.Millisecond { // The 2 ms allow for Lapse's clock, which counts whole milliseconds.
		offset = 0
	}
	c.clock = clockOffset{offset.Milliseconds(), time.Now()}
	return c.clock.millis, nil
}

// timeOf reads a reply to TIME.
func timeOf(r reply) time.Time {
	if len(r.items) != 2 {
		return time.Time{}
	}
	return time.Unix(r.items[0].integer(), r.items[1].integer()*int64(time.Microsecond))
}
