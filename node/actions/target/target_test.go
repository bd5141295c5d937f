package target

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/model/action"
)

// standIn returns a Guard that resolves names from a table, and that records what it would dial and connects to nothing.
func standIn(names map[string][]string) (*Guard, *[]string) {
	g, dialled := NewGuard(), new([]string)
	g.Resolve = func(_ context.Context, host string) (ips []netip.Addr, _ error) {
		for _, ip := range names[host] {
			ips = append(ips, netip.MustParseAddr(ip))
		}
		return ips, nil
	}
	g.Dial = func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
		*dialled = append(*dialled, address.String())
		return nil, errors.New("the stand-in connects to nothing")
	}
	g.Interfaces = func() ([]net.Addr, error) {
		return []net.Addr{&net.IPNet{IP: net.IPv4(192, 0, 2, 1), Mask: net.CIDRMask(24, 32)}}, nil
	}
	g.AddOwn("0.0.0.0:7400", "")
	g.SetMembers(func() []string { return []string{"n2:7502", "127.0.0.1:7503", ""} })
	return g, dialled
}

func TestGuardDialsOnlyWhatIsAllowed(t *testing.T) {
	names := map[string][]string{"mixed": {"192.0.2.9", "169.254.0.9"}, "self": {"192.0.2.1"}, "n2": {"192.0.2.2"}, "shop": {"192.0.2.9"}}
	for address, want := range map[string]string{
		"169.254.0.9:80": "", "[fe80::9%25lo]:80": "", "[::ffff:169.254.0.9]:80": "", "[64:ff9b::a9fe:9]:80": "", "[fd00:ec2::9]:80": "", "224.0.0.9:80": "",
		"mixed:80": "", "127.0.0.1:7400": "", "127.9.9.9:7400": "", "[::1]:7400": "", "0.0.0.0:7400": "", "self:7400": "", "127.0.0.1:07400": "",
		"n2:7502": "", "192.0.2.2:7400": "", "[::1]:7503": "",
		"127.0.0.1:8080": "127.0.0.1:8080", "self:8080": "192.0.2.1:8080", "n2:8080": "192.0.2.2:8080", "shop:7400": "192.0.2.9:7400",
	} {
		g, dialled := standIn(names)
		u, err := url.Parse("http://" + address)
		if err != nil {
			t.Fatal(err)
		}
		if err := g.Check(t.Context(), u); (err != nil) != (want == "") {
			t.Errorf("the check of %s: %v", address, err)
		}
		err = NewWebhook(g, u.String()+"/secret-path", nil).Post(t.Context(), "id", nil)
		if got := strings.Join(*dialled, " "); got != want || err == nil || strings.Contains(err.Error(), "secret-path") {
			t.Errorf("a webhook to %s dialled %q: %v", address, got, err)
		}
	}
}

func TestGuardCoversS3AndANameThatChanges(t *testing.T) {
	names := map[string][]string{"store": {"192.0.2.9"}}
	g, dialled := standIn(names)
	b, err := OpenBucket(g, action.Location{Bucket: "bucket", Endpoint: "http://store:9000"}, "id:secret")
	if err != nil || g.Check(t.Context(), b.Endpoint) != nil {
		t.Fatal(err)
	}
	names["store"] = []string{"169.254.0.9"}
	for _, err := range []error{b.Put(t.Context(), "private-name", nil), b.Delete(t.Context(), "private-name")} {
		if err == nil || !strings.Contains(err.Error(), "link-local") || strings.Contains(err.Error(), "private-name") || len(*dialled) > 0 {
			t.Errorf("dialled %q: %v", *dialled, err)
		}
	}
}

func TestErrorQuotesNothingOfAnAnswer(t *testing.T) {
	for _, answer := range []string{
		"POST /private HTTP/1.1\r\n\r\n",
		"HTTP/1.1 400 Bad Request\r\nprivate\r\n\r\n",
		"HTTP/1.1 302 Found\r\nLocation: /private%zz\r\nContent-Length: 0\r\n\r\n",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err == nil {
				_, err = conn.Write([]byte(answer))
				err = errors.Join(err, conn.Close())
			}
			if err != nil {
				t.Error(err)
			}
		}))
		if err := NewWebhook(NewGuard(), server.URL, nil).Post(t.Context(), "id", nil); err == nil || strings.Contains(err.Error(), "private") {
			t.Errorf("the answer %q gave: %v", answer, err)
		}
		server.Close()
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			t.Error("a redirect was followed")
		}
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	}))
	defer server.Close()
	b, err := OpenBucket(NewGuard(), action.Location{Bucket: "bucket", Endpoint: server.URL}, "id:secret")
	if err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{NewWebhook(NewGuard(), server.URL, nil).Post(t.Context(), "id", nil), b.Put(t.Context(), "a", nil), b.Delete(t.Context(), "a")} {
		if err == nil || !strings.Contains(err.Error(), "HTTP 307") {
			t.Errorf("got %v", err)
		}
	}
}

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for header, want := range map[string]time.Duration{
		"3": 3 * time.Second, "Tue, 01 Jan 2030 00:00:09 GMT": 9 * time.Second, "18446744073709551615": maxRetryAfter,
		"Mon, 01 Jan 2029 00:00:00 GMT": 0, "-1": 0, "soon": 0, "": 0,
	} {
		if got := retryAfter(header, now); got != want {
			t.Errorf("%q gives %v", header, got)
		}
	}
}

func TestNoFileIsWrittenOutsideTheDirectory(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	for _, dir := range []string{outside, root + "-other", filepath.Dir(root)} {
		if _, err := OpenDirectory(root, dir); err == nil {
			t.Errorf("%s was accepted", dir)
		}
	}
	d, err := OpenDirectory(root, filepath.Join(root, "link"))
	if err = errors.Join(err, os.Symlink(outside, filepath.Join(root, "link"))); err != nil {
		t.Fatal(err)
	}
	err = d.Put(t.Context(), "c/file", nil)
	if entries, _ := os.ReadDir(outside); err == nil || len(entries) > 0 {
		t.Errorf("a link was followed: %v, %v", entries, err)
	}
}

func TestUntrustedCertificateIsRefused(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request has arrived") }))
	defer server.Close()
	if err := NewWebhook(NewGuard(), server.URL, nil).Post(t.Context(), "id", nil); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyS3SaysThatAnObjectDoesNotExist(t *testing.T) {
	for body, deleted := range map[string]bool{
		"<Error><Code>NoSuchKey</Code></Error>": true, "<Error><Code>NoSuchBucket</Code></Error>": false, "404 page not found": false, "": false,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, http.StatusNotFound) }))
		bucket, err := OpenBucket(NewGuard(), action.Location{Bucket: "files", Endpoint: server.URL}, "test-id:test-secret")
		if err != nil {
			t.Fatal(err)
		}
		if err := bucket.Delete(t.Context(), "key"); (err == nil) != deleted {
			t.Errorf("a 404 with %q gave: %v", body, err)
		}
		bucket.Close()
		server.Close()
	}
}

func TestHTTPSAtAPortWithoutTLSSaysSo(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	err := NewWebhook(NewGuard(), strings.Replace(server.URL, "http", "https", 1), nil).Post(t.Context(), "id", nil)
	if err == nil || !strings.Contains(err.Error(), "TLS") && !strings.Contains(err.Error(), "HTTPS") {
		t.Errorf("got %v", err)
	}
}
