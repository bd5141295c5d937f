package kinds

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
)

// The functions of this file fill in Command.Audit for the rows of the table in command.go. None of them may copy a
// record's key, a body, or any part of a filter into an entry. Their wording is stored, so a change to it needs a new
// format.

func notAudited(*pb.Command, *pb.Result) []auditlog.Change { return nil }

// oneEntry returns the Command.Audit of a kind that always leaves one entry.
func oneEntry(describe func(*pb.Command) *pb.AuditEntry) func(*pb.Command, *pb.Result) []auditlog.Change {
	return func(c *pb.Command, _ *pb.Result) []auditlog.Change { return []auditlog.Change{{Entry: describe(c)}} }
}

// auditOperations returns the entries of the operations of a write or an import. Operations whose entries would be
// identical share one entry, which has their count.
func auditOperations(c *pb.Command, result *pb.Result) (changes []auditlog.Change) {
	var counts map[[5]string]*pb.AuditCounts
	ops := c.GetWrite().GetOperations()
	if result.Imported != nil {
		ops = c.GetImport().Rows[:len(result.Imported.Outcomes)]
	}
	for i, op := range ops {
		if result.Imported != nil && !changedRecord(result.Imported, i) {
			continue
		}
		for _, e := range OfOperation(op).audit(op) {
			if counts == nil {
				counts = map[[5]string]*pb.AuditCounts{}
			}
			alike := [5]string{e.Action, e.Collection, e.Name, e.Reason, e.Detail}
			if counts[alike] == nil {
				e.Counts = &pb.AuditCounts{}
				counts[alike], changes = e.Counts, append(changes, auditlog.Change{Entry: e})
			}
			counts[alike].Records++
		}
	}
	return changes
}

// changedRecord reports whether a row of an import was written, or has added its holds to a record that exists. The row's
// problem says that it has done the latter.
func changedRecord(imported *pb.Imported, row int) bool {
	outcome := imported.Outcomes[row]
	exists := outcome == pb.Imported_OUTCOME_PRESENT || outcome == pb.Imported_OUTCOME_SKIPPED
	return outcome == pb.Imported_OUTCOME_WRITTEN || exists && imported.Problems[uint32(row)] != ""
}

func noEntries(*pb.Operation) []*pb.AuditEntry { return nil }

func auditHold(op *pb.Operation) []*pb.AuditEntry {
	e := &pb.AuditEntry{Action: auditlog.Hold, Collection: op.Collection, Name: op.GetHold().GetName(), Reason: op.GetHold().GetReason(), Detail: "by key"}
	if op.GetHold().GetRelease() {
		e.Action = auditlog.Release
	}
	return []*pb.AuditEntry{e}
}

// auditImportedHolds returns an entry for each hold that a row of an import brings along.
func auditImportedHolds(op *pb.Operation) (entries []*pb.AuditEntry) {
	if !op.Origin.GetHeld() || op.Origin.HoldInherited {
		return nil
	}
	holds := op.Origin.Holds
	if len(holds) == 0 {
		// A row that is held and lists no holds has one hold without a name.
		holds = []*pb.LegalHold{{}}
	}
	for _, h := range holds {
		entries = append(entries, &pb.AuditEntry{Action: auditlog.Hold, Collection: op.Collection, Name: h.Name, Reason: h.Reason, Detail: "by import"})
	}
	return entries
}

func auditHoldMatching(c *pb.Command) *pb.AuditEntry {
	h := c.GetHoldMatching()
	return &pb.AuditEntry{Action: auditlog.Hold, Collection: h.Collection, Name: h.Name, Reason: h.Reason, Detail: "by filter"}
}

func auditReleaseMatter(c *pb.Command) *pb.AuditEntry {
	r := c.GetReleaseMatter()
	e := &pb.AuditEntry{Action: auditlog.Release, Collection: r.Collection, Name: r.Name, Detail: "every hold of this name"}
	if r.Name == "" {
		e.Detail = "every hold by filter without a name"
	}
	return e
}

