package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/humantime"
)

func collectionCommand() *cobra.Command {
	return commandGroup("collection", "List, show, set up or drop collections",
		collectionListCommand(), collectionShowCommand(), collectionSetCommand(), collectionDropCommand())
}

func collectionListCommand() *cobra.Command {
	s := newSession("list", "List the collections", "")
	return s.withConnectedAction(func(ctx context.Context, _ []string) error {
		all, err := s.db.Collections(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"NAME", "RECORDS", "BACKLOG", "SIZE", "DEFAULT TTL", "FEED", "MAXIMUM SIZE"}}
		for _, c := range all {
			if s.json {
				s.collection(c)
			}
			rows = append(rows, []string{quoted(c.Name), itoa(c.Records), itoa(c.Backlog), humanize.IBytes(c.Bytes), settingOrNone(c.DefaultTTL), string(c.Feed), describeMaxBytes(c)})
		}
		if !s.json {
			s.table(rows)
		}
		return nil
	})
}

func collectionShowCommand() *cobra.Command {
	s := newSession("show COLL", "Show a collection's settings and size", "")
	return s.withConnectedAction(func(ctx context.Context, args []string) error { return s.showCollection(ctx, args[0]) })
}

func (s *session) showCollection(ctx context.Context, name string) error {
	info, err := s.db.Collection(name).Info(ctx)
	if err == nil {
		s.collection(info)
	}
	return err
}

func collectionSetCommand() *cobra.Command {
	s := newSession("set COLL", "Change a collection's settings, and create it if need be",
		"  lapse collection set sessions --default-ttl 30m")
	ttlFlag := func(name, usage string, set func(time.Duration) client.Option, none client.Option) *time.Duration {
		return optionFlag(s, name, usage, ttlOrNoneValue, func(d time.Duration) client.Option {
			if d == 0 {
				return none
			}
			return set(d)
		})
	}
	ttlFlag("default-ttl", "the TTL of later writes that give no deadline, or none", client.DefaultTTL, client.NoDefaultTTL())
	ttlFlag("max-ttl", "refuse a write that would leave a record living longer, or none", client.MaxTTL, client.NoMaxTTL())
	minRetention := ttlFlag("min-retention", "keep each record unchanged for this long after its write, or none; raising it binds the live records too, and cannot be undone for them",
		client.MinRetention, client.NoMinRetention())
	optionFlag(s, "notice", "announce each record with an expiring event this long before its deadline, or none", ttlOrNoneValue, client.Notice)
	optionFlag(s, "jitter", "shorten each later TTL, lifetime and idle time by a random time of up to this, and by at most half, or none", ttlOrNoneValue, client.Jitter)
	optionFlag(s, "max-bytes", "refuse a write that would grow the records and their indexes beyond this size, or none", sizeOrNoneValue, client.MaxBytes)
	s.sweepRateFlag()
	optionFlag(s, "feed", "what the feed records: auto, for keys and the bodies that streams need; keys alone; values, for all bodies too; or off, which discards its events", text("MODE"),
		func(mode string) client.Option { return client.Feed(client.FeedMode(mode)) })
	s.yesFlag("raising the minimum retention of a collection that has records")
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		collection := s.db.Collection(args[0])
		if err := s.confirmRetention(ctx, collection, *minRetention); err != nil {
			return err
		}
		if err := collection.Configure(ctx, s.options()...); err != nil {
			return err
		}
		return s.warnIfNotShown(s.showCollection(ctx, args[0]))
	})
}

// ttlOrNoneValue is a flag that takes a duration, or "none" for 0.
func ttlOrNoneValue(into *time.Duration) pflag.Value {
	return value[time.Duration]{into, "D", func(text string) (time.Duration, error) {
		if text == "none" {
			return 0, nil
		}
		d, err := humantime.ParseDuration(text)
		if err == nil && d <= 0 {
			err = errors.New("a TTL must be above zero; to clear it, give none")
		}
		return d, err
	}, func(time.Duration) string { return "" }}
}

// sizeOrNoneValue is a flag that takes a size, or "none" for 0.
func sizeOrNoneValue(into *uint64) pflag.Value {
	return value[uint64]{into, "SIZE", func(text string) (uint64, error) {
		size, err := humanize.ParseBytes(text)
		if text != "none" && (err != nil || size == 0) {
			return 0, errors.New("give a size above zero, such as 64MiB or 1GB; to clear it, give none")
		}
		return size, nil
	}, func(uint64) string { return "" }}
}

func collectionDropCommand() *cobra.Command {
	s := newSession("drop COLL", "Remove a collection with its records, and its settings other than --max-bytes", "")
	s.yesFlag("dropping it")
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		collection := s.db.Collection(args[0])
		if err := s.confirmDrop(ctx, collection); err != nil {
			return err
		}
		revision, err := collection.Drop(ctx)
		return s.result(err, map[string]any{"name": args[0], "revision": revision}, "%s  revision %d  dropped", quoted(args[0]), revision)
	})
}

