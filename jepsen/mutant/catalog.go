package mutant

import "slices"

// All is every mutant that the chaos suite has to catch.
var All = slices.Concat(ofLocal, ofSecure, ofReset, ofErasure, ofPower, ofAnUpgrade)

// Suite is a kind of run.
type Suite string

// Local is the ordinary chaos run. Secure has TLS and tokens, Disks has file systems that can be filled, and Reset
// resets the cluster's clock. Erasure also searches the members' files, Power cuts the power as well, and Upgrade
// starts the cluster on the last release.
const (
	Local   Suite = "local"
	Secure  Suite = "secure"
	Disks   Suite = "disks"
	Reset   Suite = "reset"
	Erasure Suite = "erasure"
	Power   Suite = "power"
	Upgrade Suite = "upgrade"
)

// Suite returns the kind of run in which the bug shows.
func (m Mutant) Suite() Suite {
	for suite, mutants := range map[Suite][]Mutant{Secure: ofSecure, Reset: ofReset, Erasure: ofErasure, Power: ofPower, Upgrade: ofAnUpgrade} {
		if slices.ContainsFunc(mutants, func(other Mutant) bool { return other.Name == m.Name }) {
			return suite
		}
	}
	return Local
}

var ofSecure = []Mutant{
	{
		Name: "own-token-clock", Bug: "a member lets tokens expire by its own wall clock",
		Faults: []string{"step-forward"}, CaughtBy: "tokens",
		edits: []edit{{"ttl/clock.go", "if c.leader == (anchor{}) {", "if true {"}},
	},
	{
		Name: "kept-token", Bug: "a revocation is acknowledged, and leaves the token valid",
		Faults: []string{"transfer"}, CaughtBy: "tokens",
		edits: []edit{{"fsm/apply/token.go", "t.storeToken(id, nil)\n\treturn nil", "return nil"}},
	},
}

var ofReset = []Mutant{
	{
		Name: "unmoved-ttl", Bug: "a reset of the clock leaves the deadlines of TTLs where they were",
		Faults: []string{"clock-reset"}, CaughtBy: "clock reset",
		edits: []edit{{"fsm/apply/clock.go", "return by, t.shiftRecordDeadlines()", "return by, nil"}},
	},
}

var ofErasure = []Mutant{
	{
		Name: "unerased-log", Bug: "a pass cuts the log, and leaves the entries in its file",
		Faults: []string{"transfer"}, CaughtBy: "erasure",
		edits: []edit{{"node/erasure/eraser.go", "return e.log.Rewrite(ctx)", "return nil"}},
	},
	{
		Name: "unerased-tables", Bug: "a pass rewrites no tables",
		Faults: []string{"transfer"}, CaughtBy: "erasure",
		edits: []edit{{"fsm/storage/erase.go", "if err != nil || len(marked) == 0 {", "if err != nil || len(marked) >= 0 {"}},
	},
	{
		Name: "unerased-manifest", Bug: "a pass leaves the MANIFEST as it is",
		Faults: []string{"transfer"}, CaughtBy: "erasure",
		edits: []edit{{"fsm/storage/erase.go", "return s.replaceManifest(ctx)", "return nil"}},
	},
}

var ofPower = []Mutant{
	{
		Name: "lost-log", Bug: "the log store does not sync its writes",
		Faults: []string{"power-loss-all"}, CaughtBy: "recovery",
		edits: []edit{unsyncedLog},
	},
	{
		Name: "unsynced-names", Bug: "directories are not synced",
		Faults: []string{"power-loss-all"}, CaughtBy: "recovery",
		edits: []edit{{"internal/base/durable/durable.go", "return errors.Join(f.Sync(), f.Close())", "return f.Close()"}},
	},
}

var ofAnUpgrade = []Mutant{
	{
		Name: "early-log-field", Bug: "a leader writes a new field into the log before the format is raised",
		Faults: []string{"transfer"}, CaughtBy: "recovery",
		edits: []edit{{"fsm/format.go", "raisesTo(entry)); format >= 2 {", "raisesTo(entry)); format >= 1 {"}},
	},
	{
		// No member can notice this by itself, and members of one release agree with each other.
		Name: "early-state-field", Bug: "a member writes a new field into its state before the format is raised",
		Faults: []string{"transfer"}, CaughtBy: "replicas",
		edits: []edit{{"fsm/apply/commit.go", "b.Put(keys.Meta(), t.meta)",
			"t.meta.ProtoReflect().SetUnknown([]byte{0xf8, 0x01, byte(t.meta.Applied % 128)})\nb.Put(keys.Meta(), t.meta)"}},
	},
}

