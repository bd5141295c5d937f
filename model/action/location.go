package action

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/pb"
)

// maxObjectKey is S3's limit, and maxPrefix leaves room within it for the name of an archive's object.
const maxObjectKey, maxPrefix = 1024, 512

// Location is a directory, or a prefix in a bucket.
type Location struct {
	// Dir is an absolute path. If it is set, the other fields are not.
	Dir string
	// Prefix is empty, or ends with a slash. Endpoint and Region may be empty.
	Bucket, Prefix, Endpoint, Region string
}

var (
	bucketPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
	regionPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`)
)

// LocationOf returns where an archive is written, or where objects are deleted.
func LocationOf(d *pb.ActionDefinition) (Location, error) {
	return ParseLocation(cmp.Or(d.GetArchive(), d.GetDeleteObject()))
}

// ParseLocation reads file:///DIR, or s3://BUCKET/PREFIX with the optional parameters endpoint and region.
func ParseLocation(text string) (Location, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || len(text) > maxURL || u.Scheme != "s3" && u.Scheme != "file" || u.Opaque != "" || u.Fragment != "":
		return Location{}, errors.New("give a URL such as s3://BUCKET/PREFIX or file:///DIR")
	case u.User != nil:
		return Location{}, errors.New("the URL has credentials, which would be stored unsealed; give them with --s3-key-file")
	case u.Scheme == "s3":
		return parseS3(u)
	case u.Host != "" || u.RawQuery != "" || !path.IsAbs(u.Path) || strings.ContainsFunc(u.Path, unicode.IsControl):
		return Location{}, errors.New("give a directory as file:///DIR, with three slashes and an absolute path")
	}
	return Location{Dir: path.Clean(u.Path)}, nil
}

func parseS3(u *url.URL) (Location, error) {
	query, err := url.ParseQuery(u.RawQuery)
	l := Location{Bucket: u.Host, Prefix: strings.TrimSuffix(strings.TrimPrefix(u.Path, "/"), "/"), Endpoint: query.Get("endpoint"), Region: query.Get("region")}
	query.Del("endpoint")
	query.Del("region")
	switch {
	case err != nil || len(query) > 0 || !regionPattern.MatchString(l.Region):
		return l, errors.New("an S3 URL takes only the parameters endpoint=URL and region=NAME")
	case !bucketPattern.MatchString(l.Bucket):
		return l, fmt.Errorf("%.80q cannot name a bucket: use 3 to 63 lower-case letters, digits, dots and dashes", l.Bucket)
	case len(l.Prefix) > maxPrefix || l.Prefix != "" && !isPlainKey(l.Prefix):
		return l, fmt.Errorf("the prefix must be text of up to %d bytes, with no backslash and no part that is empty or is one or two dots", maxPrefix)
	case l.Prefix != "":
		l.Prefix += "/"
	}
	if l.Endpoint != "" {
		_, err = ParseEndpoint(l.Endpoint)
	}
	return l, err
}

// ParseEndpoint reads the URL of an S3 server.
func ParseEndpoint(text string) (*url.URL, error) {
	u, err := ParseHTTP(text)
	if err != nil {
		return nil, fmt.Errorf("the endpoint: %w", err)
	}
	if strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		return nil, errors.New("the endpoint is a scheme, a host and perhaps a port, with nothing after them")
	}
	return u, nil
}

// isPlainKey reports whether a key names the same object to every server. Some servers and proxies resolve dots,
// doubled slashes and backslashes as a file system would.
func isPlainKey(key string) bool {
	for part := range strings.SplitSeq(key, "/") {
		if part == "" || part == "." || part == ".." {
			return false
		}
	}
	return utf8.ValidString(key) && !strings.ContainsFunc(key, func(r rune) bool { return r == '\\' || unicode.IsControl(r) })
}

// NamedObject returns the key of the object that a field of a document names: by its whole key, or as
// s3://BUCKET/KEY. The key is empty if the field is missing or null. If the field names anything but an object within
// the location, the error says so, without quoting the value.
func (l Location) NamedObject(doc bson.Raw, field string) (string, error) {
	value, err := doc.LookupErr(strings.Split(field, ".")...)
	if err != nil || value.Type == bson.TypeNull {
		return "", nil //nolint:nilerr // A record need not have an object.
	}
	key, isText := value.StringValueOK()
	key = strings.TrimPrefix(key, "s3://"+l.Bucket+"/")
	switch {
	case !isText || key == "":
		return "", errors.New("the field is empty, or is not text")
	case strings.Contains(key, "://"):
		return "", errors.New("the field is a URL outside the action's bucket")
	case len(key) > maxObjectKey || !isPlainKey(key):
		return "", errors.New("the field is not a plain key of an object")
	case !strings.HasPrefix(key, l.Prefix):
		return "", errors.New("the field names an object outside the action's prefix")
	}
	return key, nil
}
