package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/internal/server"
)

func serveCommand() *cobra.Command {
	config := server.Defaults()
	config.Version = thisVersion().Version
	level, format := "info", "text"
	command := &cobra.Command{
		Use: "serve", Short: "Run a member of a cluster", Args: checkArgumentsByUsage,
		Long: `Run a member of a cluster. With no flags that is one node on loopback, with its
data in ./lapse-data. Each flag is also a variable: --feed-age is LAPSE_FEED_AGE.

SIGTERM or an interrupt hands the lead to another member, and then stops.`,
		Example: `  lapse serve
  lapse serve --name n1 --data /var/lib/lapse --certs /etc/lapse/certs \
      --listen 10.0.0.1:7400 --peer 10.0.0.1:7500 --gossip 10.0.0.1:7600 \
      --voters n1,n2,n3 --join 10.0.0.1:7600,10.0.0.2:7600,10.0.0.3:7600`,
	}
	flags, address := command.Flags(), text("H:P")
	flags.SortFlags = false
	flags.Var(text("NAME")(&config.Name), "name", "this member's name (default: the data directory's, or n1 for a lone node)")
	flags.Var(text("DIR")(&config.Dir), "data", "the data directory")
	flags.Var(address(&config.Listen), "listen", "where to serve gRPC")
	flags.Var(address(&config.HTTP), "http", "where to serve the HTTP API, the console, /readyz, /livez, /metrics and profiles")
	flags.Var(address(&config.MongoDB), "mongodb", "where to speak MongoDB's wire protocol, if anywhere")
	flags.Var(address(&config.DynamoDB), "dynamodb", "where to serve the APIs of DynamoDB and its Streams, if anywhere")
	flags.Var(address(&config.Redis), "redis", "where to speak Redis's protocol, if anywhere")
	flags.Var(address(&config.Cluster.Peer), "peer", "where to listen for Raft and forwarded requests")
	flags.Var(address(&config.Cluster.Gossip), "gossip", "where to listen for gossip, on TCP and UDP")
	flags.Var(address(&config.Cluster.AdvertisePeer), "advertise-peer", "where the others reach --peer, if elsewhere")
	flags.Var(address(&config.Cluster.AdvertiseGossip), "advertise-gossip", "where the others reach --gossip, if elsewhere")
	flags.Var(address(&config.AdvertiseMongoDB), "advertise-mongodb", "where drivers reach --mongodb, if elsewhere")
	flags.Var(address(&config.AdvertiseRedis), "advertise-redis", "where clients that ask SENTINEL reach --redis, if elsewhere")
	flags.Var(listValue(&config.Cluster.Voters, "NAME,NAME"), "voters", "the founding members; the same on each of them")
	flags.Var(listValue(&config.Cluster.Join, "H:P,H:P"), "join", "gossip addresses of members; may include this one's")
	flags.BoolVar(&config.Replica, "replica", false, "join without a vote, and stay so until: lapse member promote")
	flags.BoolVar(&config.KeepFormat, "keep-format", false, "do not raise the cluster's format, so that the old release can return")
	flags.BoolVar(&config.TestClock, "test-clock", false, "for tests: a lone node on a new directory, whose clock stands still until: lapse clock advance")
	flags.Var(text("DIR")(&config.Certs), "certs", "turn on TLS and tokens, with the files that lapse cert makes")
	flags.Var(text("FILE")(&config.ClusterKey), "cluster-key", "the cluster key, if it is not among them")
	flags.Var(text("FILE")(&config.DataKeyFile), "data-key", "encrypt the data directory with the key in this file, which lapse data-key makes")
	flags.Var(text("FILE")(&config.PreviousDataKeyFile), "previous-data-key", "the key that the directory has now, to change it to --data-key")
	flags.BoolVar(&config.Insecure, "insecure", false, "listen beyond loopback without TLS or tokens")
	flags.Var(listValue(&config.ClientsFrom, "NET,NET"), "clients-from", "take clients' connections only from these addresses or networks; local is those of this machine's interfaces")
	flags.Var(listValue(&config.PeersFrom, "NET,NET"), "peers-from", "the same for the peer and gossip ports")
	flags.Var(durationValue(&config.ElectionTimeout), "election-timeout", "how long a follower goes without a leader before it stands")
	flags.Var(durationValue(&config.MaxClockOffset), "max-clock-offset", "how far a leader's clock may be from a majority's")
	flags.Var(durationValue(&config.EraseWithin), "erase-within", "how soon removed data is gone from this member's files, once no event or stored reply has it")
	flags.Var(durationValue(&config.Feed.Age), "feed-age", "how long events are kept")
	flags.Var(sizeValue(&config.Feed.Bytes), "feed-size", "how much of each collection's feed is kept")
	flags.Var(sizeValue(&config.Feed.UnreadBytes), "feed-hold", "up to how much of it is kept for a consumer that lags")
	flags.Var(text("DIR")(&config.Actions.Dir), "archive-dir", "the only directory below which actions may write archives")
	flags.Var(sizeValue(&config.ReplyBytes), "reply-size", "how much is stored of the replies that are kept for retries; large ones may use half")
	flags.Var(sizeValue(&config.TrailingLog), "trailing-log", "how much Raft log is kept for a member that is away")
	flags.Var(sizeValue(&config.Memory), "memory", "stay within this much memory; 0 for a quarter of the machine's, or half of the container's if that is less")
	flags.Var(sizeValue(&config.MinFree), "min-free", "refuse new data below this much free disk; 0 for a tenth, from 64MiB to 2GiB")
	flags.Var(text("LEVEL")(&level), "log-level", "debug, info, warn or error")
	flags.Var(text("FORMAT")(&format), "log-format", "text or json")
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })

	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if err := fromEnvironment(flags, names...); err != nil {
			return err
		}
		protections := []string{"data-key", "clients-from", "peers-from"}
		// With --insecure, an empty LAPSE_CERTS is how an environment file overrides the one in the systemd unit.
		if !config.Insecure {
			protections = append(protections, "certs")
		}
		if err := refuseEmpty(flags, protections...); err != nil {
			return err
		}
		if config.TestClock && !flags.Changed("feed-age") {
			config.Feed.Age = math.MaxInt64 // A test can then read the events of a long advance.
		}
		if config.Logger, err = newLogger(command.ErrOrStderr(), level, format); err != nil {
			return err
		}
		return serve(command.Context(), config)
	}
	return command
}

