package client

import (
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Option adjusts one call. Each method says which options it takes. Any other option is refused with
// [ErrInvalid], and so is a second option for the same setting. The zero Option does nothing.
type Option struct {
	name  string
	topic topic
	apply func(*settings) error
}

// topic is the setting that an Option changes. A call takes at most one Option for each topic.
type topic int

const (
	aboutExpiry topic = iota + 1
	aboutAbsent
	aboutExists
	aboutRevision
	aboutIf
	aboutExtendOnly
	aboutMax
	aboutMissing
	aboutStale
	aboutTouch
	aboutPrefix
	aboutFrom
	aboutTo
	aboutWhere
	aboutReverse
	aboutLimit
	aboutAfter
	aboutStart
	aboutCauses
	aboutNoFollow
	aboutDefaultTTL
	aboutFeed
	aboutMaxTTL
	aboutSweepRate
	aboutMaxBytes
	aboutParent
	aboutScope
	aboutConflict
	aboutDryRun
	aboutOrder
	aboutBodies
	aboutStandby
	aboutSync
	aboutNoWait
	aboutMinRetention
	aboutRenew
	aboutNotice
	aboutJitter
	aboutExpiringWithin
	aboutMatter
	aboutReason
	topics
)

// withConditions returns more, plus the topics of the conditions that every write to a key takes.
func withConditions(more ...topic) []topic { return append(more, aboutExists, aboutRevision, aboutIf) }

// settings is what the options of one call have asked for.
type settings struct {
	// given is the name of the option for each topic that has one.
	given [topics]string

	expiry             *lapsev1.Expiry
	revision           *uint64
	filter             *lapsev1.Document
	max                *int64
	prefix, from, to   string
	limit              int
	after              string
	afterRevision      *uint64
	causes             []lapsev1.Cause
	defaultTTL, maxTTL *durationpb.Duration
	minRetention       *durationpb.Duration
	notice, jitter     *durationpb.Duration
	expiringWithin     *durationpb.Duration
	matter, reason     string
	sweepRate          *uint32
	maxBytes           *uint64
	parent             *lapsev1.RecordName
	scope              lapsev1.Scope
	feed               lapsev1.FeedMode
	conflict           lapsev1.Conflict
	bodies             lapsev1.Bodies
	standby            func()
	sync               func() error
	sort               *string
}

func (s *settings) has(t topic) bool { return s.given[t] != "" }

func checkName(collection string) error { return checkText("a collection", collection) }

// checkText refuses names that gRPC could not carry. The server checks the rest.
func checkText(what string, names ...string) error {
	for _, name := range names {
		if !utf8.ValidString(name) {
			return invalid("%.80q cannot name %s: it is not UTF-8", name, what)
		}
	}
	return nil
}

// applyOptions checks the collection's name, and returns the settings that the options ask for. It refuses an option
// whose topic is not in allowed, or is given twice. call names the method in errors.
func applyOptions(call, collection string, options []Option, allowed ...topic) (*settings, error) {
	s := &settings{}
	if err := checkName(collection); err != nil {
		return s, err
	}
	for _, o := range options {
		switch {
		case o.topic == 0:
			continue
		case !slices.Contains(allowed, o.topic):
			return s, invalid("%s does not take the option %s", call, o.name)
		case s.has(o.topic):
			return s, invalid("%s was given both %s and %s; give one", call, s.given[o.topic], o.name)
		}
		if s.given[o.topic] = o.name; o.apply != nil {
			if err := o.apply(s); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// option makes an Option that cannot fail.
func option(name string, t topic, set func(*settings)) Option {
	return Option{name, t, func(s *settings) error {
		set(s)
		return nil
	}}
}

func expiry(name string, e *lapsev1.Expiry) Option {
	return option(name, aboutExpiry, func(s *settings) { s.expiry = e })
}

// TTL sets the deadline to d after the write applies, rounded up to
// milliseconds. A d of zero or less is invalid.
func TTL(d time.Duration) Option {
	return expiry("TTL", &lapsev1.Expiry{Kind: &lapsev1.Expiry_Ttl{Ttl: durationpb.New(d)}})
}

// ExpiresAt sets the deadline, cut to milliseconds. One in the past makes the
// record absent at once. The zero time is invalid.
func ExpiresAt(t time.Time) Option {
	return expiry("ExpiresAt", &lapsev1.Expiry{Kind: &lapsev1.Expiry_ExpiresAt{ExpiresAt: timestamppb.New(t)}})
}

// KeepTTL leaves the deadline of a live record as it is.
func KeepTTL() Option {
	return expiry("KeepTTL", &lapsev1.Expiry{Kind: &lapsev1.Expiry_Keep{Keep: true}})
}

// Persist gives the record no deadline, whatever the collection's default.
func Persist() Option {
	return expiry("Persist", &lapsev1.Expiry{Kind: &lapsev1.Expiry_Persist{Persist: true}})
}

// Renew has a touch give the record the TTL that it was last given, counted from now. A record without a deadline of
// its own is only touched. One whose deadline was given as a time fails with [ErrInvalid].
func Renew() Option { return Option{name: "Renew", topic: aboutRenew} }

// Parent makes a record expire, or be deleted, together with another record in any collection. It is absent from
// the same instant, and is removed with the cause [Cascade]. The write fails with [ErrNotFound] unless the parent
// is live. Without this option, a put over a live record keeps the parent that it has.
func Parent(collection, key string) Option {
	return Option{"Parent", aboutParent, func(s *settings) error {
		s.parent = &lapsev1.RecordName{Collection: collection, Key: []byte(key)}
		return checkName(collection)
	}}
}

// ExtendOnly keeps the present deadline if it is later than the one given.
func ExtendOnly() Option { return Option{name: "ExtendOnly", topic: aboutExtendOnly} }

// IfAbsent is the condition that there is no live record.
func IfAbsent() Option { return Option{name: "IfAbsent", topic: aboutAbsent} }

// IfExists is the condition that there is a live record. Like [IfRevision] and
// [If], it fails with [ErrNotFound] if there is none.
func IfExists() Option { return Option{name: "IfExists", topic: aboutExists} }

// IfRevision is the condition that the record is at a revision.
func IfRevision(revision uint64) Option {
	return option("IfRevision", aboutRevision, func(s *settings) { s.revision = &revision })
}

// If is the condition that the record is a document that matches a filter; see [Where].
func If(filter any) Option { return filterOption("If", aboutIf, filter) }

func filterOption(name string, t topic, filter any) Option {
	doc, err := encodeDocument("the filter", filter)
	return Option{name, t, func(s *settings) error {
		s.filter = doc
		return err
	}}
}

func (s *settings) condition() *lapsev1.Condition {
	c := &lapsev1.Condition{Absent: s.has(aboutAbsent), Exists: s.has(aboutExists), Revision: s.revision, Filter: s.filter}
	if !c.Absent && !c.Exists && c.Revision == nil && c.Filter == nil {
		return nil
	}
	return c
}

// Max has an increment fail with [ErrConditionFailed] rather than go above n.
func Max(n int64) Option { return option("Max", aboutMax, func(s *settings) { s.max = &n }) }

// MissingOK has a delete succeed when there is no live record.
func MissingOK() Option { return Option{name: "MissingOK", topic: aboutMissing} }

// Stale has a read answered from one member's copy, which needs no leader. The
// copy may be behind, and hides due records by that member's own clock.
func Stale() Option { return Option{name: "Stale", topic: aboutStale} }

// Touch has a Get touch the record too, atomically.
func Touch() Option { return Option{name: "Touch", topic: aboutTouch} }

// Prefix starts the key that Add generates, or limits a scan or a watch to the keys that start with it.
func Prefix(prefix string) Option {
	return option("Prefix", aboutPrefix, func(s *settings) { s.prefix = prefix })
}
