// Package mongodb is the MongoDB source of a migration, and the client of Lapse's MongoDB door. It owns the
// translation between the official driver and the interfaces of package migrate.
//
// It sends a source only commands that read. Every read goes to the primary with the read concern "local", so that
// it sees every change that a change stream has reported, and every change from before the stream started. Start
// with source.go.
package mongodb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/lapse/lapse/internal/migrate"
)

// selectionTimeout is how long one attempt waits for a server.
const selectionTimeout = 5 * time.Second

// database is a database of the source or of the target.
type database struct {
	*mongo.Database
	// side is "the source" or "the target", for errors.
	side string
}

func (d database) Close() { closeWithTimeout(d.Client().Disconnect) }

// closeWithTimeout calls the function that closes a client, a cursor or a change stream, and gives it one second. The
// error is ignored, since the server eventually frees those by itself.
func closeWithTimeout(release func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = release(ctx)
}

type source struct {
	database
	address address
	poll    time.Duration
}

// Open returns the source that a connection string names. password, if not empty, is for a string that has only a
// user name. poll is how long one read of a change stream waits for a change.
func Open(uri, password string, poll time.Duration) (migrate.Source, error) {
	a, err := parseAddress(uri)
	if err != nil {
		return nil, err
	}
	// The pool has no limit, since each collection's change stream keeps a connection busy.
	o := options.Client().SetAppName("lapse migrate").SetServerSelectionTimeout(selectionTimeout).ApplyURI(uri).
		SetMaxPoolSize(0).SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local())
	if password != "" && o.Auth != nil && o.Auth.Username != "" && !o.Auth.PasswordSet {
		o.Auth.Password, o.Auth.PasswordSet = password, true
	}
	// Without these variables, the driver would ask the instance metadata service for credentials.
	if o.Auth != nil && strings.EqualFold(o.Auth.AuthMechanism, "MONGODB-AWS") && o.Auth.Username == "" &&
		(os.Getenv("AWS_ACCESS_KEY_ID") == "" || os.Getenv("AWS_SECRET_ACCESS_KEY") == "") {
		return nil, errors.New("the source's authMechanism MONGODB-AWS needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	c, err := mongo.Connect(o)
	if err != nil {
		return nil, errors.New("the source's connection string: " + a.redact(err.Error()))
	}
	return &source{database{c.Database(a.database), "the source"}, a, poll}, nil
}

func (s *source) String() string { return s.address.String() }

// IsLapse uses buildInfo, which needs no rights.
func (s *source) IsLapse(ctx context.Context) bool {
	info, err := s.RunCommand(ctx, bson.D{{Key: "buildInfo", Value: 1}}).Raw()
	version, _ := info.Lookup("gitVersion").StringValueOK()
	return err == nil && version == "lapse"
}

func (s *source) Definitions(ctx context.Context) ([]migrate.Definition, error) {
	return s.definitions(ctx, bson.D{})
}

func (s *source) Collection(d migrate.Definition) (migrate.Collection, error) {
	return &sourceCollection{reader: s.reader(d.Name), poll: s.poll, capped: isCapped(d.Parts)}, nil
}

func (s *source) Target(door migrate.Door, into string) (migrate.Target, error) {
	if err := checkDatabase(into); err != nil {
		return nil, fmt.Errorf("--into: %w", err)
	}
	// Every member takes writes, so the driver need not find the leader at its advertised address.
	o := options.Client().SetHosts([]string{door.Address}).SetDirect(true).SetServerSelectionTimeout(selectionTimeout).SetTLSConfig(door.TLS)
	if id, secret, ok := strings.Cut(door.Token, ":"); ok {
		o.SetAuth(options.Credential{AuthMechanism: "SCRAM-SHA-256", Username: id, Password: secret})
	}
	c, err := mongo.Connect(o)
	if err != nil {
		return nil, fmt.Errorf("--door: %w", err)
	}
	return target{database{c.Database(into), "the target"}}, nil
}
