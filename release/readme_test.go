package release

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lapse/lapse/testkit/testcluster"
)

const module = "github.com/lapse/lapse"

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// blocks returns the README's code in one language.
func blocks(language string) (all []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile("../README.md"))), -1) {
		all = append(all, match[1])
	}
	return all
}

// user has a shell in an empty directory. Its member's ports are not the default
// ones, which whoever runs the test may be using.
type user struct {
	t         *testing.T
	bin, home string
	// listen and http are the addresses of a plain lapse serve.
	listen, http string
	variables    []string
	jobs         []*exec.Cmd
}

func newUser(t *testing.T, bin string) *user {
	ports := must(testcluster.ClaimPorts())
	t.Cleanup(func() { check(ports.Release()) })
	u := &user{t: t, bin: bin, home: t.TempDir(), listen: ports.Next(), http: ports.Next()}
	u.variables = append(slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "LAPSE_") }),
		"PATH="+bin+":"+os.Getenv("PATH"), "GOBIN="+bin, "LAPSE_ADDR="+u.listen, "LAPSE_LISTEN="+u.listen,
		"LAPSE_HTTP="+u.http, "LAPSE_PEER="+ports.Next(), "LAPSE_GOSSIP="+ports.Next())
	return u
}

func (u *user) command(dir, line string) *exec.Cmd {
	command := exec.CommandContext(u.t.Context(), "sh", "-c", line)
	command.Dir, command.Env = dir, u.variables
	return command
}

func (u *user) run(dir, line string) string {
	output, err := u.command(dir, line).CombinedOutput()
	if u.t.Helper(); err != nil {
		u.t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

// enter types one line, and returns what it prints. It keeps exported variables and background jobs, as a shell does.
func (u *user) enter(line string) (string, error) {
	if variables, ok := strings.CutPrefix(line, "export "); ok {
		u.variables = append(u.variables, strings.Fields(variables)...)
		return "", nil
	}
	if program, background := strings.CutSuffix(line, " &"); background {
		job := u.command(u.home, "exec "+program)
		check(job.Start())
		u.jobs = append(u.jobs, job)
		u.t.Cleanup(func() { _ = job.Wait() }) // The test's context kills it.
		return "", nil
	}
	for i, job := range u.jobs {
		line = strings.ReplaceAll(line, fmt.Sprint("%", i+1), fmt.Sprint(job.Process.Pid))
	}
	output, err := u.command(u.home, line).CombinedOutput()
	return string(output), err
}

// followTranscript types each command of a console block, and expects the output shown, but for its numbers.
func (u *user) followTranscript(transcript string) {
	vague := func(text string) string {
		return strings.Join(strings.Fields(regexp.MustCompile(`\d[\d.]*(m?s\b)?`).ReplaceAllString(text, "N")), " ")
	}
	commands := strings.Split("\n"+transcript, "\n$ ")[1:]
	if len(commands) == 0 {
		u.t.Fatal("the transcript has no command")
	}
	for _, command := range commands {
		line, want, _ := strings.Cut(command, "\n")
		got, err := u.enter(line)
		if vague(got) != vague(want) || (err != nil) != strings.HasPrefix(want, "lapse: ") {
			u.t.Errorf("%s: %v\n%s\nThe page shows:\n%s", line, err, got, want)
		}
	}
}

func TestREADME(t *testing.T) {
	u := newUser(t, t.TempDir())
	var later []string
	for line := range strings.Lines(strings.Join(blocks("sh"), "")) {
		switch word, _, _ := strings.Cut(line, " "); word {
		case "go":
			u.run("..", line)
		case "make":
			u.run("..", "MAKEFLAGS=n "+line) // These include this test. CI runs them.
		default:
			later = append(later, line)
		}
	}
	u.followTranscript(strings.Join(blocks("console"), ""))
	for _, line := range later {
		u.run(u.home, strings.ReplaceAll(line, "127.0.0.1:7480", u.http))
	}

	// The program is built as a module of its own, from the cache alone.
	app, root := t.TempDir(), must(filepath.Abs(".."))
	_, versions, _ := strings.Cut(string(must(os.ReadFile("../go.mod"))), "\n")
	for name, content := range map[string]string{
		"main.go": strings.ReplaceAll(blocks("go")[0], "127.0.0.1:7400", u.listen),
		"go.mod":  fmt.Sprintf("module app\n%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n", versions, module, root),
		"go.sum":  string(must(os.ReadFile("../go.sum"))),
	} {
		check(os.WriteFile(filepath.Join(app, name), []byte(content), 0o600))
	}
	var want string
	for _, match := range regexp.MustCompile(`fmt\.Println.* // (.*\n)`).FindAllStringSubmatch(blocks("go")[0], -1) {
		want += match[1]
	}
	if got := u.run(app, "GOPROXY=off go run ."); got != want || want == "" {
		t.Errorf("the program prints %q, and its comments say %q", got, want)
	}
	if heavy := regexp.MustCompile(`.*(raft|pebble|prometheus).*`).FindAllString(u.run(app, "GOPROXY=off go list -deps ."), -1); heavy != nil {
		t.Errorf("the program compiles %v", heavy)
	}
}

func TestLinksOfTheManualLeadSomewhere(t *testing.T) {
	pages := append(must(filepath.Glob("../docs/*.md")), "../README.md", "../CHANGELOG.md", "../examples/README.md")
	for _, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); errors.Is(err, fs.ErrNotExist) || link[2] != "" && !slices.Contains(anchors(target), link[2]) {
				t.Errorf("%s links to %s%s", page, link[1], link[2])
			}
		}
		if name := strings.TrimPrefix(page, "../"); name != "README.md" && !strings.Contains(string(must(os.ReadFile("../README.md"))), "("+name+")") {
			t.Errorf("the README does not link to %s", name)
		}
	}
}

func anchors(page string) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
		all = append(all, "#"+strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

// The architecture page guides a stranger by the names of files and tests, so those have to exist.
func TestArchitectureNamesRealFilesAndTests(t *testing.T) {
	page := string(must(os.ReadFile("../docs/architecture.md")))
	for _, match := range regexp.MustCompile("`((?:cmd|client|cluster|fsm|internal|model|node|rpc|ttl)/[\\w/*.]*\\w)`").FindAllStringSubmatch(page, -1) {
		if len(must(filepath.Glob("../"+match[1]))) == 0 {
			t.Errorf("there is no %s", match[1])
		}
	}
	var tests []byte
	check(filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, "_test.go") {
			tests = append(tests, must(os.ReadFile(path))...)
		}
		return nil // Other tests make and remove files meanwhile.
	}))
	for _, match := range regexp.MustCompile("`(Test\\w+)").FindAllStringSubmatch(page, -1) {
		if !bytes.Contains(tests, []byte("func "+match[1])) {
			t.Errorf("there is no %s", match[1])
		}
	}
}
