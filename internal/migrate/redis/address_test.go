package redis

import (
	"strings"
	"testing"
)

func TestURLGivesTheEndpointAndTheDatabase(t *testing.T) {
	for _, c := range []struct {
		url, password string
		want          endpoint
		db            int
	}{
		{"redis://cache", "", endpoint{address: "cache:6379"}, allDatabases},
		{"redis://[::1]:7000/", "env", endpoint{address: "[::1]:7000", password: "env"}, allDatabases},
		{"redis://:p%40ss@cache/0", "env", endpoint{address: "cache:6379", password: "p@ss"}, 0},
		{"redis://pass@cache/3", "", endpoint{address: "cache:6379", password: "pass"}, 3},
		{"redis://ada@cache/3", "env", endpoint{address: "cache:6379", user: "ada", password: "env"}, 3},
	} {
		if got, db, err := parseURL(c.url, c.password); got != c.want || db != c.db || err != nil {
			t.Errorf("%s: got %+v, %d, %v", c.url, got, db, err)
		}
	}
}

func TestBadURLIsNotQuoted(t *testing.T) {
	for _, url := range []string{
		"redis://:s3cret@", "redis://:s3cret@cache/x", "redis://:s3cret@cache/-1", "redis://ada:1#s3cret@cache", "redis://ada:1?s3cret@cache",
		"redis://:s3cret%@cache", "redis://:s3cret@a:1,b:2", "redis://:s3cret@cache?cacert=ca.crt", "rediss://:s3cret@cache?cacert=absent",
	} {
		if _, _, err := parseURL(url, ""); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}
