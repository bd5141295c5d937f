package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/internal/migrate/dynamodb"
	"github.com/lapse/lapse/internal/migrate/mongodb"
	"github.com/lapse/lapse/internal/migrate/redis"
	"github.com/lapse/lapse/internal/server"
)

// streamPoll is how often the source's stream of changes is polled. It is long enough for DynamoDB's limit on reads of
// a shard, and short enough that the last changes are applied soon after an interrupt.
const streamPoll = 250 * time.Millisecond

func migrateCommand() *cobra.Command {
	s := newSession("migrate SOURCE", "Copy a live MongoDB database, DynamoDB table or Redis server, and follow its changes",
		`  lapse migrate mongodb://db1:27017/app --door 127.0.0.1:27017 --dry-run
  lapse migrate mongodb://db1:27017/app --door 127.0.0.1:27017 --follow
  lapse migrate 'dynamodb://sessions?region=eu-west-1' --door 127.0.0.1:8000 --follow
  lapse migrate redis://cache1:6379 --door 127.0.0.1:6379 --follow`)
	s.Long = s.Short + `.

SOURCE is mongodb://[USER[:PASSWORD]@]HOSTS/DB[?OPTIONS], the same with mongodb+srv,
dynamodb://TABLE[?region=NAME&endpoint=URL], redis://[[USER]:PASSWORD@]HOST[:PORT][/N],
or the same with rediss. Without /N, every database of Redis is copied. SOURCE is only read.
LAPSE_SOURCE_PASSWORD can hold the password of MongoDB or Redis. DynamoDB's credentials come from
AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN.

It reports what would be refused, expire at once or never expire; creates the collections
with their indexes, TTL settings and validators; copies the data; and compares both sides.
With --follow it applies the source's changes until Ctrl-C or SIGTERM, and then compares.
To resume after an interruption, run the same command in the same directory.`
	var o migrate.Options
	s.timeout = time.Minute
	flags := s.Flags()
	flags.Var(text("H:P")(&o.Door.Address), "door", "a member's address for the source's protocol: its --mongodb, --dynamodb or --redis")
	flags.BoolVar(&o.Follow, "follow", false, "after the copy, apply the source's changes until interrupted")
	flags.BoolVar(&o.DryRun, "dry-run", false, "only report what would happen")
	flags.BoolVar(&o.SkipRefused, "skip-refused", false, "go on without the collections, indexes, settings and records that Lapse refuses")
	flags.BoolVar(&o.Recopy, "recopy", false, "drop and copy again the collections that differ or are stale; never after the cutover, as it discards what was written to Lapse")
	flags.BoolVar(&s.yes, "yes", false, "let --follow resume after a comparison, and do not ask at a terminal before --recopy drops records")
	flags.Var(wordValue(&o.Into, "NAME"), "into", "the name of the database or the table in Lapse, if not the source's")
	flags.Var(strictListValue(&o.Exclude, "COLL,COLL"), "exclude", "collections to ignore, without the database's name, or numbers of Redis's databases; tmp* stands for all that start with tmp")
	flags.Var(wordValue(&o.Checkpoint, "FILE"), "checkpoint", "where the progress is kept (default lapse-migrate-NAME.json)")
	return s.withAction(func(ctx context.Context, args []string) error {
		source, protocol, err := openSource(args[0])
		if err != nil {
			return exitError{exitUsage, err}
		}
		defer source.Close()
		if _, port, err := net.SplitHostPort(o.Door.Address); err != nil || port == "" {
			return fmt.Errorf("give --door HOST:PORT, the address of a member's --%s; the data is written through that", protocol)
		}
		if err := s.dial(ctx); err != nil {
			return err
		}
		// As in the Go client, a token implies TLS, even without --ca.
		if o.Door.TLS = s.credentials.trust; s.credentials.loadedToken != nil {
			o.Door.Token, o.Door.TLS = strings.TrimSpace(*s.credentials.loadedToken), cmp.Or(o.Door.TLS, new(tls.Config))
		}
		o.Source, o.Into, o.RetryFor, o.Interval = source, cmp.Or(o.Into, source.Name()), s.timeout, time.Second
		o.Checkpoint = cmp.Or(o.Checkpoint, "lapse-migrate-"+url.PathEscape(o.Into)+".json")
		o.Rehearsal = func(ctx context.Context) (migrate.Door, func(), error) { return startRehearsal(ctx, protocol) }
		report := newMigrationReport(&s.printer)
		o.Planned, o.Progress, o.Compared, o.Remark, o.FromLapse = report.plan, report.progress, report.comparison, report.remark, report.warnOfLapse
		if s.asks() {
			o.Confirm = func(effect string) error {
				report.clear()
				return s.ask(ctx, printable(effect, ""))
			}
		} else if !s.yes && !o.Recopy {
			// Nobody has asked for anything to be discarded: a service manager may only have started the command again.
			o.Confirm = func(effect string) error {
				return exitError{exitUsage, fmt.Errorf("%s; nothing was changed. To go ahead, give --yes", effect)}
			}
		}
		err = migrate.Run(ctx, s.db, o)
		report.finish(o, err)
		return migrationError(err, o)
	})
}

