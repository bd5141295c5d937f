package expr

import (
	"regexp"
	"strconv"
	"sync"
	"time"
	_ "time/tzdata" // The container image has no time zone database.
)

var (
	zoneOffset = regexp.MustCompile(`^([+-])(\d\d)(?::?([0-5]\d))?$`)
	zoneName   = regexp.MustCompile(`^[A-Z][\w+-]{0,30}(/[A-Z][\w+-]{0,30}){0,2}$`)
	// namedZones holds each *time.Location that has been loaded, by its name.
	namedZones sync.Map
)

// parseZone reads a zone's name, such as Europe/Berlin, or an offset, such as +05:30. It returns nil for anything else.
func parseZone(text string) *time.Location {
	if zone, loaded := namedZones.Load(text); loaded {
		return zone.(*time.Location)
	}
	if parts := zoneOffset.FindStringSubmatch(text); parts != nil {
		hours, _ := strconv.Atoi(parts[1] + parts[2])         // This cannot fail, since zoneOffset has matched only digits.
		minutes, _ := strconv.Atoi(parts[1] + "0" + parts[3]) // This cannot fail either.
		return time.FixedZone(text, 60*(60*hours+minutes))
	}
	if text == "Z" {
		return time.UTC
	}
	// The name Local is refused, since it would mean the time zone of whichever member answers.
	if text == "Local" || !zoneName.MatchString(text) {
		return nil
	}
	zone, err := time.LoadLocation(text)
	if err != nil {
		return nil
	}
	namedZones.Store(text, zone)
	return zone
}

// zone returns the time zone that the optional argument i names, or UTC if it was not given.
func (c *call) zone(i int) *time.Location {
	if !c.has(i) {
		return time.UTC
	}
	zone := parseZone(c.text(i, 40517))
	if zone == nil {
		c.refuse(40485, "takes a time zone such as Europe/Berlin or +05:30, not %s", describe(c.args[i]))
		return time.UTC
	}
	return zone
}