func auditErase(c *pb.Command, result *pb.Result) []auditlog.Change {
	erase := c.GetErase()
	e := &pb.AuditEntry{
		Action: auditlog.Erase, Collection: erase.Collection, Reason: erase.Reason, Detail: "by key",
		Counts: &pb.AuditCounts{Records: result.Deleted.Deleted}, Unfinished: true,
	}
	if len(erase.Filter) > 0 {
		e.Detail = "by filter"
	}
	// After a step that has stopped early, the next one finds the same held records again.
	if int(result.Deleted.Examined) == len(erase.Records) {
		e.Counts.Held, e.Unfinished = erase.Held+result.Deleted.Held, !erase.Last
	}
	return []auditlog.Change{{Entry: e, Step: true, Continues: erase.Continues}}
}

func auditRedact(c *pb.Command, result *pb.Result) []auditlog.Change {
	r, counts := c.GetRedact(), &pb.AuditCounts{RedactedEvents: result.Deleted.Deleted}
	if len(r.Events) == 0 {
		counts = &pb.AuditCounts{RedactedReplies: result.Deleted.Deleted}
	}
	e := &pb.AuditEntry{Action: auditlog.Erase, Collection: r.Collection, Reason: r.Reason, Counts: counts, Unfinished: true}
	return []auditlog.Change{{Entry: e, Step: true, Continues: true}}
}

func auditRescue(c *pb.Command, result *pb.Result) []auditlog.Change {
	r := c.GetRescue()
	var d details
	d.add(len(r.Filter) > 0, "by filter")
	d.add(r.Ttl != 0, "ttl %s", formatMillis(r.Ttl))
	e := &pb.AuditEntry{
		Action: auditlog.Rescue, Collection: r.Collection, Detail: d.String(),
		Counts: &pb.AuditCounts{Records: result.Rescued.Rescued}, Unfinished: len(result.Rescued.Cursor) > 0,
	}
	return []auditlog.Change{{Entry: e, Step: true}}
}

func auditDrop(c *pb.Command) *pb.AuditEntry {
	return &pb.AuditEntry{Action: auditlog.Drop, Collection: c.GetDropCollection().Name}
}

// auditRename returns an entry under each of the two names.
func auditRename(c *pb.Command, _ *pb.Result) []auditlog.Change {
	rename := c.GetRenameCollection()
	d := details{"from " + rename.From}
	d.add(rename.DropTarget, "in place of any collection of this name")
	return []auditlog.Change{
		{Entry: &pb.AuditEntry{Action: auditlog.Rename, Collection: rename.From, Detail: "to " + rename.To}},
		{Entry: &pb.AuditEntry{Action: auditlog.Rename, Collection: rename.To, Detail: d.String()}},
	}
}

func auditWatchDatabase(c *pb.Command, _ *pb.Result) []auditlog.Change {
	watch := c.GetWatchDatabase()
	if watch.Renew {
		return nil
	}
	return []auditlog.Change{{Entry: &pb.AuditEntry{Action: auditlog.CollectionSet, Collection: access.Database(watch.Database), Detail: "bodies for change streams"}}}
}

var feedWords = map[pb.Feed]string{pb.Feed_FEED_KEYS: "keys", pb.Feed_FEED_OFF: "off", pb.Feed_FEED_VALUES: "values", pb.Feed_FEED_AUTO: "auto"}

func auditSettings(c *pb.Command) *pb.AuditEntry {
	set := c.GetSetCollection()
	var d details
	d.add(set.DefaultTtl != nil, "default-ttl %s", formatMillis(set.GetDefaultTtl()))
	d.add(set.MaxTtl != nil, "max-ttl %s", formatMillis(set.GetMaxTtl()))
	d.add(set.MinRetention != nil, "min-retention %s", formatMillis(set.GetMinRetention()))
	d.add(set.Notice != nil, "notice %s", formatMillis(set.GetNotice()))
	d.add(set.Jitter != nil, "jitter %s", formatMillis(set.GetJitter()))
	d.add(set.MaxBytes != nil, "max-bytes %d", set.GetMaxBytes())
	d.add(set.SweepRate != nil, "sweep-rate %d", set.GetSweepRate())
	d.add(set.Feed != nil, "feed %s", feedWords[set.GetFeed()])
	return &pb.AuditEntry{Action: auditlog.CollectionSet, Collection: set.Name, Detail: d.String()}
}

