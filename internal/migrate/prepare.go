package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/lapse/lapse/client"
)

// resume decides, for each collection of the checkpoint, whether to resume its copy or to start it again. If the
// target no longer has its copy, the collection is removed from the checkpoint in memory, and so counts as new. If
// the copy has to be dropped first, the collection is added to discard. Without Recopy, such a copy gives ErrStale
// instead.
func (m *migration) resume(ctx context.Context, definitions []Definition) error {
	var stale []error
	for _, name := range slices.Sorted(maps.Keys(m.checkpoint.state.Collections)) {
		if m.excludes(name) {
			continue
		}
		s := m.checkpoint.state.Collections[name]
		var existing *Definition
		if s.TargetID != "" {
			var err error
			if existing, err = m.describeTarget(ctx, name); err != nil {
				return err
			}
		}
		if existing == nil || existing.ID != s.TargetID {
			// The target has none of this migration's records, so the collection counts as new.
			m.checkpoint.update(func() { delete(m.checkpoint.state.Collections, name) })
			continue
		}
		reason := changeOf(s, definitions)
		if reason == "" && m.Follow && s.Position == nil {
			reason = "it was copied without --follow, so the changes since then are unknown"
		}
		if m.Recopy && (reason != "" || s.Stale || s.Differs) {
			m.discard[name] = s.TargetID
		} else if reason != "" {
			stale = append(stale, m.staleError(name, reason))
		}
	}
	return errors.Join(stale...)
}

// changeOf says how a collection's definition in the source has changed since its copy began, or returns "".
func changeOf(s *savedCollection, definitions []Definition) string {
	i := slices.IndexFunc(definitions, func(d Definition) bool { return d.Name == s.Source.Name })
	if i < 0 {
		return "it has been dropped or renamed in the source"
	} else if definitions[i].ID != s.Source.ID {
		return "the source has another collection of that name now"
	} else if names := differingParts(s.Source.Parts, definitions[i].Parts); names != nil {
		return "the source has changed its " + strings.Join(names, ", ")
	}
	return ""
}

// recopyWarning follows every advice to use --recopy.
const recopyWarning = "Never use --recopy after the cutover: it discards what was written to Lapse"

func (m *migration) staleError(name, reason string) error {
	return fmt.Errorf("%s: %w: %s. The target keeps what it has; to drop that and copy what the source has now, run this again with --recopy. %s",
		m.target.LapseName(name), ErrStale, reason, recopyWarning)
}

// confirm asks Options.Confirm, if there is one and this is no dry run.
func (m *migration) confirm(effect string) (err error) {
	if m.Confirm != nil && !m.DryRun {
		m.locked(func() { err = m.Confirm(effect) })
	}
	return err
}

// confirmDiscard asks before the collections in discard are dropped, if any of them has records.
func (m *migration) confirmDiscard(ctx context.Context) error {
	var filled []string
	for _, name := range slices.Sorted(maps.Keys(m.discard)) {
		info, err := m.db.Collection(m.target.LapseName(name)).Info(ctx)
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return err
		}
		if count := info.Records + info.Backlog; count > 0 {
			filled = append(filled, fmt.Sprintf("%s (%s)", info.Name, english.Plural(int(count), "record", "")))
		}
	}
	if filled == nil {
		return nil
	}
	return m.confirm(fmt.Sprintf("this would drop %s from the target. %s", strings.Join(filled, ", "), recopyWarning))
}

// addCollections plans the collections that are new or are to be copied again. Unless this is a dry run, it then drops
// the target's copies that are in discard, and adds the planned collections to the checkpoint. With Follow, it first
// takes each one's position in the change stream. It returns the added collections.
func (m *migration) addCollections(ctx context.Context, definitions []Definition) (added []*savedCollection, _ error) {
	for _, d := range definitions {
		if _, again := m.discard[d.Name]; again || m.checkpoint.state.Collections[d.Name] == nil {
			added = append(added, &savedCollection{Source: d})
		}
	}
	if err := m.plan(ctx, added); err != nil {
		return nil, err
	}
	if err := m.confirmDiscard(ctx); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(m.discard)) {
		if m.DryRun {
			m.remark("%s would be dropped from the target", m.target.LapseName(name))
			continue
		}
		m.remark("dropping %s from the target", m.target.LapseName(name))
		if err := m.retry(ctx, func(func()) error { return m.target.Drop(ctx, name) }); err != nil {
			return nil, err
		}
		m.checkpoint.update(func() { delete(m.checkpoint.state.Collections, name) })
		delete(m.discard, name)
	}
	if m.DryRun {
		return nil, nil
	}
	for _, s := range added {
		if m.Follow && !s.isLeftOut() {
			from, err := m.Source.Collection(s.Source)
			if err != nil {
				return nil, err
			}
			if s.Position, err = retried(ctx, m, func() (json.RawMessage, error) { return from.Position(ctx) }); err != nil {
				return nil, err
			}
		}
		m.checkpoint.update(func() { m.checkpoint.state.Collections[s.Source.Name] = s })
	}
	return added, m.checkpoint.save()
}

