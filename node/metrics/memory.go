package metrics

import "github.com/lapse/lapse/node"

var (
	memoryBudget  = describe("lapse_memory_budget_bytes", "This member's --memory.")
	clientLimit   = describe("lapse_client_memory_limit_bytes", "The part of it that clients may hold.")
	clientMemory  = describe("lapse_client_memory_bytes", "What clients hold.", "use")
	memoryWaiting = describe("lapse_client_memory_waiting", "Requests that wait for memory.", "use")
	memoryRefused = describe("lapse_client_memory_refused_total", "Requests and connections that were refused for lack of memory.", "use")
	memoryRevoked = describe("lapse_client_memory_revoked_total", "Stalled transfers, idle cursors and idle connections that were closed to make room.", "use")
)

func (s sink) memory(n *node.Node) {
	classes, limit := n.Admission().Usage()
	s.gauge(memoryBudget, float64(n.Memory().Total))
	s.gauge(clientLimit, float64(limit))
	for _, c := range classes {
		s.gauge(clientMemory, float64(c.Bytes), c.Class)
		s.gauge(memoryWaiting, float64(c.Waiting), c.Class)
		s.counter(memoryRefused, c.Refused, c.Class)
		s.counter(memoryRevoked, c.Revoked, c.Class)
	}
}
