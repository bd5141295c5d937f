// Package failover holds the failover tests: one fault each, against three real
// lapse processes, through the Go client.
package failover
