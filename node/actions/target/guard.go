package target

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"
)

const dialTimeout = 5 * time.Second

// Guard makes the connections of actions. It resolves a name once, refuses it if any of its addresses is forbidden,
// and then dials those same addresses, so a name cannot change between the check and the connection.
type Guard struct {
	// Resolve, Dial and Interfaces are the system's, unless a test replaces them.
	Resolve    func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial       func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	Interfaces func() ([]net.Addr, error)

	mu      sync.Mutex
	ports   []uint16
	members func() []string
}

// NewGuard returns a Guard that uses the system's resolver and network.
func NewGuard() *Guard {
	return &Guard{
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address.String())
		},
		Interfaces: net.InterfaceAddrs,
		members:    func() []string { return nil },
	}
}

// AddOwn notes addresses, as HOST:PORT, on which this member listens. Their ports are refused on this machine, and
// on the machines of the other members.
func (g *Guard) AddOwn(addresses ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, address := range addresses {
		if _, port := splitAddress(address); port != 0 {
			g.ports = append(g.ports, port)
		}
	}
}

// OwnPorts returns the ports of the addresses that AddOwn has been given so far.
func (g *Guard) OwnPorts() []uint16 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.ports)
}

// SetMembers gives a function that lists the known addresses of all members, as HOST:PORT. They are refused too.
func (g *Guard) SetMembers(list func() []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = list
}

func splitAddress(address string) (host string, port uint16) {
	host, text, _ := net.SplitHostPort(address) // An address that cannot be read gives the port 0.
	if n, err := strconv.ParseUint(text, 10, 16); err == nil {
		port = uint16(n)
	}
	return host, port
}

// ErrForbidden is wrapped by the error for an address that actions may not reach.
var ErrForbidden = errors.New("an action may not connect to it")

var (
	// metadataServices are the addresses of clouds' metadata services that are not link-local.
	metadataServices = []netip.Prefix{
		netip.MustParsePrefix("fd00:ec2::/32"), netip.MustParsePrefix("fd20:ce::254/128"),
		netip.MustParsePrefix("100.100.100.200/32"), netip.MustParsePrefix("168.63.129.16/32"),
	}
	// An address with the prefix nat64 holds an IPv4 address in its last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// canonical returns the form in which addresses are compared: without a zone, and as IPv4 if the address is an
// IPv4-mapped or a NAT64 one.
func canonical(ip netip.Addr) netip.Addr {
	if ip = ip.Unmap().WithZone(""); nat64.Contains(ip) {
		return netip.AddrFrom4([4]byte(ip.AsSlice()[12:]))
	}
	return ip
}

func (g *Guard) lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return g.Resolve(ctx, host)
}

// allowed returns the addresses of a host, unless any of them is forbidden.
func (g *Guard) allowed(ctx context.Context, host string, port uint16) ([]netip.Addr, error) {
	ips, err := g.lookUp(ctx, host)
	for _, found := range ips {
		switch ip := canonical(found); {
		case ip.IsLinkLocalUnicast() || ip.IsMulticast() || slices.ContainsFunc(metadataServices, func(p netip.Prefix) bool { return p.Contains(ip) }):
			return nil, fmt.Errorf("%v is a link-local, multicast or metadata address, and %w", ip, ErrForbidden)
		case g.isOwn(ctx, ip, port):
			return nil, fmt.Errorf("%v is a port of Lapse itself, and %w", netip.AddrPortFrom(ip, port), ErrForbidden)
		}
	}
	return ips, err
}

// isOwn reports whether an address may be a listener of the cluster. That is so in two cases: the port is one that
// this member listens on, and the IP is that of this machine or of any member; or the port and the IP are those of a
// known address of a member. All of this machine's IPs count as the same IP.
func (g *Guard) isOwn(ctx context.Context, ip netip.Addr, port uint16) bool {
	g.mu.Lock()
	ownPort, members := slices.Contains(g.ports, port), g.members
	g.mu.Unlock()
	if ownPort && g.isLocal(ip) {
		return true
	}
	for _, address := range members() {
		host, memberPort := splitAddress(address)
		if host == "" || !ownPort && port != memberPort {
			continue
		}
		ips, _ := g.lookUp(ctx, host) // A member whose name is unknown has no address to refuse.
		if slices.ContainsFunc(ips, func(at netip.Addr) bool { return canonical(at) == ip || g.isLocal(canonical(at)) && g.isLocal(ip) }) {
			return true
		}
	}
	return false
}

// isLocal reports whether an address is this machine's. It also returns true if the network interfaces cannot be
// listed.
func (g *Guard) isLocal(ip netip.Addr) bool {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	interfaces, err := g.Interfaces()
	return err != nil || slices.ContainsFunc(interfaces, func(a net.Addr) bool {
		own, err := netip.ParsePrefix(a.String())
		return err == nil && canonical(own.Addr()) == ip
	})
}

// Check refuses a URL whose host is forbidden now. A name that cannot be resolved passes, since every connection is
// checked again.
func (g *Guard) Check(ctx context.Context, u *url.URL) error {
	_, port := splitAddress(u.Host)
	if port == 0 {
		port = map[string]uint16{"http": 80, "https": 443}[u.Scheme]
	}
	if _, err := g.allowed(ctx, u.Hostname(), port); errors.Is(err, ErrForbidden) {
		return err
	}
	return nil
}

func (g *Guard) connect(ctx context.Context, _, address string) (conn net.Conn, _ error) {
	host, port := splitAddress(address)
	ips, err := g.allowed(ctx, host, port)
	if err == nil && len(ips) == 0 {
		err = &net.DNSError{Name: host, Err: "it has no address"}
	}
	for _, ip := range ips {
		if conn, err = g.Dial(ctx, netip.AddrPortFrom(ip.Unmap(), port)); err == nil {
			break
		}
	}
	return conn, err
}

// Parallel is the most requests that one action has in flight.
const Parallel = 32

// transport returns the HTTP transport of one action. It uses no proxy, because a proxy would resolve names itself, and
// the Guard could not check the addresses.
func (g *Guard) transport() *http.Transport {
	return &http.Transport{
		DialContext: g.connect, MaxIdleConnsPerHost: Parallel, MaxConnsPerHost: Parallel, IdleConnTimeout: time.Minute,
		TLSHandshakeTimeout: 2 * dialTimeout, MaxResponseHeaderBytes: 64 << 10, DisableCompression: true,
		TLSClientConfig: &tls.Config{RootCAs: roots()},
	}
}
