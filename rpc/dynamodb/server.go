// Package dynamodb is the DynamoDB door. It translates the protocols of DynamoDB and DynamoDB Streams into a
// node's operations.
//
// A table is a collection whose schema holds the table's definition. An item is a document, TTL is a rule of the
// policy, and a stream is a range of the feed. The door knows nothing of expiry: the node's reads already leave
// out what has expired. It keeps only caches, so a client may switch to any member at any time.
//
// Start with the table of operations in operations.go. A write goes through write.go, change.go and retry.go, and
// a query through query.go, source.go and page.go.
//
// It is internal to the server and not for import: it may change in any release.
package dynamodb

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/node/metrics"
	"github.com/lapse/lapse/rpc/door"
)

const (
	contentType = "application/x-amz-json-1.0"
	// largestRequest is DynamoDB's bound.
	largestRequest = 16 << 20
	// maxGzipRatio is the most by which gzip can compress anything.
	maxGzipRatio = 1032
	// requestTimeout bounds the time to read a request, and separately the time to work on it. The SDKs wait for a
	// minute.
	requestTimeout = 25 * time.Second
)

type service struct {
	door.Config
	tables tableCache
	// methods has the metrics of each operation, by X-Amz-Target. unknown counts the requests for any other.
	methods map[string]*metrics.Method
	unknown *metrics.Method
}

// NewServer returns the door.
func NewServer(config door.Config) door.Server {
	s := &service{Config: config, methods: map[string]*metrics.Method{}, unknown: config.Requests.Method("dynamodb", "Unknown")}
	for target := range operations {
		s.methods[target] = config.Requests.Method("dynamodb", operationName(target))
	}
	server := door.HTTPServer(s, config.Logger)
	// The write timeout runs from the end of the headers, so it covers reading the body, the work, and writing the
	// reply.
	server.ReadTimeout, server.WriteTimeout = requestTimeout, 3*requestTimeout
	return server
}

func (s *service) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if isHealthCheck(req) {
		door.ServeHTTP(w, req, func(*admission.Request) ([]byte, error) { return nil, nil }, func([]byte, error) (int, []byte) { return s.health(w.Header()) })
		return
	}
	began, target := time.Now(), req.Header.Get("X-Amz-Target")
	serve := func(request *admission.Request) ([]byte, error) { return s.serve(request, req, target) }
	door.ServeHTTP(w, req, serve, func(reply []byte, err error) (int, []byte) {
		status, outcome := http.StatusOK, metrics.OK
		if err != nil {
			r := refusalOf(err)
			if reply, status, outcome = r.body(), r.status, r.outcome; outcome == metrics.Failed(errcode.Internal) {
				s.Logger.Error("a request to the DynamoDB door has failed", "operation", operationName(target), "error", err)
			}
		}
		method := s.methods[target]
		if method == nil {
			method = s.unknown
		}
		method.Answered(outcome, time.Since(began))

		header := w.Header()
		header.Set("Content-Type", contentType)
		header.Set("Content-Length", strconv.Itoa(len(reply)))
		header.Set("X-Amz-Crc32", strconv.FormatUint(uint64(crc32.ChecksumIEEE(reply)), 10))
		header.Set("X-Amzn-Requestid", rand.Text())
		if err == nil && operationName(target) == "DescribeLimits" {
			header.Set(dynamo.ClusterHeader, s.Node.ClusterID())
		}
		return status, reply
	})
}

func (s *service) serve(request *admission.Request, req *http.Request, target string) ([]byte, error) {
	if err := s.checkHeaders(req); err != nil {
		return nil, err
	}
	gzipped := strings.EqualFold(req.Header.Get("Content-Encoding"), "gzip")
	unpacked := req
	if gzipped && req.ContentLength >= 0 {
		// Memory is reserved for the most that the body can unpack to.
		unpacked = req.WithContext(req.Context())
		unpacked.ContentLength *= maxGzipRatio
	}
	if err := door.ReceiveHTTP(request, unpacked, largestRequest); err != nil {
		return nil, err
	}
	body, err := readBody(req)
	if request.EndAwaitClient(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(request.Context(req.Context()), requestTimeout)
	defer cancel()
	// The signature is parsed even without security, for the region that it names.
	signed, malformed := parseSignature(req)
	if s.Key != nil {
		if malformed != nil {
			return nil, malformed
		}
		if ctx, err = s.authenticate(ctx, req, body, signed); err != nil {
			return nil, err
		}
	}
	perform := operations[target]
	if perform == nil {
		return nil, unsupported(target)
	}
	if gzipped { // The signature is of the body as it was sent.
		if body, err = gunzip(body); err != nil {
			return nil, err
		}
	}
	return perform(&call{service: s, ctx: ctx, target: target, body: body, region: signed.region, host: req.Host, attempt: attemptOf(req.Header)})
}

// checkHeaders refuses a request that its headers show to be unacceptable, before its body is read.
func (s *service) checkHeaders(req *http.Request) error {
	kind, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	switch {
	case s.Key == nil && (req.Header["Origin"] != nil || req.Header["Sec-Fetch-Site"] != nil):
		// A browser sends one of these headers with every POST, and a page cannot prevent that. It does so after
		// DNS rebinding too, when the request does not look cross-site.
		return accessDenied.with("this cluster has no security, so it takes no requests from web pages")
	case req.Method != http.MethodPost || req.RequestURI != "/" || kind != contentType:
		return notDynamoDB.with("this is Lapse's DynamoDB endpoint, which takes a POST of %s to /; give its address to an AWS SDK", contentType)
	case req.ContentLength > largestRequest:
		return errTooLarge
	}
	return nil
}

var errTooLarge = tooLarge.with("a request has up to %d MiB", largestRequest>>20)

func readBody(req *http.Request) (body []byte, err error) {
	if req.ContentLength >= 0 {
		body = make([]byte, req.ContentLength)
		_, err = io.ReadFull(req.Body, body)
	} else {
		body, err = io.ReadAll(http.MaxBytesReader(nil, req.Body, largestRequest))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, errTooLarge
	} else if err != nil {
		return nil, unreadable.with("the request's body did not arrive whole: %v", err)
	}
	return body, nil
}

// gunzip decompresses a request's body. It fails if the result is larger than largestRequest.
func gunzip(packed []byte) (body []byte, _ error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(reader, largestRequest+1))
	}
	switch {
	case err != nil:
		return nil, unreadable.with("the request's Content-Encoding is gzip, but its body cannot be unpacked: %v", err)
	case len(body) > largestRequest:
		return nil, errTooLarge
	}
	return body, nil
}
