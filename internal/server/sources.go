package server

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// localNetworks is the word that stands, in Config.ClientsFrom and Config.PeersFrom, for the networks of this
// machine's own interfaces.
const localNetworks = "local"

// sourceFilter accepts or refuses a connection or a packet by its source address.
//
// A container needs it because Docker before version 28 lets other hosts on the same switch reach a port that was
// published only on 127.0.0.1. If the Docker host's firewall forwards by default, they can also reach a port that was
// not published. Such a connection keeps its source address, while one from the Docker host comes from the container's
// own network, so the filter can tell them apart.
type sourceFilter struct {
	flag     string
	networks []netip.Prefix
	local    bool
	logger   *slog.Logger
	// warned keeps a stream of refused connections from filling the log.
	warned sync.Once
}

// newSourceFilter parses a list of sources. For an empty list it returns nil, which accepts every connection.
func newSourceFilter(flag string, sources []string, logger *slog.Logger) (*sourceFilter, error) {
	if len(sources) == 0 {
		return nil, nil
	}
	f := &sourceFilter{flag: flag, logger: logger}
	for _, source := range sources {
		network, err := netip.ParsePrefix(source)
		if address, notAddress := netip.ParseAddr(source); notAddress == nil {
			address = address.Unmap()
			network, err = address.Prefix(address.BitLen())
		}
		switch {
		case source == localNetworks:
			f.local = true
		case err != nil:
			return nil, fmt.Errorf("%s takes %s, addresses such as 10.0.0.7, or networks such as 10.0.0.0/24, not %q", flag, localNetworks, source)
		default:
			f.networks = append(f.networks, network)
		}
	}
	return f, nil
}

func (f *sourceFilter) allows(source netip.Addr) bool {
	source = source.Unmap().WithZone("")
	if slices.ContainsFunc(f.networks, func(network netip.Prefix) bool { return network.Contains(source) }) {
		return true
	}
	if !f.local {
		return false
	}
	// The interfaces are listed each time, since a container can be joined to another network while it runs.
	own, _ := net.InterfaceAddrs() // If they cannot be listed, no address counts as local.
	return slices.ContainsFunc(own, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.Contains(source.AsSlice())
	})
}

// admits reports whether the filter allows a TCP or UDP address, and logs the first refusal.
func (f *sourceFilter) admits(source net.Addr) bool {
	if address, ok := source.(interface{ AddrPort() netip.AddrPort }); ok && f.allows(address.AddrPort().Addr()) {
		return true
	}
	f.warned.Do(func() {
		f.logger.Warn("closed a connection from outside "+f.flag+"; later ones are not logged", "from", source.String())
	})
	return false
}

func (f *sourceFilter) wrap(listener net.Listener) net.Listener {
	if f == nil {
		return listener
	}
	return filteredListener{listener, f}
}

type filteredListener struct {
	net.Listener
	filter *sourceFilter
}

func (l filteredListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.filter.admits(conn.RemoteAddr()) {
			return conn, nil
		}
		_ = conn.Close() // Nothing was read or written.
	}
}