// openSource returns a source, and the name of the flag of serve that opens the door for it. Its errors never quote
// the address, which may hold a password.
func openSource(address string) (source migrate.Source, protocol string, err error) {
	switch scheme, _, _ := strings.Cut(address, "://"); scheme {
	case "mongodb", "mongodb+srv":
		source, err = mongodb.Open(address, os.Getenv("LAPSE_SOURCE_PASSWORD"), streamPoll)
		return source, "mongodb", err
	case "dynamodb":
		source, err = dynamodb.Open(address, os.Getenv, streamPoll)
		return source, "dynamodb", err
	case "redis", "rediss":
		source, err = redis.Open(address, os.Getenv("LAPSE_SOURCE_PASSWORD"), streamPoll)
		return source, "redis", err
	}
	return nil, "", errors.New("the source must start with mongodb://, mongodb+srv://, dynamodb://, redis:// or rediss://; to load a file, use lapse import")
}

// startRehearsal starts a temporary node on loopback, on which a migration tries the source's definitions before it
// changes the target. It returns the node's door for protocol.
func startRehearsal(ctx context.Context, protocol string) (_ migrate.Door, stop func(), _ error) {
	dir, err := os.MkdirTemp("", "lapse-migrate-")
	if err != nil {
		return migrate.Door{}, nil, err
	}
	config := server.Ephemeral(dir)
	// config.Listen has port 0, so the door gets a free port of its own.
	switch protocol {
	case "mongodb":
		config.MongoDB = config.Listen
	case "dynamodb":
		config.DynamoDB = config.Listen
	case "redis":
		config.Redis = config.Listen
	}
	node, err := server.Start(config)
	if err != nil {
		return migrate.Door{}, nil, errors.Join(err, os.RemoveAll(dir))
	}
	stop = func() { _, _ = node.Close(), os.RemoveAll(dir) } // Nothing on it is needed any more.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for !node.Node.Ready() {
		if !wait.For(ctx, 5*time.Millisecond) {
			stop()
			return migrate.Door{}, nil, ctx.Err()
		}
	}
	return migrate.Door{Address: cmp.Or(node.MongoDBAddress, node.DynamoDBAddress, node.RedisAddress)}, stop, nil
}

// migrationError gives an error its exit status, and says how to go on after one that is no fault of the input.
func migrationError(err error, o migrate.Options) error {
	if err == nil {
		return nil
	}
	status, _ := exitStatus(err)
	switch {
	case errors.Is(err, migrate.ErrDifferent), errors.Is(err, migrate.ErrStale), errors.Is(err, migrate.ErrOccupied):
		status = exitNo
	case errors.Is(err, migrate.ErrUnavailable), errors.Is(err, migrate.ErrInterrupted):
		status = exitUnreachable
	}
	if _, statErr := os.Stat(o.Checkpoint); status == exitUnreachable && statErr == nil && !o.DryRun {
		err = fmt.Errorf("%w. Its progress is in %s; run the same command to resume", err, o.Checkpoint)
	}
	return exitError{status, err}
}
