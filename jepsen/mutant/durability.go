package mutant

// DurabilityMutant is a bug that shows only if the power fails at a certain moment, which a random fault seldom meets.
// CaughtBy names a test that is built with the tag powerloss.
type DurabilityMutant struct {
	Mutant
	// Package holds that test, and is relative to the module.
	Package string
}

var unsyncedLog = edit{"internal/consensus/logstore/bolt.go", "Path: path,", "Path: path, NoSync: true,"}

// Durability is every such mutant.
var Durability = []DurabilityMutant{
	{Package: "internal/consensus/logstore", Mutant: Mutant{
		Name: "unsynced-log", Bug: "the log store does not sync its writes",
		CaughtBy: "TestPowerFailureKeepsEveryAcknowledgedChange",
		edits:    []edit{unsyncedLog},
	}},
	{Package: "internal/consensus/logstore", Mutant: Mutant{
		Name: "unsynced-rename", Bug: "erasure puts a new log in place of the old one, and does not sync the directory",
		CaughtBy: "TestPowerFailureDuringARewriteKeepsEveryEntry",
		edits: []edit{{"internal/consensus/logstore/rewrite.go", "return s.failOn(durable.SyncDir(vfs.Default, filepath.Dir(s.bolt.path)))",
			"_, _, _ = durable.SyncDir, vfs.Default, filepath.Dir\n\treturn nil"}},
	}},
	{Package: "node", Mutant: Mutant{
		Name: "early-follower", Bug: "a follower answers an append before its sync",
		CaughtBy: "TestPowerFailureFindsNoWriteAcknowledgedBeforeTheFollowersSync",
		edits:    []edit{{"internal/consensus/store.go", "if r.lib.State() == raft.Leader && len(r.Voters()) > 1", "if len(r.Voters()) > 1"}},
	}},
	{Package: "node", Mutant: Mutant{
		Name: "early-leader", Bug: "a leader counts its followers' answers before its own sync",
		CaughtBy: "TestPowerFailureFindsNoWriteAcknowledgedBeforeTheLeadersSync",
		edits:    []edit{{"internal/consensus/raft.go", "{ return r.config.Log.AwaitDurable(index) }", "{ return nil }"}},
	}},
}
