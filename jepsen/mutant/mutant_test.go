package mutant

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// listedPackage is what go list says of a package. Export is the file of its compiled types.
type listedPackage struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
}

// listPackages returns the packages of the lapse command, by import path.
func listPackages(t *testing.T) map[string]listedPackage {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles", "../../cmd/lapse").Output()
	all := map[string]listedPackage{}
	for listed := json.NewDecoder(bytes.NewReader(output)); err == nil && listed.More(); {
		var p listedPackage
		err = listed.Decode(&p)
		all[p.ImportPath] = p
	}
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// typeCheck checks each package that a mutant edits. That finds what the compiler would, in a fraction of the time.
func typeCheck(t *testing.T, m Mutant, packages map[string]listedPackage) error {
	var overlay struct{ Replace map[string]string }
	flag, err := m.Overlay(t.Context(), t.TempDir())
	if err != nil {
		return err
	}
	text, err := os.ReadFile(strings.TrimPrefix(flag, "-overlay="))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &overlay); err != nil {
		return err
	}
	positions := token.NewFileSet()
	config := types.Config{Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(packages[path].Export) })}
	for _, e := range m.edits {
		p, files := packages["github.com/lapse/lapse/"+path.Dir(e.file)], []*ast.File{}
		for _, name := range p.GoFiles {
			if name = filepath.Join(p.Dir, name); overlay.Replace[name] != "" {
				name = overlay.Replace[name]
			}
			file, err := parser.ParseFile(positions, name, nil, 0)
			if err != nil {
				return err
			}
			files = append(files, file)
		}
		if _, err := config.Check(p.ImportPath, positions, files, nil); err != nil {
			return err
		}
	}
	return nil
}

// A change to the product must not leave a mutant behind.
func TestEveryMutantCompiles(t *testing.T) {
	packages := listPackages(t)
	for _, m := range append([]Mutant{EarlyTrim}, All...) {
		if err := typeCheck(t, m, packages); err != nil {
			t.Errorf("%s: %v", m.Name, err)
		}
	}
	broken := Mutant{edits: []edit{{"node/read.go", "return point, t.Confirm(ctx)", "return point, t.Missing(ctx)"}}}
	if err := typeCheck(t, broken, packages); err == nil || !strings.Contains(err.Error(), "Missing") {
		t.Errorf("a mutant that calls a missing method gave %v", err)
	}
}

// These are compiled only under the tag powerloss. This tells sooner that one needs updating.
func TestEveryDurabilityMutantApplies(t *testing.T) {
	for _, m := range Durability {
		if _, err := m.Overlay(t.Context(), t.TempDir()); err != nil {
			t.Error(err)
		}
	}
}
