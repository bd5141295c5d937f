package testcluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lapse/lapse/testkit/testnet"
)

// composeProject keeps the tests away from the volumes of `make up`.
const composeProject = "lapse-test"

// Compose is the cluster of docker-compose.yml, under a project name of its own.
type Compose struct {
	root string
	// tool is the Compose command, which the Makefile passes in COMPOSE.
	tool []string
	// project labels the containers, and env is added to the environment of every command.
	project string
	env     []string
}

// NewCompose finds the project's root, and starts nothing.
func NewCompose(ctx context.Context) (*Compose, error) {
	c := &Compose{project: composeProject, env: []string{"COMPOSE_PROJECT_NAME=" + composeProject}, tool: strings.Fields(cmp.Or(os.Getenv("COMPOSE"), "docker compose"))}
	module, err := c.run(ctx, "go", "env", "GOMOD")
	c.root = filepath.Dir(module)
	return c, err
}

// Secured returns the cluster of `make up-secure`, with its keys in a directory.
func (c *Compose) Secured(keys string) *Compose {
	project := c.project + "-secure"
	return &Compose{
		root: c.root, project: project,
		tool: slices.Concat(c.tool, []string{"--file", "deploy/compose/secure.yml", "--project-name", project}),
		env:  slices.Concat(c.env, []string{"LAPSE_KEYS=" + keys, "LAPSE_KEYS_GROUP=" + strconv.Itoa(os.Getgid())}),
	}
}

// Endpoints returns the members' doors, for a cluster without security.
func (c *Compose) Endpoints() Endpoints {
	return Endpoints{
		Access: Access{Network: testnet.TCP{}}, Names: c.Names(), GRPC: c.Addresses(), MongoDB: c.MongoDBAddresses(), Redis: c.RedisAddresses(),
		DynamoDB: []string{"127.0.0.1:8401", "127.0.0.1:8402", "127.0.0.1:8403"},
		HTTP:     []string{"127.0.0.1:7481", "127.0.0.1:7482", "127.0.0.1:7483"},
	}
}

// Names returns the members' names, which are those of their services.
func (*Compose) Names() []string { return []string{"n1", "n2", "n3"} }

// Addresses returns the members' gRPC addresses, in the order of Names.
func (*Compose) Addresses() []string {
	return []string{"127.0.0.1:7401", "127.0.0.1:7402", "127.0.0.1:7403"}
}

// MongoDBAddresses returns the addresses of the members' MongoDB doors.
func (*Compose) MongoDBAddresses() []string {
	return []string{"127.0.0.1:27401", "127.0.0.1:27402", "127.0.0.1:27403"}
}

// RedisAddresses returns the addresses of the members' Redis doors.
func (*Compose) RedisAddresses() []string {
	return []string{"127.0.0.1:6401", "127.0.0.1:6402", "127.0.0.1:6403"}
}

func (c *Compose) run(ctx context.Context, command ...string) (string, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = c.root, append(os.Environ(), c.env...), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(command, " "), err, output, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}

// Make runs a target of the Makefile, such as up or down.
func (c *Compose) Make(ctx context.Context, target string) error {
	_, err := c.run(ctx, "make", target)
	return err
}

// Run runs the Compose command.
func (c *Compose) Run(ctx context.Context, args ...string) (string, error) {
	return c.run(ctx, append(c.tool[:len(c.tool):len(c.tool)], args...)...)
}

// Destroy removes the containers, their images and their data.
func (c *Compose) Destroy(ctx context.Context) error {
	_, err := c.Run(ctx, "down", "--volumes", "--rmi", "local", "--timeout", "1")
	return err
}

// Docker runs a docker command with a member's container as its last argument.
func (c *Compose) Docker(ctx context.Context, member string, args ...string) (string, error) {
	container, err := c.run(ctx, "docker", "ps", "--all", "--quiet",
		"--filter", "label=com.docker.compose.project="+c.project, "--filter", "label=com.docker.compose.service="+member)
	if err != nil || len(strings.Fields(container)) != 1 {
		return "", cmp.Or(err, fmt.Errorf("%s does not have one container, but %q", member, container))
	}
	return c.run(ctx, append(append([]string{"docker"}, args...), container)...)
}

// Network is the name of the containers' network.
func (c *Compose) Network() string { return c.project + "_default" }
