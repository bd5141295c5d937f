package mutant

// EarlyTrim is a bug that shows only after hours, so it is planted in a simulation.
var EarlyTrim = Mutant{
	Name: "early-trim", Bug: "a feed is trimmed at a 24th of its age",
	CaughtBy: "feed age",
	edits:    []edit{{"fsm/query/retention.go", "keep.Age.Milliseconds(), state.FeedBytes(stats)", "keep.Age.Milliseconds()/24, state.FeedBytes(stats)"}},
}
