package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func deployFile(name string) []byte { return must(os.ReadFile(filepath.Join("../../deploy", name))) }

// acceptedByServe matters because serve ignores a variable that it does not know.
func acceptedByServe(t *testing.T, variables map[string]string) {
	t.Helper()
	flags := serveCommand().Flags()
	for name, value := range variables {
		if flag, ours := strings.CutPrefix(name, "LAPSE_"); ours {
			if err := flags.Set(strings.ToLower(strings.ReplaceAll(flag, "_", "-")), value); err != nil {
				t.Errorf("%s=%s: %v", name, value, err)
			}
		}
	}
	if !flags.Changed("certs") || !flags.Changed("name") || !flags.Changed("join") || flags.Changed("insecure") {
		t.Errorf("%v is not a member of a secured cluster", variables)
	}
}

func TestDeployedUnitSetsWhatServeTakes(t *testing.T) {
	t.Parallel()
	variables := map[string]string{}
	text := string(deployFile("systemd/lapse.service")) + string(deployFile("systemd/lapse.env"))
	for _, found := range regexp.MustCompile(`(LAPSE_\w+)=(\S*)`).FindAllStringSubmatch(text, -1) {
		variables[found[1]] = found[2]
	}
	acceptedByServe(t, variables)
}

func TestServesHelpShowsAMemberThatWouldStart(t *testing.T) {
	t.Parallel()
	variables := map[string]string{}
	for _, found := range regexp.MustCompile(`--(\S+) (\S+)`).FindAllStringSubmatch(serveCommand().Example, -1) {
		variables["LAPSE_"+found[1]] = found[2]
	}
	acceptedByServe(t, variables)
}

// resource is what the tests read of any of Kubernetes's.
type resource struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		ClusterIP       string `yaml:"clusterIP"`
		PublishNotReady bool   `yaml:"publishNotReadyAddresses"`
		MaxUnavailable  int    `yaml:"maxUnavailable"`
		ServiceName     string `yaml:"serviceName"`
		Management      string `yaml:"podManagementPolicy"`
		Replicas        int
		Template        struct{ Spec pod }
	}
}

type pod struct {
	Containers []struct {
		Env []struct {
			Name, Value string
			From        struct {
				Field struct {
					Path string `yaml:"fieldPath"`
				} `yaml:"fieldRef"`
			} `yaml:"valueFrom"`
		}
	}
	Volumes []struct {
		Secret struct{ Items []struct{ Key, Path string } }
	}
}

// environment expands the variables as the kubelet does, for a pod on loopback.
func (p pod) environment(name string) map[string]string {
	fields, variables := map[string]string{"metadata.name": name, "status.podIP": "127.0.0.1"}, map[string]string{}
	for _, v := range p.Containers[0].Env {
		for earlier, value := range variables {
			v.Value = strings.ReplaceAll(v.Value, "$("+earlier+")", value)
		}
		variables[v.Name] = v.Value + fields[v.From.Field.Path]
	}
	return variables
}

func manifest() map[string]resource {
	resources := map[string]resource{}
	for document := range bytes.SplitSeq(deployFile("kubernetes/lapse.yaml"), []byte("\n---\n")) {
		var r resource
		must(0, yaml.Unmarshal(document, &r))
		resources[r.Kind+"/"+r.Metadata.Name] = r
	}
	return resources
}

func TestDeployedStatefulSetCanFoundACluster(t *testing.T) {
	t.Parallel()
	resources := manifest()
	set := resources["StatefulSet/lapse"].Spec
	variables := set.Template.Spec.environment("lapse-0")
	acceptedByServe(t, variables)

	var voters, join []string
	for i := range set.Replicas {
		voters = append(voters, fmt.Sprint("lapse-", i))
		join = append(join, voters[i]+"."+set.ServiceName+strings.TrimPrefix(variables["LAPSE_GOSSIP"], "[127.0.0.1]"))
	}
	if variables["LAPSE_VOTERS"] != strings.Join(voters, ",") || variables["LAPSE_JOIN"] != strings.Join(join, ",") {
		t.Errorf("the pods are %q at %q, and are told %v", voters, join, variables)
	}
	if names := resources["Service/"+set.ServiceName].Spec; names.ClusterIP != "None" || !names.PublishNotReady || set.Management != "Parallel" {
		t.Error("the founders would wait for each other to be ready before they could meet")
	}
	if spare := resources["PodDisruptionBudget/lapse"].Spec.MaxUnavailable; spare < 1 || 2*spare >= set.Replicas {
		t.Errorf("the budget lets %d of %d go", spare, set.Replicas)
	}
}

func TestDeployedPodStartsWithTheKeysThatItMounts(t *testing.T) {
	p, all, mounted := manifest()["StatefulSet/lapse"].Spec.Template.Spec, t.TempDir(), t.TempDir()
	execute(t.Context(), t, nil, "cert", all).shows()
	for _, item := range p.Volumes[0].Secret.Items {
		if item.Key == "ca.key" || item.Key == "root.token" {
			t.Errorf("a pod is given %s", item.Key)
		}
		must(0, os.Rename(filepath.Join(all, item.Key), filepath.Join(mounted, item.Path)))
	}
	for name, value := range p.environment("lapse-0") {
		t.Setenv(name, value)
	}
	// The ports, the directories and the other pods are not a test's to use.
	const port = "=127.0.0.1:0"
	t.Setenv("LAPSE_JOIN", "")
	t.Setenv("LAPSE_PEER", strings.Replace(os.Getenv("LAPSE_PEER"), ":7500", ":0", 1))
	t.Setenv("LAPSE_GOSSIP", strings.Replace(os.Getenv("LAPSE_GOSSIP"), ":7600", ":0", 1))
	stopped, stop := context.WithCancel(t.Context())
	stop()
	execute(stopped, t, nil, "serve", "--data", t.TempDir(), "--certs", mounted, "--listen"+port, "--http"+port).
		says(exitDone, `"msg":"listening","member":"lapse-0"`)
}

func TestDeployedUnitWaitsForTheClock(t *testing.T) {
	t.Parallel()
	for _, line := range []string{`Wants=.*time-sync\.target`, `After=.*time-sync\.target`, `ExecStartPre=.*NTPSynchronized`} {
		if !regexp.MustCompile(`(?m)^` + line).Match(deployFile("systemd/lapse.service")) {
			t.Errorf("the unit has no line %s", line)
		}
	}
}

func TestDevelopmentClusterTakesNoClientsFromOtherHosts(t *testing.T) {
	t.Parallel()
	var file struct {
		Services map[string]struct{ Environment map[string]string }
	}
	must(0, yaml.Unmarshal(deployFile("../docker-compose.yml"), &file))
	for _, name := range []string{"n1", "n2", "n3"} {
		if from := file.Services[name].Environment["LAPSE_CLIENTS_FROM"]; !strings.HasSuffix(from, ":-local,192.168.65.1/32}") {
			t.Errorf("%s takes clients from %q", name, from)
		}
		if from := file.Services[name].Environment["LAPSE_PEERS_FROM"]; from != "local" {
			t.Errorf("%s takes peers from %q", name, from)
		}
	}
}
