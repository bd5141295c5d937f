package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"strconv"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/bootclock"
	"github.com/lapse/lapse/internal/base/encryption"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/actions"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/ttl"
)

// Config describes a member. Start from Defaults.
type Config struct {
	// Name is the member's name. If it is empty, the name stored in the data directory is used.
	Name    string
	Dir     string
	Cluster cluster.Config
	// Replica makes a member that joins a cluster stay without a vote.
	Replica bool
	// Version is this release's version.
	Version string
	// KeepFormat keeps the cluster's format as it is for as long as this node is a member.
	KeepFormat bool
	// TestClock gives a lone member a clock that only AdvanceClock moves. Its data directory must be new, or have been
	// created with TestClock.
	TestClock bool

	// Key is the cluster key. If it is set, every request needs a token.
	Key *access.Key
	// DataKey, if set, encrypts the data directory. A directory that is encrypted with PreviousDataKey is changed
	// to DataKey at the start.
	DataKey, PreviousDataKey *encryption.Key

	// ElectionTimeout is how long a follower goes without hearing from a leader before it stands for election.
	ElectionTimeout time.Duration
	// MaxClockOffset is how far a leader's clock may be from the clocks of a majority of voters.
	MaxClockOffset time.Duration
	// Feed says how much of each feed is kept while this member leads.
	Feed query.FeedRetention
	// ReplyBytes bounds the replies that are kept for retries, while this member leads.
	ReplyBytes uint64
	// TrailingLog is how many bytes of the log are kept once a snapshot covers them. It is also how many bytes are
	// written between two snapshots.
	TrailingLog uint64
	// EraseWithin bounds the time from the release of data to its removal from this member's files.
	EraseWithin time.Duration
	// InstallTimeout is how long a snapshot may be sent or received without progress.
	InstallTimeout time.Duration

	// Actions says which targets the actions may use while this member leads.
	Actions actions.Config

	// Memory is the budget for all that the member holds in memory; 0 for admission.DefaultMemory.
	Memory uint64
	// MinFree is the free space below which new data is refused. If it is 0, a share of the disk's size is used.
	MinFree uint64

	Logger *slog.Logger
	Time   ttl.Source
	// StateFS is the file system that holds the state machine's files.
	StateFS vfs.FS
	// BeforeLogWrite, if set, is called before each write of entries to the log. Tests slow the disk with it.
	BeforeLogWrite func()
}

// These two defaults are reduced on a small disk.
const defaultFeedBytes, defaultTrailingLog = 256 << 20, 32 << 20

// Defaults returns the configuration of a lone member that listens on loopback.
func Defaults() Config {
	return Config{
		Dir:             "lapse-data",
		Version:         "dev",
		Cluster:         cluster.Config{Peer: "127.0.0.1:7500", Gossip: "127.0.0.1:7600"},
		ElectionTimeout: 300 * time.Millisecond,
		MaxClockOffset:  500 * time.Millisecond,
		Feed:            query.FeedRetention{Age: 24 * time.Hour, Bytes: defaultFeedBytes, UnreadBytes: 1 << 30},
		ReplyBytes:      256 << 20,
		TrailingLog:     defaultTrailingLog,
		EraseWithin:     time.Hour,
		InstallTimeout:  time.Minute,
		Logger:          slog.New(slog.DiscardHandler),
		Time:            bootclock.System(),
		StateFS:         vfs.Default,
	}
}

// defaultName is the name of a lone member that was given no name.
const defaultName = "n1"

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func (c Config) validate() error {
	for _, name := range append([]string{cmp.Or(c.Name, defaultName)}, c.Cluster.Voters...) {
		if err := checkName(name); err != nil {
			return err
		}
	}
	for _, address := range c.Cluster.Join {
		if err := CheckReachable("--join", address); err != nil {
			return err
		}
	}
	switch {
	case c.Dir == "":
		return errors.New("--data is empty; name a directory")
	case c.TestClock && (len(c.Cluster.Join)+len(c.Cluster.Voters) > 0 || c.Replica):
		return errors.New("--test-clock is for a lone node; leave out --join, --voters and --replica")
	case c.TestClock && c.KeepFormat:
		return errors.New("--keep-format lets lapse 1.0.0 return, and that cannot open a directory with --test-clock; leave out one of the two")
	case c.PreviousDataKey != nil && c.DataKey == nil:
		return errors.New("--previous-data-key needs --data-key, with the new key; encryption cannot be turned off in place")
	case c.ElectionTimeout < 20*time.Millisecond || c.ElectionTimeout > time.Minute:
		return errors.New("--election-timeout must be between 20ms and 1m")
	case c.MaxClockOffset < 10*time.Millisecond || c.MaxClockOffset > time.Minute:
		return errors.New("--max-clock-offset must be between 10ms and 1m")
	case c.EraseWithin < 5*time.Second || c.EraseWithin > 365*24*time.Hour:
		return errors.New("--erase-within must be between 5s and 365d")
	case c.Feed.Age < time.Second:
		return errors.New("--feed-age must be at least 1s")
	case c.Feed.Bytes < 1<<10 || c.Feed.Bytes > 1<<60:
		return errors.New("--feed-size must be between 1KiB and 1EiB")
	case c.Feed.UnreadBytes > 1<<60:
		return errors.New("--feed-hold must be at most 1EiB")
	case c.Memory != 0 && c.Memory < admission.MinMemory || c.Memory > 1<<60:
		return fmt.Errorf("--memory must be between %dMiB and 1EiB", admission.MinMemory>>20)
	case c.ReplyBytes < 1<<20 || c.ReplyBytes > 1<<60:
		return errors.New("--reply-size must be between 1MiB and 1EiB")
	case c.TrailingLog < 16<<10 || c.TrailingLog > 16<<30:
		return errors.New("--trailing-log must be between 16KiB and 16GiB")
	case c.Cluster.AdvertisePeer != "":
		return CheckReachable("--advertise-peer", c.Cluster.AdvertisePeer)
	}
	return nil
}

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return errcode.New(errcode.Invalid, "%.80q cannot name a member: use up to 63 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// CheckReachable returns an error, which names the flag, unless address is a HOST:PORT that could be dialled.
func CheckReachable(flag, address string) error {
	host, port, err := net.SplitHostPort(address)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 || host == "" || len(host) > 253 {
		return fmt.Errorf("%s takes HOST:PORT, not %q", flag, address)
	}
	return nil
}
