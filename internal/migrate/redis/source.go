// Package redis lets package migrate read a Redis server, and write to Lapse's Redis door. A collection is a database,
// and its name in the source is its number.
//
// Start with source.go. read.go reads a key with its deadlines, write.go writes one, and stream.go follows changes.
package redis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/migrate"
)

// collectionPrefix is the prefix of the name of a database's collection in Lapse.
const collectionPrefix = "redis."

type source struct {
	server *server
	// db is the database that the URL names, or allDatabases.
	db   int
	poll time.Duration

	mu sync.Mutex
	// streams has the streams that Position has opened and Follow has yet to take, by database.
	streams map[int]*stream
}

// Open returns the source at a redis:// or rediss:// URL, without making a request. password is used if the URL has
// none. poll is how long a stream collects changes before it returns them. Its errors never quote the URL.
func Open(url, password string, poll time.Duration) (migrate.Source, error) {
	e, db, err := parseURL(url, password)
	if err != nil {
		return nil, err
	}
	return &source{server: newServer("the source", e), db: db, poll: poll, streams: map[int]*stream{}}, nil
}

func (s *source) String() string {
	text := "redis://" + s.server.address
	if s.server.tls != nil {
		text = "rediss://" + s.server.address
	}
	if s.db != allDatabases {
		text += "/" + strconv.Itoa(s.db)
	}
	return text
}

func (s *source) Name() string {
	if s.db == allDatabases {
		return "redis"
	}
	return collectionPrefix + strconv.Itoa(s.db)
}

func (s *source) IsLapse(ctx context.Context) bool {
	id, err := (&target{server: s.server}).ClusterID(ctx)
	return err == nil && id != ""
}

// Definitions lists the database that the URL names. If that names none, it lists every database that has keys, or
// database 0 if there is no such database.
func (s *source) Definitions(ctx context.Context) (all []migrate.Definition, _ error) {
	err := s.server.use(ctx, max(s.db, 0), func(c *connection) error {
		var numbers []int
		if s.db == allDatabases {
			keyspace, err := c.info("keyspace")
			if err != nil {
				return err
			}
			for name := range keyspace {
				if number, err := strconv.Atoi(strings.TrimPrefix(name, "db")); err == nil {
					numbers = append(numbers, number)
				}
			}
		}
		if slices.Sort(numbers); numbers == nil {
			numbers = []int{max(s.db, 0)}
		}
		for _, number := range numbers {
			all = append(all, c.define(strconv.Itoa(number), number))
		}
		return nil
	})
	return all, err
}

// Definition implements migrate.FixedSource.
func (s *source) Definition(ctx context.Context, name string) (d migrate.Definition, _ error) {
	number, err := parseDatabase(name)
	if err != nil {
		return d, err
	}
	err = s.server.use(ctx, 0, func(c *connection) error {
		d = c.define(name, number)
		return nil
	})
	return d, err
}

// define describes a database of the server. Only a database of Lapse has an ID, by which a migration notices that its
// source is its target.
func (c *connection) define(name string, number int) migrate.Definition {
	d := migrate.Definition{Name: name, Parts: []migrate.Part{{Name: "database"}}}
	if c.server.clusterID != "" {
		d.ID = fmt.Sprintf("%s/%d", c.server.clusterID, number)
	}
	return d
}

// parseDatabase reads the name of a database, which is N or redis.N.
func parseDatabase(name string) (int, error) {
	number, err := strconv.Atoi(strings.TrimPrefix(name, collectionPrefix))
	if err != nil || number < 0 {
		return 0, fmt.Errorf("%q is not the number of a database", name)
	}
	return number, nil
}

func (s *source) Collection(d migrate.Definition) (migrate.Collection, error) {
	number, err := parseDatabase(d.Name)
	return collection{database{s.server, number}, s}, err
}

func (s *source) Close() {
	s.server.closeIdle()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.streams {
		stream.Close()
	}
	clear(s.streams)
}

// collection is a database of the source.
type collection struct {
	database
	source *source
}

func (collection) Model([]migrate.Part) (migrate.Model, error) {
	return migrate.Model{Check: func(migrate.Record) error { return nil }, Equal: equalRecords, OwnDeadlines: true}, nil
}
