//go:build !chaos

package server

import "github.com/lapse/lapse/node"

// startNode has no hooks: only a build with the chaos tag can be given faults.
func startNode(config node.Config) (*node.Node, error) { return node.Start(config) }
