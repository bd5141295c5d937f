package metrics

import "github.com/lapse/lapse/node"

var (
	erasedThrough = describe("lapse_erased_through_timestamp_seconds",
		"All data that was released before this time is gone from every member, absent ones too. Missing while that is not known.")
	memberErasedThrough = describe("lapse_member_erased_through_timestamp_seconds", "The same for this member alone.")
	erasureAge          = describe("lapse_erasure_age_seconds", "How long ago lapse_erased_through_timestamp_seconds was, by the cluster's clock.")
	eraseWithin         = describe("lapse_erase_within_seconds", "The value of --erase-within.")
	erasing             = describe("lapse_erasure_rewriting", "1 while a pass rewrites the member's tables.")
	erasurePasses       = describe("lapse_erasure_passes_total", "Passes in which the member has erased its files.")
)

func (s sink) erasure(v node.Stats) {
	if through := v.Erasure.Through; through != 0 {
		s.gauge(erasedThrough, float64(through)/1000)
		s.gauge(erasureAge, age(through, v.Now))
	}
	if v.ErasedThrough != 0 {
		s.gauge(memberErasedThrough, float64(v.ErasedThrough)/1000)
	}
	s.gauge(eraseWithin, v.Erasure.Within.Seconds())
	s.gauge(erasing, oneIf(v.Erasing))
	s.counter(erasurePasses, v.ErasurePasses)
}
