//go:build !chaos

package server

import "github.com/lapse/lapse/node"

// startNode starts a node without hooks for faults. Only a build with the tag chaos can inject
// faults.
func startNode(config node.Config) (*node.Node, error) { return node.Start(config) }
