package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/base/datadir"
)

// secure turns security on if Certs is set, and returns the store of certificates. Without certificates, it
// refuses an address that other machines could reach, unless Insecure is set.
func (c *Config) secure() (*certs.Store, error) {
	if err := c.checkAddresses(); err != nil {
		return nil, err
	}
	switch {
	case c.Certs != "" && c.Insecure:
		return nil, errors.New("--certs and --insecure exclude each other; give one")
	case c.Certs == "" && c.ClusterKey != "":
		return nil, errors.New("--cluster-key needs --certs")
	case c.Insecure:
		c.Logger.Warn("running without TLS or tokens: whoever can reach a port can read and change everything")
		return nil, nil
	case c.Certs == "":
		return nil, nil
	}
	keyFile := cmp.Or(c.ClusterKey, filepath.Join(c.Certs, certs.ClusterKeyFile))
	if datadir.Contains(c.Dir, keyFile) {
		return nil, fmt.Errorf("%s is inside the data directory, so a copy of that would give every token's secret away; keep it elsewhere", keyFile)
	}
	store, err := certs.Open(c.Certs, c.Logger)
	if err == nil {
		c.Key, err = certs.ReadKey(keyFile)
	}
	if err != nil {
		return nil, err
	}
	c.Cluster.TLS, c.Cluster.GossipKey = store.ForMember, c.Key.Gossip()
	return store, nil
}

// checkAddresses refuses an address other than loopback, unless there are certificates or Insecure is set. It also
// refuses an empty address, which net.Listen would treat as every interface.
func (c *Config) checkAddresses() error {
	optional := slices.DeleteFunc([][2]string{{"--mongodb", c.MongoDB}, {"--dynamodb", c.DynamoDB}, {"--redis", c.Redis}}, func(l [2]string) bool { return l[1] == "" })
	for _, listener := range append([][2]string{{"--listen", c.Listen}, {"--http", c.HTTP}, {"--peer", c.Cluster.Peer}, {"--gossip", c.Cluster.Gossip}}, optional...) {
		host, _, err := net.SplitHostPort(listener[1])
		if err != nil {
			return fmt.Errorf("%s takes HOST:PORT, not %q", listener[0], listener[1])
		}
		if c.Certs != "" || c.Insecure {
			continue
		}
		ips, _ := net.LookupIP(host) // If the host does not resolve, listening on it fails later.
		if host == "" || slices.ContainsFunc(ips, func(ip net.IP) bool { return !ip.IsLoopback() }) {
			return fmt.Errorf("%s %s is beyond loopback, and there is no security; give --certs, which lapse cert makes, or --insecure", listener[0], listener[1])
		}
	}
	return nil
}

// readDataKeys reads the files of the data keys.
func (c *Config) readDataKeys() (err error) {
	if c.DataKeyFile != "" {
		c.DataKey, err = datadir.ReadKey(c.Dir, "--data-key", c.DataKeyFile)
	}
	if c.PreviousDataKeyFile != "" && err == nil {
		c.PreviousDataKey, err = datadir.ReadKey(c.Dir, "--previous-data-key", c.PreviousDataKeyFile)
	}
	return err
}
