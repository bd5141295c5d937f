package redis

import (
	"errors"
	"fmt"
	"strings"
)

// Client tracking is used if the source has it, because it needs no change to the source's configuration. It reports
// the changed keys of all databases, without saying which database a key is in. A key of another database only costs a
// needless read.

// neededEvents has the classes of keyspace notification that report a change to a key of a type that Lapse has.
const neededEvents = "g$lshzxe"

var errCannotFollow = errors.New("--follow needs CLIENT TRACKING, which the server lacks or refuses, or else keyspace notifications. " +
	"To turn those on, add the letters EA to its setting, as in: CONFIG SET notify-keyspace-events EA")

// subscribe subscribes a connection to the changes of a database. It returns the letter of the kind of keyspace
// notification that it uses, which is E or K, or "" for client tracking.
func (c *connection) subscribe(db int) (kind string, _ error) {
	id, err := c.call("CLIENT", "ID")
	if err == nil {
		_, err = c.call("CLIENT", "TRACKING", "ON", "REDIRECT", id.text, "BCAST")
	}
	if err == nil {
		_, err = c.call("SUBSCRIBE", "__redis__:invalidate")
	}
	if !hasCode(err, "ERR", "NOPERM") {
		return "", err
	}
	if kind, err = c.notificationKind(); err != nil {
		return "", err
	}
	channels := map[string]string{"E": "__keyevent@%d__:*", "K": "__keyspace@%d__:*"}
	_, err = c.call("PSUBSCRIBE", fmt.Sprintf(channels[kind], db))
	return kind, err
}

// notificationKind returns E (keyevent) or K (keyspace), whichever kind of notification the server publishes for every
// change. It fails if there is neither.
func (c *connection) notificationKind() (string, error) {
	r, err := c.call("CONFIG", "GET", "notify-keyspace-events")
	switch {
	case hasCode(err, "ERR", "NOPERM"):
		return "", fmt.Errorf("%w. The setting cannot be read: %w", errCannotFollow, err)
	case err != nil:
		return "", err
	case len(r.items) != 2:
		return "", errCannotFollow
	}
	flags := strings.ReplaceAll(r.items[1].text, "A", neededEvents)
	isMissing := func(class rune) bool { return !strings.ContainsRune(flags, class) }
	switch {
	case strings.ContainsFunc(neededEvents, isMissing):
	case !isMissing('E'):
		return "E", nil
	case !isMissing('K'):
		return "K", nil
	}
	return "", errCannotFollow
}

// changedKeys returns the keys that a message of the subscription names. complete is false if others may have changed.
func changedKeys(message reply) (names []string, complete bool) {
	switch items := message.items; {
	case message.truncated:
		return nil, false
	case len(items) == 3 && items[0].text == "message":
		for _, item := range items[2].items {
			names = append(names, item.text)
		}
		return names, !items[2].null // Null stands for a flush.
	case len(items) == 4 && strings.HasPrefix(items[1].text, "__keyevent"):
		return []string{items[3].text}, true
	case len(items) == 4:
		_, name, _ := strings.Cut(items[2].text, "__:")
		return []string{name}, true
	}
	return nil, false
}

// bulkChanges returns a text that changes whenever the server runs a command that replaces a whole database. Keyspace
// notifications report none of those commands, and client tracking does not report SWAPDB.
func (c *connection) bulkChanges() (string, error) {
	stats, err := c.info("commandstats")
	var counts []string
	for _, command := range []string{"flushdb", "flushall", "swapdb"} {
		calls, _, _ := strings.Cut(stats["cmdstat_"+command], ",")
		counts = append(counts, calls)
	}
	return strings.Join(counts, " "), err
}
