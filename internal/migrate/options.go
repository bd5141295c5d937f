package migrate

import (
	"context"
	"slices"
	"strings"
	"time"
)

// Options describes a migration. The functions that report on it are never called concurrently.
type Options struct {
	Source Source
	// Door is the target's door for the source's protocol, and Into the name of the database or the table there.
	Door Door
	Into string
	// Rehearsal starts an empty, temporary node, on which definitions are tried before the target is changed.
	Rehearsal func(context.Context) (_ Door, stop func(), _ error)
	// Checkpoint is the path of the file that records the progress.
	Checkpoint string

	// Exclude names the source's collections that are to be ignored. A name that ends with * stands for all that
	// start with the rest. Each must match a collection.
	Exclude []string

	Follow, DryRun bool
	// SkipRefused lets the migration continue without the records, indexes and settings that Lapse refuses.
	SkipRefused bool
	// Recopy drops a collection from the target and copies it again, if its copy can no longer be brought up to
	// date (ErrStale), or if the last comparison found a difference in it.
	Recopy bool

	// RetryFor is how long a failing step is retried.
	RetryFor time.Duration
	// Interval is the time between two reports of progress, and between two saves of the checkpoint.
	Interval time.Duration

	// Planned is given each collection's plan before anything is written to it.
	Planned  func(Plan)
	Progress func(Progress)
	Compared func(Comparison)
	Remark   func(string)
	// FromLapse is called before anything is written if the source is Lapse, which holds more than its door shows.
	FromLapse func()
	// Confirm, if not nil, is told the effect of a step that can discard what an application has written to the
	// target. If it returns an error, the migration ends without that step.
	Confirm func(effect string) error
}

func (o Options) excludes(name string) bool {
	return slices.ContainsFunc(o.Exclude, func(pattern string) bool { return matches(pattern, name) })
}

func matches(pattern, name string) bool {
	prefix, isPrefix := strings.CutSuffix(pattern, "*")
	return name == pattern || isPrefix && strings.HasPrefix(name, prefix)
}

// Phase is a stage of a migration.
type Phase string

// The phases, in order.
const (
	Checking  Phase = "checking"
	Copying   Phase = "copying"
	Following Phase = "following"
	Draining  Phase = "draining"
	Comparing Phase = "comparing"
)

// Progress says how far a migration is.
type Progress struct {
	Phase Phase `json:"phase"`
	// Read counts the records that have been checked, or compared.
	Read int64 `json:"read"`
	// Copied counts the records copied, of about Total. Both include earlier runs.
	Copied int64 `json:"copied"`
	Total  int64 `json:"total"`
	// Changes counts the changes that this run has applied.
	Changes int64 `json:"changes"`
	// LagMillis is how far behind the source the slowest collection is. It is 0 if all are up to date.
	LagMillis int64 `json:"lag_ms"`
	// Waiting counts the records that a unique index has refused, and that wait for another record to give up
	// the value.
	Waiting int `json:"waiting"`
}

// maxSamples is the most records that a report names for each kind of finding.
const maxSamples = 5

// Count is a number of records, with a description of the first few.
type Count struct {
	Count   int64    `json:"count"`
	Samples []string `json:"samples,omitempty"`
}

func (c *Count) add(key Key, detail string) {
	if c.Count++; len(c.Samples) < maxSamples {
		c.Samples = append(c.Samples, describe(key, detail))
	}
}

func describe(key Key, detail string) string {
	const longest = 100
	text := key.ID
	if runes := []rune(text); len(runes) > longest {
		text = string(runes[:longest]) + "…"
	}
	if detail != "" {
		text += ": " + detail
	}
	return text
}