// openAll opens collections, and creates those that the target lacks. It skips those that are left out of the
// migration.
func (m *migration) openAll(ctx context.Context, all []*savedCollection) (opened []*collection, _ error) {
	for _, s := range all {
		if s.isLeftOut() {
			continue
		}
		c, err := m.open(s)
		if err == nil {
			err = c.create(ctx)
		}
		if err == nil {
			err = c.readMaxTTL(ctx)
		}
		if err != nil {
			return nil, err
		}
		opened = append(opened, c)
	}
	m.locked(func() { m.collections = append(m.collections, opened...) })
	return opened, nil
}

// refresh lists the source again. It fails if a collection has changed its definition, and otherwise returns the
// collections that are new, ready to be copied.
func (m *migration) refresh(ctx context.Context) ([]*collection, error) {
	definitions, err := m.definitions(ctx)
	if err != nil {
		return nil, err
	}
	for _, c := range m.collections {
		if reason := changeOf(c.saved, definitions); reason != "" {
			return nil, m.staleError(c.saved.Source.Name, reason)
		}
	}
	// A collection that was left out may have been replaced by one that can be migrated.
	m.checkpoint.update(func() {
		maps.DeleteFunc(m.checkpoint.state.Collections, func(_ string, s *savedCollection) bool {
			return s.isLeftOut() && changeOf(s, definitions) != ""
		})
	})
	added, err := m.addCollections(ctx, definitions)
	if err != nil {
		return nil, err
	}
	return m.openAll(ctx, added)
}

// definitions lists the source's collections, other than the excluded ones.
func (m *migration) definitions(ctx context.Context) ([]Definition, error) {
	all, err := retried(ctx, m, func() ([]Definition, error) { return m.Source.Definitions(ctx) })
	if fixed, ok := m.Source.(FixedSource); ok && err == nil {
		// A collection that has become empty is still part of the migration.
		for _, name := range slices.Sorted(maps.Keys(m.checkpoint.state.Collections)) {
			if slices.ContainsFunc(all, func(d Definition) bool { return d.Name == name }) {
				continue
			}
			d, err := retried(ctx, m, func() (Definition, error) { return fixed.Definition(ctx, name) })
			if err != nil {
				return nil, err
			}
			all = append(all, d)
		}
	}
	if err == nil && len(all) > 0 {
		err = m.checkExclusions(all)
	}
	return slices.DeleteFunc(all, func(d Definition) bool { return m.excludes(d.Name) }), err
}

// checkExclusions refuses an exclusion that matches no collection, since what it was meant for would be copied. A
// collection may come and go, so it is enough that the exclusion has matched before, or matches one that was copied.
func (m *migration) checkExclusions(all []Definition) error {
	var names []string
	for _, d := range all {
		names = append(names, d.Name)
	}
	state := &m.checkpoint.state
	known := slices.AppendSeq(slices.Clone(names), maps.Keys(state.Collections))
	var matched []string
	for _, pattern := range m.Exclude {
		if slices.Contains(state.Exclusions, pattern) {
			continue
		}
		if !slices.ContainsFunc(known, func(name string) bool { return matches(pattern, name) }) {
			return fmt.Errorf("--exclude %q matches nothing, so nothing was copied; the names in the source are %q", pattern, names)
		}
		matched = append(matched, pattern)
	}
	if matched != nil {
		m.checkpoint.update(func() { state.Exclusions = append(state.Exclusions, matched...) })
	}
	return nil
}
