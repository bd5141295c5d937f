package resources

import "testing"

func TestOnlyALastingRiseIsATrend(t *testing.T) {
	for name, c := range map[string]struct {
		goroutines []float64
		wrong      bool
	}{
		"level":         {goroutines: []float64{100, 104, 98, 103, 110, 101}},
		"one peak":      {goroutines: []float64{100, 104, 98, 103, 300, 101}},
		"a leak":        {goroutines: []float64{100, 110, 120, 130, 140, 150}, wrong: true},
		"too few to go": {goroutines: []float64{100, 100}, wrong: true},
	} {
		var samples []Sample
		for _, count := range c.goroutines {
			samples = append(samples, Sample{50, 200, count, 30, 100})
		}
		if err := CheckTrend(samples); (err != nil) != c.wrong {
			t.Errorf("%s: %v", name, err)
		}
	}
}
