package main

import (
	"os"
	"testing"
)

func TestTheFloorIsMeasuredAndLeavesNoFiles(t *testing.T) {
	dir, f := t.TempDir(), figures{}
	if err := measureFloor(t.Context(), dir, 10, f); err != nil || f["write_p99"] < f["write_p50"] || len(f) != 2 {
		t.Errorf("got %v, %v", f, err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("it left %v, %v", left, err)
	}
}
