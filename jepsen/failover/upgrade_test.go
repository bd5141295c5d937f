//go:build upgrade

package failover

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/testaws"
	"github.com/lapse/lapse/testkit/testcluster"
	"github.com/lapse/lapse/testkit/testmongo"
)

var lastRelease = testcluster.LastRelease()

// released is set by releasedBinary.
var released string

// releasedBinary builds the last release beside the binary of this checkout, once.
func releasedBinary(t *testing.T) string {
	if released == "" {
		released = need(lastRelease.Build(t.Context(), filepath.Dir(binary)))(t)
	}
	return released
}

// restartAs stops a member as an operator would, and starts it with another program.
func (s *scene) restartAs(m *testcluster.Member, program testcluster.Program) {
	s.t.Helper()
	s.must(m.Terminate())
	m.SetProgram(program)
	s.must(m.Start())
	s.must(m.AwaitReady(s.ctx))
}

func (s *scene) statusAt(m *testcluster.Member) client.Status {
	s.t.Helper()
	return need(s.dial(m.Address).Status(s.ctx))(s.t)
}

func (s *scene) wantFormat(m *testcluster.Member, format int) {
	s.t.Helper()
	if got := s.statusAt(m).Format; got != format {
		s.t.Fatalf("%s has format %d, want %d", m.Name, got, format)
	}
}

func (s *scene) awaitNewFormat() {
	s.t.Helper()
	for _, m := range s.Members {
		db := s.dial(m.Address)
		s.await(m.Name+" has the new format", func() bool { return need(db.Status(s.ctx))(s.t).Format == pb.MaxFormat })
	}
}

func (s *scene) sdk() *testaws.Clients {
	config := testaws.Config{AttemptTimeout: 2 * time.Second}
	for _, m := range s.Members {
		config.Addresses = append(config.Addresses, m.DynamoDBAddress)
	}
	c := testaws.New(config)
	s.t.Cleanup(c.Close)
	return c
}

// writeThroughEveryDoor stores a few records that outlive the test, with deadlines, rules and indexes.
func (s *scene) writeThroughEveryDoor() {
	s.t.Helper()
	s.lapse("policy set kept --name limit --lifetime 30d")
	s.lapse("index create kept user --unique")
	s.lapse(`put kept ada {"user":"ada"} --ttl 1d`)
	s.lapse(`put kept bob {"user":"bob"} --parent kept/ada`)
	documents := s.driver(testmongo.Options(s.MongoDBAddresses(), nil)).Database().Collection("kept")
	need(documents.InsertOne(s.ctx, bson.M{"_id": 1, "at": time.Now(), "tags": bson.A{"a", 2.5}}))(s.t)
	sdk := s.sdk()
	need(sdk.CreateTable(s.ctx, testaws.Table("keptItems")))(s.t)
	need(sdk.PutItem(s.ctx, &dynamodb.PutItemInput{TableName: new("keptItems"), Item: testaws.Item{"id": testaws.S("cy"), "n": testaws.N(7)}}))(s.t)
}

// readThroughEveryDoor returns all of that, each part as its own door gives it.
func (s *scene) readThroughEveryDoor() string {
	s.t.Helper()
	var out strings.Builder
	kept := s.db.Collection("kept")
	for r, err := range kept.Scan(s.ctx) {
		s.must(err)
		fmt.Fprintln(&out, r.Key, strconv.Quote(string(r.Bytes())), r.Revision, r.ExpiresAt, r.Parent)
	}
	policy, _, err := kept.Policy(s.ctx)
	fmt.Fprintln(&out, need(policy, err)(s.t).Rules, need(kept.Indexes(s.ctx))(s.t))
	documents := s.driver(testmongo.Options(s.MongoDBAddresses(), nil)).Database().Collection("kept")
	fmt.Fprintln(&out, need(documents.FindOne(s.ctx, bson.M{"_id": 1}).Raw())(s.t))
	item := need(s.sdk().GetItem(s.ctx, &dynamodb.GetItemInput{TableName: new("keptItems"), Key: testaws.Item{"id": testaws.S("cy")}}))(s.t).Item
	fmt.Fprintln(&out, testaws.Whole(item["n"]))
	return out.String()
}

func (s *scene) wantData(want string) {
	s.t.Helper()
	if got := s.readThroughEveryDoor(); got != want {
		s.t.Fatalf("the cluster holds:\n%s\nand it held:\n%s", got, want)
	}
	s.verify()
}

// checksums has one for each file below a directory.
func checksums(t *testing.T, dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	need(0, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			sums[path] = sha256.Sum256(need(os.ReadFile(path))(t))
		}
		return err
	}))(t)
	return sums
}

// refusesDirectory demands that the last release does not start on a member's directory, and changes no file of it.
func (s *scene) refusesDirectory(m *testcluster.Member) {
	s.t.Helper()
	before, program := checksums(s.t, m.DataDir), m.Program()
	m.SetProgram(testcluster.Program{Binary: releasedBinary(s.t)})
	s.refusesToStart(m, "has format 2, and this release reads up to format 1")
	if m.SetProgram(program); !maps.Equal(before, checksums(s.t, m.DataDir)) {
		s.t.Fatalf("the refused start has changed the directory of %s", m.Name)
	}
}