func newLogger(out io.Writer, levelName, format string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level is debug, info, warn or error, not %q", levelName)
	}
	switch options := (&slog.HandlerOptions{Level: level}); format {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, fmt.Errorf("--log-format is text or json, not %q", format)
}

// serve runs a member until ctx ends. The exit status is 2 if the member cannot start, and 1 if it fails later.
func serve(ctx context.Context, config server.Config) error {
	// The heap is mostly Pebble's cache, which has no pointers and so is cheap to
	// collect. Go's default would double it.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	s, err := server.Start(config)
	if err != nil {
		return exitError{exitUsage, err}
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(s.Node.Memory().Heap)
	}
	log := config.Logger.With("member", s.Node.Name())
	select {
	case <-s.Node.Failed():
		log.Error("stopping", "error", s.Node.Err())
		// An error of Close that only repeats the node's failure is not logged again.
		if err := s.Close(); err != nil && !strings.Contains(s.Node.Err().Error(), err.Error()) {
			log.Error("could not close", "error", err)
		}
		err = s.Node.Err()
	case <-ctx.Done():
		log.Info("stopping")
		err = s.Shutdown(context.WithoutCancel(ctx))
	}
	if err != nil {
		return exitError{exitNo, err}
	}
	log.Info("stopped")
	return nil
}
