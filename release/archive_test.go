//go:build deploy

package release

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

func TestArchiveRunsOutsideTheCheckout(t *testing.T) {
	dist, version := t.TempDir(), strings.TrimSpace(string(must(os.ReadFile("../cmd/lapse/version.txt"))))
	name := "lapse_" + version + "_" + runtime.GOOS + "_" + runtime.GOARCH
	u := newUser(t, filepath.Join(dist, name))
	u.run(".", "sh dist.sh '"+dist+"' "+runtime.GOOS+"/"+runtime.GOARCH)
	u.run(dist, "sha256sum -c SHA256SUMS && tar -xzf "+name+".tar.gz")

	binary := must(elf.Open(filepath.Join(u.bin, "lapse")))
	defer func() { check(binary.Close()) }()
	if binary.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	for line, want := range map[string]string{
		"lapse version": "lapse " + version + "\ncommit " + u.run(".", "git rev-parse HEAD")[:40],
		"bash -c '. completions/lapse.bash && complete -p lapse'": "__start_lapse",
		"cat completions/_lapse":                                  "#compdef lapse",
		"cat completions/lapse.fish":                              "complete -c lapse",
		"cat LICENSE":                                             "Apache License",
		"grep -A 12 'hashicorp/raft v' NOTICES":                   "Mozilla Public License",
	} {
		if got := u.run(u.bin, line); !strings.Contains(got, want) {
			t.Errorf("%s prints %.200q, want %q", line, got, want)
		}
	}
	// Compose builds its image from the source, so its files are of no use here.
	named := regexp.MustCompile(`deploy/(grafana|kubernetes|prometheus|systemd)/\w+\.\w+`).FindAllString(u.run(u.bin, "cat docs/*.md"), -1)
	u.run(u.bin, "ls rpc/lapsev1/lapse.proto "+strings.Join(named, " "))
	u.followTranscript(strings.Join(blocks("console"), ""))
}
