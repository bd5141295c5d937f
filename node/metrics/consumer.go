package metrics

import (
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/ttl"
)

var (
	consumerLag    = describe("lapse_consumer_lag_events", "Kept events after the consumer's position.", "collection", "consumer")
	consumerAge    = describe("lapse_consumer_lag_seconds", "The age of the first event after the consumer's position.", "collection", "consumer")
	consumerActive = describe("lapse_consumer_active", "1 while a holder has the consumer's lease.", "collection", "consumer")
	consumerLost   = describe("lapse_consumer_lost", "1 if events after the consumer's position are no longer kept.", "collection", "consumer")
)

// consumers reports the first maxLabelled consumers under their own labels, and the worst values of the rest under
// otherLabel.
func (s sink) consumers(v node.Stats) {
	labelled := min(len(v.Consumers), maxLabelled)
	for _, c := range v.Consumers[:labelled] {
		s.consumer(c, v.Now)
	}
	worst := query.Consumer{Collection: otherLabel, Name: otherLabel, BehindSince: ttl.Never, Active: true}
	for _, c := range v.Consumers[labelled:] {
		worst.Lag, worst.BehindSince = max(worst.Lag, c.Lag), min(worst.BehindSince, c.BehindSince)
		worst.Active, worst.Lost = worst.Active && c.Active, worst.Lost || c.Lost
	}
	if len(v.Consumers) > labelled {
		s.consumer(worst, v.Now)
	}
}

func (s sink) consumer(c query.Consumer, now ttl.Time) {
	s.gauge(consumerLag, float64(c.Lag), c.Collection, c.Name)
	s.gauge(consumerAge, age(c.BehindSince, now), c.Collection, c.Name)
	s.gauge(consumerActive, oneIf(c.Active), c.Collection, c.Name)
	s.gauge(consumerLost, oneIf(c.Lost), c.Collection, c.Name)
}
