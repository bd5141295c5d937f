//go:build clients

package failover

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/testkit/testcluster"
)

// These tests need Debian's awscli and python3-boto3.

func (s *scene) endpoints(members ...*testcluster.Member) (urls []string) {
	for _, m := range members {
		urls = append(urls, map[bool]string{false: "http://", true: "https://"}[s.Keys != nil]+m.DynamoDBAddress)
	}
	return urls
}

// ofAWS runs a program that knows of no account, and cannot look for one.
func (s *scene) ofAWS(program string, args ...string) *exec.Cmd {
	cmd, id, secret := exec.CommandContext(s.ctx, program, args...), "test", "test"
	if s.Keys != nil {
		id, secret, _ = strings.Cut(s.Keys.Root, ":")
		cmd.Env = []string{"AWS_CA_BUNDLE=" + filepath.Join(s.Keys.Dir, certs.AuthorityFile)}
	}
	cmd.Env = append(cmd.Env, "HOME="+s.t.TempDir(), "AWS_ACCESS_KEY_ID="+id, "AWS_SECRET_ACCESS_KEY="+secret,
		"AWS_DEFAULT_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true", "AWS_PAGER=")
	return cmd
}

// aws runs that command against the first member.
func (s *scene) aws(args ...string) string {
	s.t.Helper()
	output, err := s.ofAWS("/usr/bin/aws", slices.Concat([]string{"--endpoint-url", s.endpoints(s.Members[0])[0], "--output", "text", "dynamodb"}, args)...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("aws dynamodb %q: %v\n%s", args, err, output)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

func TestClientsOfAWSSeeAnItemExpireOnTimeThroughAFailover(t *testing.T) {
	// A machine that stalls can leave no read between the election and the deadline. That shows nothing.
	for range 3 {
		if expireThroughAFailover(t) > 0 {
			return
		}
	}
	t.Error("the item could never be read between the leader's death and its deadline")
}

func expireThroughAFailover(t *testing.T) (timelyReads int) {
	s := startWith(t, testcluster.Config{Secure: true})
	s.aws(strings.Fields("create-table --table-name export_requests --billing-mode PAY_PER_REQUEST --key-schema AttributeName=id,KeyType=HASH " +
		"--attribute-definitions AttributeName=id,AttributeType=S --stream-specification StreamEnabled=true,StreamViewType=OLD_IMAGE")...)
	s.aws("update-time-to-live", "--table-name", "export_requests", "--time-to-live-specification", "Enabled=true, AttributeName=expires_at")
	s.lapse("policy show export_requests", "dynamodb-ttl", "expires_at")

	script := s.ofAWS("/usr/bin/python3", append([]string{"testdata/export_request.py"}, s.endpoints(s.Members...)...)...)
	var complaints strings.Builder
	script.Stderr = &complaints
	tell, told := need(script.StdinPipe())(t), bufio.NewReader(need(script.StdoutPipe())(t))
	s.must(script.Start())
	if _, err := told.ReadString('\n'); err == nil {
		leader := s.leader()
		leader.Kill()
		need(fmt.Fprintln(tell, strings.Join(s.endpoints(s.Others(leader)...), " ")))(t)
	}
	last := need(io.ReadAll(told))(t)
	if err := script.Wait(); err != nil {
		t.Fatalf("boto3: %v\n%s", err, &complaints)
	}
	return need(strconv.Atoi(strings.TrimSpace(string(last))))(t)
}

func TestClientsOfAWSReadAnImportedExport(t *testing.T) {
	s := startWith(t, testcluster.Config{Alone: true})
	s.aws(strings.Fields("create-table --table-name orders --billing-mode PAY_PER_REQUEST " +
		"--key-schema AttributeName=customer,KeyType=HASH AttributeName=placed,KeyType=RANGE " +
		"--attribute-definitions AttributeName=customer,AttributeType=S AttributeName=placed,AttributeType=N")...)
	s.aws("update-time-to-live", "--table-name", "orders", "--time-to-live-specification", "Enabled=true, AttributeName=ttl")
	file, export := filepath.Join(t.TempDir(), "export.json"), ""
	for _, row := range []string{
		`{"N":"10"}`, `{"N":"9"}`, `{"N":"-1.50"}`, `{"S":"7"}`, `{"N":"11"},"ttl":{"S":"soon"}`, `{"N":"12"},"ttl":{"N":"1"}`,
		fmt.Sprintf(`{"N":"13"},"ttl":{"N":"%d"}`, time.Now().Unix()-1),
	} {
		export += `{"Item":{"customer":{"S":"a/b"},"placed":` + row + "}}\n"
	}
	s.must(os.WriteFile(file, []byte(export), 0o600))
	s.exits(2, "import orders "+file+" --key customer", "whose key is customer,placed")
	s.exits(2, "import orders "+file, "5 written, 1 already expired, 1 refused", "line 4", "Type mismatch for key placed")
	s.must(os.WriteFile(file+".csv", []byte("customer,placed\na/b,9.50\n007,1\n"), 0o600))
	s.exits(2, "import orders "+file+".csv", `no row has the field "ttl"`)
	s.lapse("import orders "+file+".csv --persist", "2 written")
	s.lapse("policy invalid orders", `"soon"`, "five years")
	if got := s.aws("query", "--table-name", "orders", "--page-size", "2", "--query", "Items[].placed.N",
		"--key-condition-expression", "customer = :c", "--expression-attribute-values", `{":c": {"S": "a/b"}}`); got != "-1.5 9 9.5 10 11 12" {
		t.Errorf("the orders are %s", got)
	}
}
