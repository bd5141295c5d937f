package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Release is a released commit.
type Release struct {
	Version string
	// Format is the highest that it supports.
	Format int
	Commit string
}

// Releases has the first release of each format, oldest first.
var Releases = []Release{
	{Version: "1.0.0", Format: 1, Commit: "accba4ab8206b9eb76bed8e6d1c807d357b00e54"},
}

// LastRelease is the one that the tests upgrade from.
func LastRelease() Release { return Releases[len(Releases)-1] }

// Source returns a directory that holds the release's source, which it takes
// from the history of this checkout. The directory is kept in the user's cache,
// because Go compiles a package again whenever its path changes. It must not be changed.
func (r Release) Source(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "lapse", r.Commit)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(partial) }() // It is gone after the rename.
	const extract = `cd "$(git rev-parse --show-toplevel)" && git archive --output "$2/source.tar" "$1" && cd "$2" && tar -xf source.tar && rm source.tar`
	if output, err := exec.CommandContext(ctx, "sh", "-c", extract, "sh", r.Commit, partial).CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot take lapse %s from git: %w: %s; this needs a clone with its history: git fetch --unshallow",
			r.Version, err, bytes.TrimSpace(output))
	}
	// Another test may have done the same meanwhile.
	if err := os.Rename(partial, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

// Build compiles the release's lapse command into dir, with any further flags of go build.
func (r Release) Build(ctx context.Context, dir string, flags ...string) (binary string, err error) {
	source, err := r.Source(ctx)
	if err != nil {
		return "", err
	}
	return build(ctx, source, filepath.Join(dir, "lapse-"+r.Version), flags)
}

// Build compiles this checkout's lapse command into dir, with any further flags of go build.
func Build(ctx context.Context, dir string, flags ...string) (binary string, err error) {
	return build(ctx, "", filepath.Join(dir, "lapse"), flags)
}

func build(ctx context.Context, source, binary string, flags []string) (string, error) {
	args := slices.Concat([]string{"build", "-buildvcs=false", "-o", binary}, flags, []string{"github.com/lapse/lapse/cmd/lapse"})
	command := exec.CommandContext(ctx, "go", args...)
	command.Dir = source
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build lapse: %w\n%s", err, output)
	}
	return binary, nil
}
