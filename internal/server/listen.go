package server

import (
	"cmp"
	"fmt"
	"net"

	"github.com/lapse/lapse/node"
)

func (c Config) listen(flag, address string) (net.Listener, error) {
	listener, err := c.Cluster.Listen(address)
	if err != nil {
		return nil, fmt.Errorf("%w; give another %s", err, flag)
	}
	return listener, nil
}

// advertisedListeners has the listeners of the doors whose addresses members tell each other, by the door's name.
type advertisedListeners map[string]net.Listener

// open opens a door's port, if it has an address, and returns the address to advertise for it.
func (all advertisedListeners) open(config Config, door, address, advertise string) (string, error) {
	switch {
	case address == "" && advertise != "":
		return "", fmt.Errorf("--advertise-%s needs --%[1]s", door)
	case address == "":
		return "", nil
	case advertise != "":
		if err := node.CheckReachable("--advertise-"+door, advertise); err != nil {
			return "", err
		}
	}
	listener, err := config.listen("--"+door, address)
	if err != nil {
		return "", err
	}
	all[door] = listener
	host, _, _ := net.SplitHostPort(address)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return cmp.Or(advertise, net.JoinHostPort(host, port)), nil
}

func (all advertisedListeners) close() {
	for _, listener := range all {
		_ = listener.Close() // Its door may have closed it already.
	}
}
