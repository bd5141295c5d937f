// Package estimate says what a command will cost before it is proposed: how much it adds to the disk (cost.go),
// and how many bytes applying it handles (weight.go). An estimate decides only whether and when a command is
// proposed, so it may be inexact, and may differ between releases. What each kind of command does comes from the
// tables of package kinds.
package estimate