func TestUpgradeRaisesTheFormatAfterTheLastMemberAndThenRefusesTheOldRelease(t *testing.T) {
	old, current := testcluster.Program{Binary: releasedBinary(t)}, testcluster.Program{Binary: binary}
	s := startWith(t, testcluster.Config{Binary: old.Binary})
	s.writeThroughEveryDoor()
	data := s.readThroughEveryDoor()
	n1, n3, replica := s.Members[0], s.Members[2], s.Joiner("r1", "--replica")
	s.admit(replica)
	for _, m := range s.Members[:3] {
		s.restartAs(m, current)
	}

	// A leader that sees the old replica, and one that does not, both keep the format.
	s.lapse("member transfer n1")
	s.lapse("status --addr "+n1.Address, "stays at format 1", "r1 runs 1.0.0")
	s.lapse("status --json --addr "+n1.Address, `"format":1,`, `"version":"1.0.0","max_format":1,`, `"max_format":2,`)
	s.lapse("status --json --addr "+replica.Address, `"format":1,`, `"version":null,"max_format":null,`)
	s.wantData(data)
	s.must(replica.Terminate())
	s.lapse("status --addr "+n1.Address, "stays at format 1", "r1 does not answer")
	beforeRaise := filepath.Join(t.TempDir(), "r1")
	s.must(os.CopyFS(beforeRaise, os.DirFS(replica.DataDir)))
	s.restartAs(replica, current)
	s.awaitNewFormat()
	s.wantData(data)

	s.must(n3.Terminate())
	s.refusesDirectory(n3)

	// With an empty directory it does not take the place of the member whose name it has.
	members := s.statusAt(n1).Members
	impostor := s.Joiner("n3")
	s.must(impostor.Start())
	s.ends(impostor, 1, "the cluster has format 2, and n3 runs lapse 1.0.0", "run lapse 1.1.0")
	if now := s.statusAt(n1).Members; len(now) != len(members) || now[2].ID != members[2].ID {
		t.Fatalf("the members were %+v, and are %+v", members, now)
	}

	// A member can answer the leader, and stop before it learns of the new format.
	s.must(replica.Terminate())
	s.must(os.RemoveAll(replica.DataDir))
	s.must(os.Rename(beforeRaise, replica.DataDir))
	replica.SetProgram(old)
	s.must(replica.Start())
	s.ends(replica, 1, "the cluster has format 2, and r1 runs lapse 1.0.0")
	replica.SetProgram(current)
	s.must(s.Start(s.ctx))
	s.wantData(data)
}

func TestUpgradeOpensOldDirectoriesAndBackupsWhole(t *testing.T) {
	old, current := testcluster.Program{Binary: releasedBinary(t)}, testcluster.Program{Binary: binary}
	keeping := testcluster.Program{Binary: binary, Variables: []string{"LAPSE_KEEP_FORMAT=true"}}
	s := startWith(t, testcluster.Config{Binary: old.Binary, Alone: true})
	s.writeThroughEveryDoor()
	data, n1, dir := s.readThroughEveryDoor(), s.Members[0], t.TempDir()
	backup := func(name string) string {
		s.lapse("backup " + filepath.Join(dir, name))
		return filepath.Join(dir, name)
	}
	byOld := backup("old")

	// After SIGKILL the data is only in the log that the old release wrote.
	n1.Kill()
	s.restartAs(n1, keeping)
	s.wantFormat(n1, lastRelease.Format)
	s.wantData(data)
	whileKept := backup("kept")
	s.restartAs(n1, old)
	s.wantData(data)
	s.restartAs(n1, current)
	s.wantFormat(n1, pb.MaxFormat)
	s.wantData(data)
	afterRaise := backup("raised")

	for i, c := range []struct {
		file    string
		program testcluster.Program
		format  int
	}{
		{byOld, current, pb.MaxFormat},
		{byOld, keeping, lastRelease.Format},
		{whileKept, old, lastRelease.Format},
		{afterRaise, keeping, pb.MaxFormat},
	} {
		m := s.NewNode(fmt.Sprint("m", i))
		m.SetProgram(c.program)
		need(exec.CommandContext(s.ctx, c.program.Binary, "restore", c.file, "--data", m.DataDir).Output())(t)
		if c.file == afterRaise {
			s.refusesDirectory(m)
		}
		s.moveTo(m)
		s.wantFormat(m, c.format)
		s.wantData(data)
		m.Kill()
	}

	refused := filepath.Join(dir, "refused")
	output, err := exec.CommandContext(s.ctx, old.Binary, "restore", afterRaise, "--data", refused).CombinedOutput()
	if _, statErr := os.Stat(refused); err == nil || !strings.Contains(string(output), "has format 2") || statErr == nil {
		t.Fatalf("the old release restores a new backup with: %v, %s", err, output)
	}
}