var (
	doorWords   = map[pb.Schema_Door]string{pb.Schema_DOOR_MONGODB: "MongoDB", pb.Schema_DOOR_DYNAMODB: "DynamoDB"}
	readerWords = map[pb.ImageReader]string{
		pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM: "the DynamoDB stream",
		pb.ImageReader_IMAGE_READER_MONGODB_IMAGES:  "changeStreamPreAndPostImages",
		pb.ImageReader_IMAGE_READER_CHANGE_STREAM:   "change streams",
	}
)

// auditDefine returns the entries that the parts of a Define would have as commands of their own.
func auditDefine(c *pb.Command, _ *pb.Result) (changes []auditlog.Change) {
	define := c.GetDefine()
	add := func(e *pb.AuditEntry) { changes = append(changes, auditlog.Change{Entry: e}) }
	for _, name := range define.DropIndexes {
		add(indexDropped(define.Collection, name))
	}
	for _, index := range define.CreateIndexes {
		add(indexCreated(define.Collection, index))
	}
	for _, name := range define.ClearRules {
		add(ruleCleared(define.Collection, name))
	}
	for _, rule := range define.SetRules {
		add(ruleSet(define.Collection, rule))
	}
	var d details
	d.add(define.Feed != nil, "feed %s", feedWords[define.GetFeed()])
	d.add(define.Schema != nil, "%s definition", doorWords[define.Schema.GetDoor()])
	d.add(define.Cap != nil, "capped at %d bytes", define.Cap.GetMaxBytes())
	d.add(define.Cap.GetMaxRecords() > 0, "at most %d records", define.Cap.GetMaxRecords())
	d.add(define.EndImages != nil, "no more bodies for %s", readerWords[define.GetEndImages()])
	d.add(define.KeepImages != nil, "bodies for %s", readerWords[define.KeepImages.GetReader()])
	if len(d) > 0 || len(changes) == 0 {
		add(&pb.AuditEntry{Action: auditlog.CollectionSet, Collection: define.Collection, Detail: d.String()})
	}
	return changes
}

func auditPolicy(c *pb.Command) *pb.AuditEntry {
	change := c.GetChangePolicy()
	switch kind := change.Change.(type) {
	case *pb.ChangePolicy_Set:
		return ruleSet(change.Collection, kind.Set)
	case *pb.ChangePolicy_Clear:
		return ruleCleared(change.Collection, kind.Clear)
	}
	if change.GetPaused() {
		return &pb.AuditEntry{Action: auditlog.Pause, Collection: change.Collection}
	}
	return &pb.AuditEntry{Action: auditlog.Resume, Collection: change.Collection}
}

func ruleSet(collection string, rule *pb.Rule) *pb.AuditEntry {
	var d details
	d.add(len(rule.Unset) > 0, "unset %s", strings.Join(rule.Unset, ","))
	d.add(rule.Basis == pb.Rule_BASIS_CREATION, "lifetime %s", formatMillis(rule.After))
	d.add(rule.Basis == pb.Rule_BASIS_LAST_WRITE, "idle %s", formatMillis(rule.After))
	d.add(rule.Basis == pb.Rule_BASIS_FIELD, "%s after the field %s", formatMillis(rule.After), rule.Path)
	d.add(len(rule.When) > 0, "with a filter")
	return &pb.AuditEntry{Action: auditlog.PolicySet, Collection: collection, Name: rule.Name, Detail: d.String()}
}

func ruleCleared(collection, name string) *pb.AuditEntry {
	var d details
	d.add(name == "", "every rule")
	return &pb.AuditEntry{Action: auditlog.PolicyClear, Collection: collection, Name: name, Detail: d.String()}
}

func auditCreateIndex(c *pb.Command) *pb.AuditEntry {
	return indexCreated(c.GetCreateIndex().Collection, c.GetCreateIndex().Index)
}

