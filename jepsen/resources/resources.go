// Package resources measures what the members of a soak hold while they are idle, and checks that it does not grow.
package resources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lapse/lapse/testkit/testcluster"
)

// LeastSamples is how many samples CheckTrend needs.
const LeastSamples = 3

// resource is something that must not grow. noise is by how much it may differ without a leak.
type resource struct {
	name, metric string
	unit, noise  float64
}

// The disk has no metric, since its files are measured.
var all = [...]resource{
	{"MiB of heap", "go_memstats_heap_alloc_bytes", 1 << 20, 16}, {"MiB resident", "process_resident_memory_bytes", 1 << 20, 96},
	{"goroutines", "go_goroutines", 1, 20}, {"open files", "process_open_fds", 1, 20}, {"MiB of disk", "", 1 << 20, 64},
}

// Sample has, for each resource, the most that any member holds.
type Sample [len(all)]float64

func (s Sample) String() string {
	var parts []string
	for i, r := range all {
		parts = append(parts, fmt.Sprintf("%.0f %s", s[i], r.name))
	}
	return strings.Join(parts, ", ")
}

// Measure takes a sample of a cluster that has security.
func Measure(ctx context.Context, cluster *testcluster.Cluster) (s Sample, _ error) {
	for _, m := range cluster.Members {
		// This collects the garbage, so that the heap is only what is in use.
		_, collectErr := get(ctx, cluster.Access, m, "/debug/pprof/heap?gc=1")
		metrics, err := get(ctx, cluster.Access, m, "/metrics")
		if err = cmp.Or(collectErr, err); err != nil {
			return s, err
		}
		for i, r := range all {
			var value float64
			if r.metric == "" {
				value, err = sizeOf(m.DataDir)
			} else {
				_, rest, _ := strings.Cut(metrics, "\n"+r.metric+" ")
				text, _, _ := strings.Cut(rest, "\n")
				value, err = strconv.ParseFloat(text, 64)
			}
			if s[i] = max(s[i], value/r.unit); err != nil {
				return s, fmt.Errorf("the %s of %s: %w", r.name, m.Name, err)
			}
		}
	}
	return s, nil
}

func get(ctx context.Context, access testcluster.Access, m *testcluster.Member, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+m.HTTPAddress+path, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+access.Keys.Root)
	response, err := (&http.Transport{DialTLSContext: access.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s of %s: %s", path, m.Name, response.Status)
	}
	return string(body), errors.Join(err, response.Body.Close())
}

func sizeOf(dir string) (bytes float64, _ error) {
	err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += float64(info.Size())
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil // A compaction has deleted it.
		}
		return err
	})
	return bytes, err
}

// CheckTrend returns an error for each resource that has trended upward: every sample of the last third is beyond every
// one of the first third by more than the resource's noise.
func CheckTrend(samples []Sample) (err error) {
	if len(samples) < LeastSamples {
		return fmt.Errorf("%d samples cannot show a trend", len(samples))
	}
	third := len(samples) / 3
	for i, r := range all {
		byValue := func(a, b Sample) int { return cmp.Compare(a[i], b[i]) }
		first, last := slices.MaxFunc(samples[:third], byValue)[i], slices.MinFunc(samples[len(samples)-third:], byValue)[i]
		if last > first+r.noise {
			err = errors.Join(err, fmt.Errorf("an idle member has gone from at most %.0f %s to at least %.0f", first, r.name, last))
		}
	}
	return err
}
