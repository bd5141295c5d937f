// Package kubernetes checks the manifests against Kubernetes' own types. It is a module of its own, so that Lapse does
// not depend on those.
package kubernetes

import (
	"errors"
	"os"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// check decodes each document as the API server does with strict field validation. That refuses an unknown kind or
// version, a field that is unknown, repeated or in the wrong case, and a value of the wrong type.
func check(manifests string) error {
	scheme := runtime.NewScheme()
	err := errors.Join(core.AddToScheme(scheme), apps.AddToScheme(scheme), policy.AddToScheme(scheme))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		_, _, decodeErr := decoder.Decode([]byte(document), nil, nil)
		err = errors.Join(err, decodeErr)
	}
	return err
}

func TestManifestsMatchTheSchema(t *testing.T) {
	text, err := os.ReadFile("../../deploy/kubernetes/lapse.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if err := check(string(text)); err != nil {
		t.Fatal(err)
	}
	for right, wrong := range map[string]string{
		"policy/v1":       "policy/v1beta1",
		"minReadySeconds": "minreadySeconds",
		"replicas: 3":     `replicas: "3"`,
		"args: [serve]":   "args: [serve]\n          args: [serve]",
		"{storage: 20Gi}": "{storage: 20GB}",
		"readOnly: true}": "readOnly: true, size: 1}",
	} {
		if check(strings.Replace(string(text), right, wrong, 1)) == nil {
			t.Errorf("the check passes with %q in place of %q", wrong, right)
		}
	}
}
