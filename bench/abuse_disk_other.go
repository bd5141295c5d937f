//go:build !linux

package main

// diskAbuses need Linux, for its small file systems.
var diskAbuses []abuse
