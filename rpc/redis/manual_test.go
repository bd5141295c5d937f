package redis

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheManualListsEveryCommand(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/redis.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| For | Commands |")
	table, _, _ = strings.Cut(table, "\n\n")
	listed := regexp.MustCompile("`[A-Z_]+`").FindAllString(table, -1)
	var served []string
	for _, spec := range allCommands() {
		served = append(served, "`"+strings.ToUpper(spec.Name)+"`")
	}
	slices.Sort(listed)
	if slices.Sort(served); !slices.Equal(listed, served) {
		t.Errorf("the manual lists %v, and the door has %v", listed, served)
	}
}
