package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// RefusedPart is a collection, an index or a setting that Lapse does not accept.
type RefusedPart struct {
	Part   string `json:"part"`
	Reason string `json:"reason"`
}

// tryDefinitions creates the definitions on a temporary node, to learn which parts Lapse accepts. So this package needs
// no list of what the doors support. It fills in Accepted and Expected, and returns the refused parts by the
// collection's name.
func (m *migration) tryDefinitions(ctx context.Context, all []*savedCollection) (map[string][]RefusedPart, error) {
	door, stop, err := m.Rehearsal(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot start the temporary node on which definitions are tried: %w", err)
	}
	defer stop()
	trial, err := m.Source.Target(door, m.Into)
	if err != nil {
		return nil, err
	}
	defer trial.Close()
	refused := map[string][]RefusedPart{}
	for _, s := range all {
		name := s.Source.Name
		if s.Accepted, refused[name], err = acceptedParts(ctx, trial, s.Source); err != nil {
			return nil, fmt.Errorf("trying the definition of %s on a temporary node: %w", name, err)
		}
		if s.isLeftOut() {
			continue
		}
		created, err := trial.Describe(ctx, name)
		if err != nil {
			return nil, err
		} else if created == nil {
			return nil, fmt.Errorf("the temporary node has accepted %s and does not list it", name)
		}
		s.Expected = created.Parts
	}
	return refused, nil
}

// acceptedParts finds the parts of a definition that the temporary node accepts, and leaves the collection there with
// exactly those. It tries all the parts together, and if that is refused, adds them one at a time.
func acceptedParts(ctx context.Context, trial Target, d Definition) (accepted []Part, refused []RefusedPart, _ error) {
	exists := false
	try := func(parts []Part) (reason string, _ error) {
		for _, part := range parts {
			if part.Unsupported != "" {
				return part.Unsupported, nil
			}
		}
		if exists {
			if err := trial.Drop(ctx, d.Name); err != nil {
				return "", err
			}
		}
		err := trial.Create(ctx, Definition{Name: d.Name, Parts: parts})
		if refusal, ok := errors.AsType[Refusal](err); ok {
			created, _ := trial.Describe(ctx, d.Name) // This fails if the name itself is what was refused.
			exists = created != nil
			return refusal.Reason, nil
		}
		exists = true
		return "", err
	}
	reason, err := try(d.Parts)
	if reason == "" {
		return d.Parts, nil, err
	}
	for i, part := range d.Parts {
		if reason, err = try(append(slices.Clone(accepted), part)); err != nil {
			return nil, nil, err
		} else if reason == "" {
			accepted = append(accepted, part)
		} else if refused = append(refused, RefusedPart{part.Name, reason}); i == 0 {
			// The first part is the bare collection, without which no other part can be created.
			return nil, refused, nil
		}
	}
	// The last attempt was refused, so the collection has to be created again with only the accepted parts.
	if reason != "" {
		if reason, err = try(accepted); reason != "" {
			err = errors.New(reason)
		}
	}
	return accepted, refused, err
}

// differingParts names the parts that only one of two definitions has, or that they have with different Specs.
// It leaves out incidental parts.
func differingParts(a, b []Part) (names []string) {
	for _, part := range slices.Concat(a, b) {
		same := func(other Part) bool { return other.Name == part.Name && other.Spec == part.Spec }
		if !part.Incidental && (!slices.ContainsFunc(a, same) || !slices.ContainsFunc(b, same)) && !slices.Contains(names, part.Name) {
			names = append(names, part.Name)
		}
	}
	return names
}
