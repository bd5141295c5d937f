package main

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/model/humantime"
)

func TestDurationsAndTimesAsPeopleTypeThem(t *testing.T) {
	sh, _ := newShell(t)
	for typed, left := range map[string]string{"30min": "30m", "7 days": "7d", "PT30M": "30m", "1H": "1h", "1h 30m": "1h30m"} {
		sh.run("put c k v --ttl", typed).shows("expires in " + left + " (")
	}
	for _, typed := range []string{"2040-03-01 09:30:00Z", "2040-03-01T10:30:00+0100", "2040-03-01T09:30Z", "2214207000"} {
		sh.run("put c k v --json --expires-at", typed).shows(`"expires_at":"2040-03-01T09:30:00.000Z"`)
	}
	sh.run("put c k v --expires-at 30m").fails(exitUsage, "use --ttl")
	sh.run("put c k v --expires-at", "2040-03-01 09:30").fails(exitUsage, "2040-03-01T09:30:00Z for UTC")
	sh.run("collection set c --json --max-ttl", "2 weeks").shows(`"max_ttl_ms":1209600000`)
	for _, zone := range []string{"+01:00", "+0100", "+01"} {
		sh.reading("id,end\n"+zone+",2030-01-02 01:00\n").run("import d - --key id --expires-field end --time-zone", zone).shows("1 written")
		sh.run("get d", zone).shows("(2030-01-02T00:00:00.000Z)")
	}
}

// A flag that is declared with pflag's own parser, or with a new one, fails this test.
func TestEveryDurationFlagHasTheSameParser(t *testing.T) {
	t.Parallel()
	found := 0
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if kind := flag.Value.Type(); kind != "D" && kind != "duration" {
				return
			}
			found++
			if err := flag.Value.Set("1 hour 30 min"); err != nil {
				t.Errorf("%s --%s: %v", command.CommandPath(), flag.Name, err)
			}
			if err := flag.Value.Set("6M"); err == nil || !strings.Contains(err.Error(), "minutes or months") {
				t.Errorf("%s --%s 6M gave %v", command.CommandPath(), flag.Name, err)
			}
		})
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	if visit(rootCommand()); found == 0 {
		t.Error("no flag takes a duration")
	}
}

func TestVariablesHaveTheSameParser(t *testing.T) {
	t.Setenv("LAPSE_FEED_AGE", "P1M")
	execute(t.Context(), t, nil, "serve", "--data", t.TempDir()).fails(exitUsage, "means months")
	t.Setenv("LAPSE_TIMEOUT", "10 msec")
	execute(t.Context(), t, nil, "status", "--addr", silentAddress(t)).fails(exitUnreachable, "cannot reach")
}

func TestEmptyValueDoesNotTurnOffAProtection(t *testing.T) {
	// The bad level ends a serve that has passed the check.
	serve := []string{"serve", "--log-level", "bad"}
	for _, name := range []string{"data-key", "certs", "clients-from", "peers-from"} {
		t.Run(name, func(t *testing.T) {
			offlineCommand(t, append(serve, "--"+name+"=")...).fails(exitUsage, "--"+name+" is empty")
			t.Setenv(variableOf(name), "")
			offlineCommand(t, serve...).fails(exitUsage, variableOf(name)+" is empty")
			offlineCommand(t, append(serve, "--"+name+"=local")...).fails(exitUsage, "--log-level is")
		})
	}
	t.Setenv("LAPSE_CERTS", "")
	t.Setenv("LAPSE_REDIS", "")
	offlineCommand(t, append(serve, "--insecure")...).fails(exitUsage, "--log-level is")
	t.Setenv("LAPSE_DATA_KEY", "")
	offlineCommand(t, append(serve, "--insecure")...).fails(exitUsage, "LAPSE_DATA_KEY is empty")
	offlineCommand(t, "restore", "-", "--data", t.TempDir()).fails(exitUsage, "LAPSE_DATA_KEY is empty")
	offlineCommand(t, "recover", "--dry-run", "--data", t.TempDir()).fails(exitUsage, "LAPSE_DATA_KEY is empty")
}

func FuzzSettingCanBeTypedAgain(f *testing.F) {
	for _, seed := range []time.Duration{1, 1500, 90 * time.Minute, 8*day + 1, math.MaxInt64} {
		f.Add(int64(seed))
	}
	f.Fuzz(func(t *testing.T, n int64) {
		d := time.Duration(n)
		if again, err := humantime.ParseDuration(formatSetting(d)); d > 0 && again != d {
			t.Fatalf("%v is spelt %q, which reads as %v, %v", d, formatSetting(d), again, err)
		}
	})
}

func TestTimeLeftIsCutToTwoUnits(t *testing.T) {
	t.Parallel()
	for d, want := range map[time.Duration]string{
		0: "0s", 1250*time.Millisecond + 1: "1.25s", time.Minute: "1m", time.Hour - 1: "59m59s",
		day + time.Minute: "1d", math.MaxInt64: "106751d23h",
	} {
		if got := formatDuration(d); got != want {
			t.Errorf("%v is spelt %q, want %q", d, got, want)
		}
	}
}
