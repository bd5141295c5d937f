// Package dynamodb is the DynamoDB source of a migration, and the client of Lapse's DynamoDB door. It owns the
// translation between DynamoDB's JSON protocol and the interfaces of package migrate.
//
// It sends a source only operations that read, and every read of items is strongly consistent. Credentials come only
// from the standard environment variables: it reads no profile, and asks no metadata service. It does not use AWS's
// SDK, which would add over 10 MB to the binary. Start with source.go.
package dynamodb

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/migrate"
)

// anyRegion is the region with which requests are signed if an endpoint needs no particular region.
const anyRegion = "us-east-1"

var (
	tablePattern  = regexp.MustCompile(`^[\w.-]{3,255}$`)
	regionPattern = regexp.MustCompile(`^[a-z0-9-]{1,63}$`)
)

// address is where a table is. An empty endpoint means AWS's own endpoint for the region.
type address struct{ table, endpoint, region string }

func (a address) String() string {
	if a.endpoint == "" {
		return fmt.Sprintf("dynamodb://%s?region=%s", a.table, a.region)
	}
	return fmt.Sprintf("dynamodb://%s?endpoint=%s&region=%s", a.table, a.endpoint, a.region)
}

// url returns the endpoint if there is one, and otherwise the URL of the named AWS service in the region.
func (a address) url(service string) string {
	domain := "amazonaws.com"
	if strings.HasPrefix(a.region, "cn-") {
		domain += ".cn"
	}
	return cmp.Or(a.endpoint, fmt.Sprintf("https://%s.%s.%s", service, a.region, domain))
}

// parseAddress reads dynamodb://TABLE?endpoint=URL&region=NAME, and takes what that lacks from the environment. Its
// errors quote no part of the address, since someone may have put a secret there.
func parseAddress(uri string, getenv func(string) string) (a address, _ error) {
	rest, ok := strings.CutPrefix(uri, "dynamodb://")
	table, query, _ := strings.Cut(rest, "?")
	if !ok || !tablePattern.MatchString(table) {
		return a, errors.New("the source must name one table, as in dynamodb://TABLE?region=eu-west-1; credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	values, err := url.ParseQuery(query)
	for name, given := range values {
		if name != "endpoint" && name != "region" || len(given) > 1 || given[0] == "" {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return a, errors.New("the source takes only endpoint=URL and region=NAME, each at most once")
	}
	a = address{
		table:    table,
		endpoint: strings.TrimRight(cmp.Or(values.Get("endpoint"), getenv("AWS_ENDPOINT_URL_DYNAMODB"), getenv("AWS_ENDPOINT_URL")), "/"),
		region:   cmp.Or(values.Get("region"), getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION")),
	}
	if a.endpoint != "" || values.Has("endpoint") {
		u, err := url.Parse(a.endpoint)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.ContainsAny(a.endpoint, "@?#&;%+") {
			return a, errors.New("the source's endpoint must be http://HOST[:PORT] or https://HOST[:PORT], without credentials")
		}
		a.region = cmp.Or(a.region, anyRegion)
	}
	if !regionPattern.MatchString(a.region) {
		return a, errors.New("the source needs a region; give it as in dynamodb://TABLE?region=eu-west-1, or in AWS_REGION")
	}
	return a, nil
}

type source struct {
	service
	address address
	poll    time.Duration
}

// Open returns the source that a dynamodb:// address names. getenv reads the AWS_ variables. poll is the pause before
// an idle stream is read again.
func Open(uri string, getenv func(string) string, poll time.Duration) (migrate.Source, error) {
	a, err := parseAddress(uri, getenv)
	if err != nil {
		return nil, err
	}
	keys := credentials{getenv("AWS_ACCESS_KEY_ID"), getenv("AWS_SECRET_ACCESS_KEY"), getenv("AWS_SESSION_TOKEN")}
	if keys.id == "" || keys.secret == "" {
		return nil, errors.New("there are no credentials for the source; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
			`as in: eval "$(aws configure export-credentials --format env)"`)
	}
	var trust *tls.Config
	if bundle := getenv("AWS_CA_BUNDLE"); bundle != "" {
		if trust, err = certs.Trusting(bundle); err != nil {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
		}
	}
	return &source{newService("the source", a, keys, trust), a, poll}, nil
}

func (s *source) String() string { return s.address.String() }

func (s *source) Name() string { return s.table }

// IsLapse makes no request without an endpoint, since the source is then AWS.
func (s *source) IsLapse(ctx context.Context) bool {
	if s.address.endpoint == "" {
		return false
	}
	id, err := target{s.service}.ClusterID(ctx)
	return err == nil && id != ""
}

func (s *source) Definitions(ctx context.Context) ([]migrate.Definition, error) {
	d, err := s.describe(ctx)
	if d == nil {
		return nil, err
	}
	return []migrate.Definition{*d}, nil
}

func (s *source) Collection(d migrate.Definition) (migrate.Collection, error) {
	r, err := s.reader(d)
	return &sourceTable{r, s.poll}, err
}

func (s *source) Target(door migrate.Door, into string) (migrate.Target, error) {
	if !tablePattern.MatchString(into) {
		return nil, errors.New("--into: a table's name has 3 to 255 letters, digits, dots, dashes and underscores")
	}
	a := address{table: into, endpoint: "http://" + door.Address, region: s.address.region}
	if door.TLS != nil {
		a.endpoint = "https://" + door.Address
	}
	// Every request is signed, so placeholders are used for a cluster without security.
	id, secret, _ := strings.Cut(cmp.Or(door.Token, "any:any"), ":")
	t := target{newService("the target", a, credentials{id: id, secret: secret}, door.TLS)}
	t.web.Transport.(*http.Transport).Proxy = nil // The proxy of the environment is for reaching AWS.
	return t, nil
}
