package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/model/humantime"
)

const day = 24 * time.Hour

// formatDuration writes a duration in a form that humantime.ParseDuration reads. From a minute up, it keeps the largest
// unit and the one below it. A shorter duration is cut to milliseconds.
func formatDuration(d time.Duration) string {
	units := []struct {
		length time.Duration
		name   string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	for i, unit := range units[:len(units)-1] {
		if next := units[i+1]; d >= unit.length {
			text := fmt.Sprintf("%d%s", d/unit.length, unit.name)
			if rest := d % unit.length / next.length; rest > 0 {
				text += fmt.Sprintf("%d%s", rest, next.name)
			}
			return text
		}
	}
	return d.Truncate(time.Millisecond).String()
}

// formatSetting writes a duration exactly. Unlike the time that a record has left, a setting must not be rounded.
func formatSetting(d time.Duration) string {
	text := ""
	for _, unit := range []time.Duration{day, time.Hour, time.Minute} {
		if whole := d.Truncate(unit); whole > 0 {
			text, d = text+formatDuration(whole), d-whole
		}
	}
	if d != 0 {
		text += d.String()
	}
	return text
}

// value is a flag of any type.
type value[T any] struct {
	into   *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v value[T]) Type() string   { return v.kind }
func (v value[T]) String() string { return v.format(*v.into) }

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(text)
	if err == nil {
		*v.into = parsed
	}
	return err
}

func durationValue(into *time.Duration) pflag.Value {
	return value[time.Duration]{into, "D", humantime.ParseDuration, formatSetting}
}

// filterValue is a flag that takes a filter. It refuses a second one, which would silently replace the first.
func filterValue(into *string) pflag.Value {
	given := false
	return value[string]{into, "JSON", func(text string) (string, error) {
		if given {
			return "", errors.New(`give one filter; to require several, join them with {"$and": […]}`)
		}
		given = true
		return string(decodeText([]byte(text))), nil
	}, func(string) string { return "" }}
}

// wordValue is a flag that takes text, and may be given once. It refuses empty text, as an unset shell variable gives,
// since that would select the default.
func wordValue(into *string, kind string) pflag.Value {
	return value[string]{into, kind, func(text string) (string, error) {
		switch {
		case text == "":
			return "", errors.New("it cannot be empty")
		case *into != "":
			return "", errors.New("give it once; each takes a command of its own")
		}
		return text, nil
	}, func(string) string { return "" }}
}

// timeValue is a flag that takes a point in time.
func timeValue(into *time.Time) pflag.Value {
	return value[time.Time]{into, "T", func(text string) (time.Time, error) {
		if d, err := humantime.ParseDuration(text); err == nil && d > 0 {
			return time.Time{}, errors.New("that is a duration; give a time, such as 2030-01-31T12:00:00Z, or use --ttl")
		}
		return humantime.ParseTime(text)
	}, func(time.Time) string { return "" }}
}

func sizeValue(into *uint64) pflag.Value {
	return value[uint64]{into, "SIZE", func(text string) (uint64, error) {
		size, err := humanize.ParseBytes(text)
		if err != nil {
			return 0, errors.New("give a size, such as 64MiB or 1GB")
		}
		return size, nil
	}, func(size uint64) string { return strings.ReplaceAll(humanize.IBytes(size), " ", "") }}
}

// intValue is a flag that takes a decimal integer. pflag's own would read 010 as octal.
func intValue(into *int64) pflag.Value {
	return value[int64]{into, "N", func(text string) (int64, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return 0, errors.New("give a whole number that fits in 64 bits")
		}
		return n, nil
	}, func(n int64) string { return strconv.FormatInt(n, 10) }}
}

// rateValue is a flag that takes a rate, or "none" for 0.
func rateValue(into *int64) pflag.Value {
	return value[int64]{into, "N", func(text string) (int64, error) {
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil && text != "none" {
			return 0, fmt.Errorf("give a whole number up to %d, or none", math.MaxInt32)
		}
		return int64(n), nil
	}, func(int64) string { return "" }}
}

func revisionValue(into *uint64) pflag.Value {
	return value[uint64]{into, "REV", func(text string) (uint64, error) {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return 0, errors.New("give a revision, which is a whole number")
		}
		return n, nil
	}, func(uint64) string { return "" }}
}

// listValue reads a list separated by commas. A repeated flag adds to it.
func listValue(into *[]string, kind string) pflag.Value {
	var given []string
	return value[[]string]{into, kind, func(text string) ([]string, error) {
		for item := range strings.SplitSeq(text, ",") {
			if item = strings.TrimSpace(item); item != "" {
				given = append(given, item)
			}
		}
		return given, nil
	}, func(items []string) string { return strings.Join(items, ",") }}
}

// strictListValue is a listValue that refuses an empty item, as an unset shell variable gives.
func strictListValue(into *[]string, kind string) pflag.Value {
	list := listValue(into, kind)
	return value[[]string]{into, kind, func(text string) ([]string, error) {
		for item := range strings.SplitSeq(text, ",") {
			if strings.TrimSpace(item) == "" {
				return nil, errors.New("a name cannot be empty")
			}
		}
		err := list.Set(text)
		return *into, err
	}, func([]string) string { return list.String() }}
}

// fromEnvironment gives each of the named flags that is not on the command line
// the value of its LAPSE_* variable.
func fromEnvironment(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		variable := variableOf(name)
		if text := os.Getenv(variable); text != "" && !flags.Changed(name) {
			if err := flags.Set(name, text); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	return nil
}

func variableOf(flag string) string {
	return "LAPSE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// refuseEmpty refuses each of the named flags if it, or its variable, is given without a value. It is for flags that
// turn on a protection, which an unset shell variable must not turn off. Call it after fromEnvironment.
func refuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if flags.Lookup(name).Value.String() != "" {
			continue
		}
		if flags.Changed(name) {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out to go without that protection", name)
		}
		if _, set := os.LookupEnv(variableOf(name)); set {
			return fmt.Errorf("%s is empty; give it a value, or unset it to go without that protection", variableOf(name))
		}
	}
	return nil
}

// atMostOne refuses flags that exclude each other.
func atMostOne(flags *pflag.FlagSet, names ...string) error {
	first := ""
	for _, name := range names {
		if flag := flags.Lookup(name); flag == nil || !flag.Changed || flag.Value.Type() == "bool" && flag.Value.String() == "false" {
			continue
		}
		if first != "" {
			return fmt.Errorf("--%s and --%s exclude each other; give one", first, name)
		}
		first = name
	}
	return nil
}
