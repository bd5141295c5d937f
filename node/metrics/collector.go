package metrics

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/node"
)

// collector builds its series afresh at each scrape, so that the series of a dropped collection, a removed
// consumer or a former member disappear.
type collector struct {
	node  *node.Node
	certs *certs.Store

	// mu serializes scrapes, since the aggregator works from the differences between one scrape and the next.
	mu         sync.Mutex
	aggregator aggregator
}

// Describe sends no descriptors, which makes this what Prometheus calls an unchecked collector.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, err := c.node.Stats(context.Background())
	if err != nil {
		out <- prometheus.NewInvalidMetric(memberInfo, err)
		return
	}
	s := sink(out)
	s.gauge(memberInfo, 1, c.node.Name(), c.node.ClusterID())
	if c.certs != nil {
		s.gauge(certificateExpiry, float64(c.certs.Expiry().Unix()))
	}
	s.member(v)
	s.memory(c.node)
	s.expiry(v)
	s.erasure(v)
	for _, row := range c.aggregator.collections(v) {
		s.collection(row)
	}
	s.consumers(v)
	s.actions(v)
}

type sink chan<- prometheus.Metric

func (s sink) gauge(d *prometheus.Desc, value float64, labels ...string) {
	s.send(d, prometheus.GaugeValue, value, labels)
}

func (s sink) counter(d *prometheus.Desc, value uint64, labels ...string) {
	s.send(d, prometheus.CounterValue, float64(value), labels)
}

func (s sink) send(d *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	metric, err := prometheus.NewConstMetric(d, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(d, err)
	}
	s <- metric
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
