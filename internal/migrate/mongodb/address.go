package mongodb

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// address is a connection string, taken apart so that it can be shown without its credentials and options.
type address struct {
	scheme, hosts, database string
	// secrets are the parts of the string that must not be shown, as written and decoded.
	secrets []string
}

func (a address) String() string { return a.scheme + "://" + a.hosts + "/" + a.database }

var hostPattern = regexp.MustCompile(`^(\[[[:xdigit:]:.]+\]|[\w.%-]+)(:\d{1,5})?$`)

// parseAddress reads a connection string. Its errors quote no part of the string, since a mistake can put the
// password anywhere.
func parseAddress(uri string) (a address, _ error) {
	var rest string
	if a.scheme, rest, _ = strings.Cut(uri, "://"); a.scheme != "mongodb" && a.scheme != "mongodb+srv" {
		return a, errors.New("the source must start with mongodb:// or mongodb+srv://")
	}
	rest, query, _ := strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(rest, "/")
	user, hosts, hasUser := strings.Cut(authority, "@")
	if !hasUser {
		user, hosts = "", authority
	}
	_, password, _ := strings.Cut(user, ":")
	if _, err := url.PathUnescape(user); err != nil || strings.Contains(password, ":") || strings.Contains(hosts+path+query, "@") {
		return a, errors.New("in the source's user name, password and options, write each of @ : / ? % as %40 %3A %2F %3F %25")
	}
	for host := range strings.SplitSeq(hosts, ",") {
		if !hostPattern.MatchString(host) {
			return a, errors.New("the source needs hosts with optional ports, as in mongodb://USER:PASSWORD@db1:27017,db2:27017/DB")
		}
	}
	database, err := url.PathUnescape(path)
	if err != nil || checkDatabase(database) != nil {
		return a, errors.New("the source must name one database, as in mongodb://HOST/DB")
	}
	a.hosts, a.database = hosts, database
	a.addSecret(password)
	for _, option := range strings.FieldsFunc(query, func(r rune) bool { return r == '&' || r == ';' }) {
		if name, value, _ := strings.Cut(option, "="); secretOption.MatchString(name) {
			a.addSecret(value)
		}
	}
	return a, nil
}

var secretOption = regexp.MustCompile(`(?i)password|authMechanismProperties`)

func (a *address) addSecret(text string) {
	decoded, _ := url.QueryUnescape(text) // It is empty if the text is malformed.
	for _, secret := range []string{text, decoded} {
		if secret != "" {
			a.secrets = append(a.secrets, secret)
		}
	}
}

// redact removes the secrets from the driver's error message about the connection string.
func (a address) redact(text string) string {
	for _, secret := range a.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return text
}

func checkDatabase(name string) error {
	if name == "" || strings.ContainsAny(name, "/\\. \"$\x00") {
		return errors.New(`a database's name must not be empty, nor hold a space or any of / \ . " $`)
	}
	return nil
}
