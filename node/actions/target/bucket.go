package target

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/lapse/lapse/model/action"
)

// uploadTimeout bounds the upload of one object of an archive.
const uploadTimeout = time.Minute

// Bucket stores and deletes objects in S3, or in a server that is compatible with it.
type Bucket struct {
	// Endpoint is the server's URL.
	Endpoint  *url.URL
	location  action.Location
	client    *minio.Client
	transport *http.Transport
}

// OpenBucket returns a Bucket, without connecting to it. secret is ID:SECRET. If it is empty, the credentials come
// from the standard variables of the environment, and from nowhere else. So do the region and the endpoint then, unless
// l has them. The caller must close the Bucket.
func OpenBucket(g *Guard, l action.Location, secret string) (*Bucket, error) {
	id, key, _ := strings.Cut(secret, ":")
	var session string
	if secret == "" {
		id, key, session = os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")
		l.Region = cmp.Or(l.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
		l.Endpoint = cmp.Or(l.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	}
	if id == "" || key == "" {
		return nil, errors.New("there are no credentials for S3; give --s3-key-file, or serve with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	if l.Endpoint != "" {
		// Only a custom endpoint gets a default region. At AWS, a client without a region asks AWS for the bucket's
		// region.
		l.Region = cmp.Or(l.Region, "us-east-1")
	}
	endpoint, err := action.ParseEndpoint(cmp.Or(l.Endpoint, "https://s3.amazonaws.com"))
	if err != nil {
		return nil, err
	}
	b := &Bucket{Endpoint: endpoint, location: l, transport: g.transport()}
	b.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.NewStaticV4(id, key, session), Secure: endpoint.Scheme == "https", Region: l.Region,
		Transport: b.transport, MaxRetries: 1,
	})
	return b, err
}

// Close closes the idle connections.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

// Put stores an object, whose key is the location's prefix followed by name.
func (b *Bucket) Put(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	// One plain request with an MD5 is what every compatible server takes, and what a bucket with Object Lock requires.
	_, err := b.client.PutObject(ctx, b.location.Bucket, b.location.Prefix+name, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{
		ContentType: "application/gzip", SendContentMd5: true, DisableContentSha256: true, DisableMultipart: true,
	})
	return s3Failure(err)
}

// Delete deletes an object, whose whole key has come from action.Location.NamedObject. The object need not exist.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := b.client.RemoveObject(ctx, b.location.Bucket, key, minio.RemoveObjectOptions{})
	// minio gives the code NoSuchKey to any 404, such as that of a proxy without a route. Only S3's own answer is XML.
	if response := minio.ToErrorResponse(err); response.Code == minio.NoSuchKey && response.XMLName.Local == "Error" {
		return nil
	}
	return s3Failure(err)
}

// errorCode matches an error code of S3, such as AccessDenied. Any other text that a server gives as the code is left
// out of a Failure, which must not quote the response.
var errorCode = regexp.MustCompile(`^[A-Za-z]{1,64}$`)

func s3Failure(err error) error {
	if err == nil {
		return nil
	}
	response := minio.ToErrorResponse(err)
	if response.StatusCode == 0 {
		return unreachable(err)
	}
	f := statusFailure(response.StatusCode)
	if errorCode.MatchString(response.Code) {
		f.Message += " (" + response.Code + ")"
	}
	return f
}