func indexCreated(collection string, index *pb.IndexDefinition) *pb.AuditEntry {
	var d details
	d.add(index.GetUnique(), "unique")
	d.add(index.GetSparse(), "sparse")
	d.add(len(index.GetWhen()) > 0, "with a filter")
	d.add(true, "on %s", strings.Join(index.GetFields(), ","))
	return &pb.AuditEntry{Action: auditlog.IndexCreate, Collection: collection, Name: index.GetName(), Detail: d.String()}
}

func auditDropIndex(c *pb.Command) *pb.AuditEntry {
	return indexDropped(c.GetDropIndex().Collection, c.GetDropIndex().Name)
}

func indexDropped(collection, name string) *pb.AuditEntry {
	return &pb.AuditEntry{Action: auditlog.IndexDrop, Collection: collection, Name: name}
}

func auditConsumer(c *pb.Command, result *pb.Result) []auditlog.Change {
	change := c.GetChangeConsumer()
	if change.GetClaim() != nil {
		return nil
	}
	e := &pb.AuditEntry{Action: auditlog.ConsumerRemove, Collection: change.Collection, Name: change.Name}
	if !change.GetRemove() {
		e.Action, e.Detail = auditlog.ConsumerSeek, fmt.Sprintf("to revision %d", result.Revision)
	}
	return []auditlog.Change{{Entry: e}}
}

var roleWords = map[pb.Role]string{pb.Role_ROLE_READ: "read", pb.Role_ROLE_WRITE: "write", pb.Role_ROLE_ADMIN: "admin"}

func auditCreateToken(c *pb.Command) *pb.AuditEntry {
	token := c.GetCreateToken()
	var d details
	d.add(token.Name != "", "name %s", token.Name)
	d.add(token.Ttl != 0, "ttl %s", formatMillis(token.Ttl))
	d.add(true, "role %s on %s", roleWords[token.Role], cmp.Or(strings.Join(token.Collections, ","), "the whole cluster"))
	return &pb.AuditEntry{Action: auditlog.TokenCreate, Name: token.Id, Detail: d.String()}
}

func auditRevokeToken(c *pb.Command) *pb.AuditEntry {
	return &pb.AuditEntry{Action: auditlog.TokenRevoke, Name: c.GetRevokeToken()}
}

func auditResumeToken(c *pb.Command) *pb.AuditEntry {
	var d details
	d.add(c.GetResumeToken() == "", "every token")
	return &pb.AuditEntry{Action: auditlog.TokenResume, Name: c.GetResumeToken(), Detail: d.String()}
}

func auditResetClock(_ *pb.Command, result *pb.Result) []auditlog.Change {
	if result.LoweredBy == 0 {
		return nil
	}
	return []auditlog.Change{{Entry: &pb.AuditEntry{Action: auditlog.ClockReset, Detail: "back by " + formatMillis(result.LoweredBy)}}}
}

func auditNote(c *pb.Command, _ *pb.Result) []auditlog.Change {
	note := c.GetAuditNote()
	return []auditlog.Change{{Entry: &pb.AuditEntry{Action: note.Action, Name: note.Name, Detail: note.Detail, BySystem: note.BySystem}, Note: note.Id}}
}

// details collects the phrases of pb.AuditEntry.Detail.
type details []string

func (d *details) add(when bool, format string, args ...any) {
	if when {
		*d = append(*d, fmt.Sprintf(format, args...))
	}
}

func (d *details) String() string { return strings.Join(*d, ", ") }

// formatMillis formats a duration in the largest unit that divides it exactly.
func formatMillis(millis int64) string {
	for _, unit := range []struct {
		name   string
		length time.Duration
	}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}} {
		// Every unit divides 0, which is written as "0s".
		if n := unit.length.Milliseconds(); millis%n == 0 && (millis != 0 || unit.length == time.Second) {
			return strconv.FormatInt(millis/n, 10) + unit.name
		}
	}
	return strconv.FormatInt(millis, 10) + "ms"
}
