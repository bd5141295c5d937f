package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestRatiosAreOfMediansAndMoreIsBetter(t *testing.T) {
	r := newReport(systems[:2], 3)
	r.Systems["lapse"].Rounds = []figures{{"put": 900, "lag_p99": 10}, {"put": 100, "lag_p99": 99}, {"put": 300, "lag_p99": 5}}
	r.Systems["etcd"].Rounds = []figures{{"put": 100, "lag_p99": 500, "get": 1}, {"put": 100, "lag_p99": 500}, {"put": 1, "lag_p99": 400}}
	r.summarise()
	if want := map[string]float64{"put": 3, "lag_p99": 50}; !maps.Equal(r.VsEtcd, want) {
		t.Errorf("got %v, want %v", r.VsEtcd, want)
	}
	if want := "| Puts/s, 64 connections | 300 (100 to 900) | 100 (1 to 100) | 3.00× |  |"; !strings.Contains(r.table(), want) {
		t.Errorf("the table lacks %q:\n%s", want, r.table())
	}
	file := filepath.Join(t.TempDir(), "plot.svg")
	err := r.draw(file)
	if image, _ := os.ReadFile(file); err != nil || !strings.Contains(string(image), ">300<") {
		t.Errorf("the plot lacks a figure: %v", err)
	}
}

// announcing is a store whose watch tells of some records.
type announcing struct {
	store
	records []int
}

func (a announcing) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	for _, i := range a.records {
		seen(key(i))
	}
	return background(func() error {
		<-ctx.Done()
		return nil
	}), nil
}

func TestMissingRepeatedAndStrayExpiriesAreTold(t *testing.T) {
	for _, test := range []struct {
		records []int
		unseen  int
		problem string
	}{{[]int{5, 6}, 0, ""}, {[]int{6}, 1, ""}, {[]int{5, 6, 5}, 0, "expired twice"}, {[]int{5, 7}, 0, "were not due"}} {
		announced, _ := watch(t.Context(), announcing{records: test.records}, 2)
		_, unseen, err := announced.lags(5, make([]time.Time, 2), time.Now())
		if unseen != test.unseen || (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("%v gave %d unseen, and %v", test.records, unseen, err)
		}
	}
}

type repeating struct{ announcing }

func (repeating) repeatsExpiries() {}

func TestKnownRepeatsAreCounted(t *testing.T) {
	announced, _ := watch(t.Context(), repeating{announcing{records: []int{5, 6, 5, 5}}}, 2)
	if _, unseen, err := announced.lags(5, make([]time.Time, 2), time.Now()); err != nil || unseen != 0 || len(announced.repeated) != 2 {
		t.Errorf("got %d unseen, the repeats %v, and %v", unseen, announced.repeated, err)
	}
}

func TestSteadyCallsBeginWhileOthersStall(t *testing.T) {
	const count = 20
	last := make(chan struct{})
	latencies, err := atSteadyRate(t.Context(), time.Now().Add(-time.Hour), 1, count, func(i int) error {
		if i == count-1 {
			close(last)
		}
		<-last
		return nil
	})
	if err != nil || len(latencies) != count || latencies.Percentile(0) < time.Hour-count*time.Second {
		t.Errorf("calls that were due an hour ago took %v, %v", latencies, err)
	}
}

func TestWorkThatHangsIsEndedAndFails(t *testing.T) {
	err := within(t.Context(), time.Millisecond, func(ctx context.Context) error {
		if _, has := ctx.Deadline(); has {
			t.Error("the calls carry a deadline")
		}
		<-ctx.Done()
		return nil
	})
	if err == nil {
		t.Error("figures that were cut short would count")
	}
	if err := within(t.Context(), time.Hour, context.Context.Err); err != nil {
		t.Error(err)
	}
}

func TestOnlyASlowLoadIsTriedAgain(t *testing.T) {
	wrong := errors.New("a record expired twice")
	for _, outcomes := range [][]error{{nil}, {wrong}, {errSlowLoad, nil}, {errSlowLoad, errSlowLoad}} {
		tries := 0
		err := withRetryOfSlowLoad(t.Context(), func(context.Context) error {
			tries++
			return outcomes[min(tries, len(outcomes))-1]
		})
		if tries != len(outcomes) || !errors.Is(err, outcomes[tries-1]) {
			t.Errorf("%v took %d tries, and gave %v", outcomes, tries, err)
		}
	}
}
