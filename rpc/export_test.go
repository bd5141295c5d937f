package rpc

import "github.com/lapse/lapse/node"

// Fail translates an error as the handlers of a node do.
func Fail(n *node.Node, err error) error { return service{node: n}.fail(err) }