var ofLocal = []Mutant{
	{
		Name: "kept-drift", Bug: "a member keeps the time that its clock has gained, and uses it when it leads",
		Faults: []string{"drift"}, CaughtBy: "deadlines stay",
		edits: []edit{{"node/read.go", "n.clock.ObserveLeader(asked, ttl.Time(point.Now))", "_ = asked"}},
	},
	{
		Name: "early-stale-read", Bug: "after a crash, a member serves stale reads before it has caught up",
		Faults: []string{"kill-all"}, CaughtBy: "stale reads",
		edits: []edit{{"node/read.go", "if !n.replayed.Load() {", "if false {"}},
	},
	{
		Name: "partial-batch", Bug: "a batch that is refused keeps what it has written so far",
		Faults: []string{"transfer"}, CaughtBy: "batches",
		edits: []edit{{"fsm/apply/entry.go", "t.rollback(before)\n\treturn reply.Refused(err), t.repeatUnsets(t.unsets)", "_ = before\nreturn reply.Refused(err), nil"}},
	},
	{
		Name: "ignored-hold", Bug: "a held record is due at its deadline",
		Faults: []string{"transfer"}, CaughtBy: "holds",
		edits: []edit{{"fsm/state/deadline.go", "r.Parent.GetRemoved(); eff.Held {", "r.Parent.GetRemoved(); false {"}},
	},
	{
		Name: "unfiltered-rescue", Bug: "a rescue ignores its filter",
		Faults: []string{"transfer"}, CaughtBy: "rescue",
		edits: []edit{{"fsm/apply/rescue.go", "if len(rescue.Filter) > 0 {", "if false {"}},
	},
	{
		Name: "skipping-watch", Bug: "a watch from a trimmed revision starts at the oldest event instead",
		Faults: []string{"transfer"}, CaughtBy: "trimming",
		edits: []edit{{"fsm/query/feed.go", "case after < start:", "case false:"}},
	},
	{
		Name: "unreplayed-recovery", Bug: "a recovery leaves out the entries that the survivor's state had not flushed",
		Faults: []string{"recover"}, CaughtBy: "copies",
		edits: []edit{{"internal/offline/recover.go", "index <= s.Index && ctx.Err() == nil", "false"}},
	},
	{
		Name: "stale-backup", Bug: "a follower's backup is of whatever it has applied",
		Faults: []string{"backup", "slow"}, CaughtBy: "copies",
		edits: []edit{{"node/read.go", "view, err := n.viewAfterTick(ctx)", "view, err := n.machine.View()"}},
	},
	{
		Name: "eager-action", Bug: "an action's cursor passes events that its target has yet to accept",
		Faults: []string{"transfer", "kill-leader"}, CaughtBy: "actions",
		edits: []edit{{"node/actions/window.go", "p.Cursor = t.revision - 1", "p.Cursor = w.readThrough"}},
	},
	{
		Name: "eager-archive", Bug: "an archive goes on after an object that was not stored",
		Faults: []string{"transfer"}, CaughtBy: "archive",
		edits: []edit{{"node/actions/archive.go", "err = s.Put(ctx,", "_ = s.Put(ctx,"}},
	},
	{
		Name: "kept-object", Bug: "an action takes a failed deletion of an object for a success",
		Faults: []string{"transfer"}, CaughtBy: "deleted objects",
		edits: []edit{{"node/actions/target/bucket.go", `== minio.NoSuchKey && response.XMLName.Local == "Error" {`, `!= "" {`}},
	},
	{
		Name: "double-http-retry", Bug: "the HTTP API ignores Idempotency-Key",
		Faults: []string{"kill-leader"}, CaughtBy: "HTTP counters",
		edits: []edit{{"rpc/httpapi/idempotency.go", `if key == "" || x.route.verb == http.MethodGet {`, `if key != "" || x.route.verb != http.MethodTrace {`}},
	},
	{
		Name: "late-field", Bug: "a read shows a field until the sweeper has removed it",
		Faults: []string{"transfer"}, CaughtBy: "fields",
		edits: []edit{{"fsm/query/reader.go", "policy.RemoveFields(record, due)", "policy.RemoveFields(record, due[:0])"}},
	},
	{
		Name: "lost-notice", Bug: "a record that is swept late gets no notice",
		Faults: []string{"kill-leader"}, CaughtBy: "notices",
		edits: []edit{{"fsm/apply/notice.go", "c.Notice > 0 && (!r.Notified", "c.Notice < 0 && (!r.Notified"}},
	},
	{
		// The sweep checks both the revision and the deadline, and either check alone prevents the bug. So this drops
		// both.
		Name: "stale-sweep", Bug: "the sweep ignores the revision, and removes whatever has the key",
		Faults: []string{"slow"}, CaughtBy: "never early",
		edits: []edit{{"fsm/apply/sweep.go", "if r != nil && r.Revision == candidate.Revision {",
			"if r != nil {\nt.remove(c, candidate.Key, r, state.EffectiveDeadline{}, pb.Cause_CAUSE_EXPIRED)\n} else if false {"}},
	},
	{
		Name: "unconfirmed-read", Bug: "reads skip the leadership check",
		Faults: []string{"lingering-leader"}, CaughtBy: "linearizable",
		edits: []edit{{"node/read.go", "return point, t.Confirm(ctx)", "return point, nil"}},
	},
	{
		Name: "late-read", Bug: "reads do not hide due records",
		Faults: []string{"slow", "kill-leader"}, CaughtBy: "never late",
		edits: []edit{{"fsm/query/reader.go", "due := ttl.Due(deadline, r.now)", "due := false"}},
	},
	{
		Name: "restarted-ttl", Bug: "an election restarts TTLs",
		Faults: []string{"transfer"}, CaughtBy: "deadlines stay",
		edits: []edit{
			{"node/term.go", "for t.do(t.ctx, tick()) != nil {", "for t.Sweep(t.ctx, nil) != nil {"},
			{"fsm/apply/sweep.go", "range s.Batches {", "range t.restartTTLsIfEmpty(s.Batches) {"},
			{"fsm/apply/clock.go", "// shiftTokenDeadlines moves", `func (t *Txn) restartTTLsIfEmpty(batches []*pb.Sweep_Batch) []*pb.Sweep_Batch {
	if len(batches) == 0 {
		_ = storage.Walk(t.db, keys.SpaceSpan(keys.ExpirySpace), func(k, _ []byte) error {
			id, _, key := keys.ParseExpiry(bytes.Clone(k))
			r, err := t.record(id, key)
			if r != nil {
				next := state.CopyRecord(r)
				next.Deadline = max(r.Deadline, r.Deadline-r.UpdatedAt+t.meta.Clock)
				next.OwnDeadline, next.Slot, next.UpdatedAt = next.Deadline, max(next.Deadline, t.meta.Clock), t.meta.Clock
				t.storeRecord(id, key, r, next)
			}
			return err
		})
	}
	return batches
}

// shiftTokenDeadlines moves`},
		},
	},
	{
		Name: "double-retry", Bug: "retries apply twice",
		Faults: []string{"kill-leader"}, CaughtBy: "counters",
		edits: []edit{{"fsm/apply/entry.go", "if command.RequestId == nil && command.DoorReply == nil {", "if command.DoorReply == nil {"}},
	},
	{
		Name: "double-sdk-retry", Bug: "the DynamoDB door ignores invocation ids",
		Faults: []string{"kill-leader"}, CaughtBy: "DynamoDB counters",
		edits: []edit{{"rpc/dynamodb/retry.go", `if c.invocation != "" {`, "if false {"}},
	},
	{
		Name: "unconditional-redis-write", Bug: "the Redis door writes without the condition that what it has read is unchanged",
		Faults: []string{"slow"}, CaughtBy: "Redis counters",
		edits: []edit{{"rpc/redis/keyspace/write.go", "[]byte(e.key.Name), e.condition", "[]byte(e.key.Name), nil"}},
	},
	{
		// A member learns nearly every outcome by sending the write again under its request id. So this also drops that
		// id, which is no bug by itself, and makes unknown outcomes common.
		Name: "refused-unknown", Bug: "the Redis door answers a write of unknown outcome with a refusal",
		Faults: []string{"slow", "kill-leader", "one-way"}, CaughtBy: "Redis counters",
		edits: []edit{
			{"node/evaluate.go", "command.RequestId = &pb.RequestId{", "_ = &pb.RequestId{"},
			{"rpc/redis/dispatch.go", "results, err := c.runner.Run(c.ctx, c.token, units)", `results, err := c.runner.Run(c.ctx, c.token, units)
if errcode.Is(err, errcode.OutcomeUnknown) {
	err = errcode.New(errcode.Unavailable, "no leader")
}`},
		},
	},
	{
		Name: "repeated-notification", Bug: "the Redis door publishes the last event of each page of the feed again",
		Faults: []string{"transfer"}, CaughtBy: "Redis notifications",
		edits: []edit{{"rpc/redis/feed.go", "for _, e := range events {", "for _, e := range append(events, events[len(events)-1]) {"}},
	},
	{
		Name: "indexless-snapshot", Bug: "a snapshot omits the expiry index",
		Faults: []string{"snapshot"}, CaughtBy: "replicas",
		edits: []edit{{"fsm/state/stream.go", "storage.Walk(v.Snapshot, keys.All(), pair)",
			"storage.Walk(v.Snapshot, keys.All().Before([]byte{keys.ExpirySpace}), pair)"}},
	},
	{
		Name: "trusted-clock", Bug: "a leader trusts its clock without asking a majority",
		Faults: []string{"step-forward"}, CaughtBy: "never early",
		edits: []edit{{"node/clock.go", "b := clockComparison{voters: len(voters)}", "b := clockComparison{voters: len(voters), agreeing: len(voters)}"}},
	},
	{
		Name: "believed-step", Bug: "a lone voter believes any step of its clock",
		Faults: []string{"lone-step"}, CaughtBy: "never early",
		edits: []edit{{"ttl/step.go", "case !f.lone || 0 <= step && step <= LargestBelievedStep:", "case !f.lone || 0 <= step:"}},
	},
	{
		Name: "second-cluster", Bug: "a wiped founder ignores the cluster that dials it, and founds another",
		Faults: []string{"wiped-founder"}, CaughtBy: "never early",
		edits: []edit{{"cluster/claim.go", `g.Cluster != "" && g.Cluster != self.Cluster`, `false && g.Cluster != self.Cluster`}},
	},
	{
		Name: "falling-clock", Bug: "the cluster's clock follows the wall clocks back",
		Faults: []string{"all-back"}, CaughtBy: "never back",
		edits: []edit{
			{"fsm/apply/entry.go", "t.meta.Clock = max(t.meta.Clock, entry.Stamp)", "t.meta.Clock = entry.Stamp"},
			{"ttl/clock.go", "c.stamped = anchor{c.estimate(now), now.Mono}", "c.stamped = anchor{now.Wall.UnixMicro(), now.Mono}"},
		},
	},
	{
		Name: "forgotten-policy", Bug: "a longer rule brings back what was due",
		Faults: []string{"transfer"}, CaughtBy: "policies",
		edits: []edit{{"model/policy/policy.go", "ttl.Due(f.Deadline, next.since)", "false"}},
	},
	{
		Name: "inherited-children", Bug: "a new record under a parent's key inherits its children",
		Faults: []string{"transfer"}, CaughtBy: "cascades",
		edits: []edit{{"fsm/state/deadline.go", "if r.GetCreatedRevision() != name.CreatedRevision {", "if r == nil {"}},
	},
	{
		Name: "lingering-value", Bug: "a unique value is taken until its record is swept",
		Faults: []string{"transfer"}, CaughtBy: "unique",
		edits: []edit{{"fsm/apply/index.go", "if err != nil || ttl.Due(eff.DueAt, t.now()) {", "if err != nil || eff.Orphan {"}},
	},
	{
		Name: "forgotten-ack", Bug: "an acknowledgement in a batch is not stored",
		Faults: []string{"kill-leader"}, CaughtBy: "consumers",
		edits: []edit{{"fsm/apply/consumer.go", "c.Position = ack.Revision", "_ = c"}},
	},
	{
		Name: "silent-overwrite", Bug: "a put over a due record leaves out its expiry event",
		Faults: []string{"slow"}, CaughtBy: "feed",
		edits: []edit{{"fsm/apply/save.go", "o.remove(o.collection, o.key, o.stored, o.before, o.before.RemovalCause(o.now()))",
			"o.storeRecord(o.collection.Id, o.key, o.stored, nil)"}},
	},
}