type collectionJSON struct {
	Name               string          `json:"name"`
	DefaultTTLMillis   *int64          `json:"default_ttl_ms"`
	Feed               client.FeedMode `json:"feed"`
	Records            uint64          `json:"records"`
	Backlog            uint64          `json:"backlog"`
	Bytes              uint64          `json:"bytes"`
	FeedBytes          uint64          `json:"feed_bytes"`
	FeedAfterRevision  uint64          `json:"feed_after_revision"`
	MaxTTLMillis       *int64          `json:"max_ttl_ms"`
	SweepRate          *int            `json:"sweep_rate"`
	Paused             bool            `json:"paused"`
	Invalid            uint64          `json:"invalid"`
	Held               uint64          `json:"held"`
	FeedKeysChosen     bool            `json:"feed_keys_chosen"`
	OldImagesFor       []string        `json:"old_images_for"`
	NewImagesFor       []string        `json:"new_images_for"`
	MaxBytes           *uint64         `json:"max_bytes"`
	UsedBytes          *uint64         `json:"used_bytes"`
	MinRetentionMillis *int64          `json:"min_retention_ms"`
	RetainedUntil      *string         `json:"retained_until"`
	NoticeMillis       *int64          `json:"notice_ms"`
	JitterMillis       *int64          `json:"jitter_ms"`
}

func (p *printer) collection(c client.CollectionInfo) {
	if p.json {
		var used *uint64
		if c.MaxBytes > 0 {
			used = &c.UsedBytes
		}
		p.object(collectionJSON{
			c.Name, orNull(c.DefaultTTL.Milliseconds()), c.Feed, c.Records, c.Backlog, c.Bytes, c.FeedBytes, c.FeedAfterRevision,
			orNull(c.MaxTTL.Milliseconds()), orNull(c.SweepRate), c.Paused, c.Invalid, c.Held,
			c.FeedKeysChosen, c.OldImagesFor.Names(), c.NewImagesFor.Names(), orNull(c.MaxBytes), used,
			orNull(c.MinRetention.Milliseconds()), timeJSON(c.RetainedUntil), orNull(c.Notice.Milliseconds()), orNull(c.Jitter.Milliseconds()),
		})
		return
	}
	feed := string(c.Feed)
	if c.Feed != client.FeedOff {
		feed += fmt.Sprintf(", %s, every event after revision %d", humanize.IBytes(c.FeedBytes), c.FeedAfterRevision)
	}
	rows := [][]string{
		{"name", quoted(c.Name)},
		{"records", describeRecords(c)},
		{"size", humanize.IBytes(c.Bytes)},
		{"maximum size", describeMaxBytes(c)},
		{"default TTL", settingOrNone(c.DefaultTTL)},
		{"maximum TTL", settingOrNone(c.MaxTTL)},
	}
	if c.MinRetention > 0 || !c.RetainedUntil.IsZero() {
		rows = append(rows, []string{"minimum retention", describeRetention(c)})
	}
	if c.Notice > 0 {
		rows = append(rows, []string{"notice", formatSetting(c.Notice) + " before each deadline"})
	}
	if c.Jitter > 0 {
		rows = append(rows, []string{"jitter", "up to " + formatSetting(c.Jitter)})
	}
	p.table(append(rows, []string{"sweeper", describeSweeper(c)}, []string{"feed", feed}, []string{"feed bodies", describeImages(c)}))
}

func describeRetention(c client.CollectionInfo) string {
	if c.RetainedUntil.IsZero() {
		return settingOrNone(c.MinRetention)
	}
	return settingOrNone(c.MinRetention) + "; records are retained until " + c.RetainedUntil.Format(document.TimeLayout)
}

func describeMaxBytes(c client.CollectionInfo) string {
	if c.MaxBytes == 0 {
		return "none"
	}
	return fmt.Sprintf("%s, %s used", humanize.IBytes(c.MaxBytes), humanize.IBytes(c.UsedBytes))
}

// describeImages says which bodies a collection's feed keeps, and for whom.
func describeImages(c client.CollectionInfo) string {
	var parts []string
	for _, reader := range []struct {
		client.ImageReaders
		name string
	}{
		{client.ForFeedValues, "--feed values"},
		{client.ForDynamoDBStream, "the DynamoDB stream"},
		{client.ForDisabledDynamoDBStream, "a disabled DynamoDB stream"},
		{client.ForMongoDBImages, "changeStreamPreAndPostImages"},
		{client.ForMongoDBChangeStream, "MongoDB change streams"},
		{client.ForAction, "the events of its actions"},
	} {
		switch keepsOld, keepsNew := c.OldImagesFor&reader.ImageReaders != 0, c.NewImagesFor&reader.ImageReaders != 0; {
		case keepsOld && keepsNew:
			parts = append(parts, "old and new for "+reader.name)
		case keepsOld:
			parts = append(parts, "old for "+reader.name)
		case keepsNew:
			parts = append(parts, "new for "+reader.name)
		}
	}
	switch {
	case len(parts) > 0:
		return strings.Join(parts, "; ")
	case c.FeedKeysChosen || c.Feed == client.FeedOff:
		return "none, by --feed " + string(c.Feed)
	}
	return "none, until a stream needs them"
}
