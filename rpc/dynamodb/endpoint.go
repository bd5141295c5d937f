package dynamodb

import (
	"net/http"
)

// isHealthCheck reports whether a request is the unsigned GET of / with which load balancers probe DynamoDB.
func isHealthCheck(req *http.Request) bool {
	return (req.Method == http.MethodGet || req.Method == http.MethodHead) && req.RequestURI == "/"
}

// health answers a health check. The member is healthy when /readyz says that it is ready.
func (s *service) health(header http.Header) (status int, body []byte) {
	header.Set("Content-Type", "text/plain; charset=utf-8")
	if !s.Node.Ready() {
		return http.StatusServiceUnavailable, []byte("not ready: this member cannot serve requests now\n")
	}
	return http.StatusOK, []byte("healthy: Lapse's DynamoDB endpoint\n")
}

// describeEndpoints returns the address to which the client sent the request. That is the only address that the
// client is known to reach, since there may be a load balancer or a port mapping in between.
func (c *call) describeEndpoints(*struct{}) ([]byte, error) {
	type endpoint struct {
		Address              string
		CachePeriodInMinutes int
	}
	return encode(struct{ Endpoints []endpoint }{[]endpoint{{c.host, 24 * 60}}})
}

// describeLimits returns the default quotas of an AWS account. Lapse enforces none of them.
func (c *call) describeLimits(*struct{}) ([]byte, error) {
	const perAccount, perTable = 80_000, 40_000
	return encode(map[string]int{
		"AccountMaxReadCapacityUnits": perAccount, "AccountMaxWriteCapacityUnits": perAccount,
		"TableMaxReadCapacityUnits": perTable, "TableMaxWriteCapacityUnits": perTable,
	})
}
