package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/ttl"
)

func TestCertMakesASetAndTokensComeAndGo(t *testing.T) {
	dir, clock := filepath.Join(t.TempDir(), "certs"), ttl.NewManual(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	execute(t.Context(), t, nil, "cert", dir, "--hosts", "db.example.com:7400").fails(exitUsage, "without a port")
	execute(t.Context(), t, nil, "cert", dir, "--hosts", "db.example.com").shows("made a certificate", "db.example.com")
	config := server.Ephemeral(t.TempDir())
	// The certificate is not for that address.
	config.Certs, config.Time, config.HTTP = dir, clock, secondLoopback(t)
	s := must(server.Start(config))
	t.Cleanup(func() { must(0, s.Close()) })
	sh := shell{t: t, address: s.Address}
	t.Setenv("LAPSE_CA", filepath.Join(dir, "ca.crt"))
	sh.run("status").fails(exitUsage, "needs a token")
	t.Setenv("LAPSE_TOKEN_FILE", filepath.Join(dir, "root.token"))
	sh.run("token list --json").prints()
	execute(t.Context(), t, nil, "health", "--http", s.HTTPAddress, "--timeout=1m").prints("ready")

	for line, message := range map[string]string{
		"token create":                             "needs a --role",
		"token create --role owner":                "read, write or admin",
		"token create --role read --collections=":  "--collections is empty",
		"token create --role read --collections /": "cannot name a collection",
		"token create --role read --ttl 0":         "--ttl must be above zero",
		"token revoke root":                        "comes from the cluster key",
		"status --token secret":                    "ID:SECRET",
		"status --token a:b --token-file f":        "give one",
		"status --token-file missing":              "--token-file: no such file",
		"status --ca " + dir + "/cluster.key":      "holds no certificate",
	} {
		sh.run(line).fails(exitUsage, message)
	}
	made := sh.run("token create web --role write --collections sessions,app.* --ttl 1d")
	file := filepath.Join(t.TempDir(), "web.token")
	must(0, os.WriteFile(file, []byte("\ufeff"+strings.ReplaceAll(made.stdout, "\n", "\r\n")), 0o600))
	authority := string(must(os.ReadFile(filepath.Join(dir, "ca.crt"))))
	save := func(as encoding.Encoding, text string) string {
		name := filepath.Join(t.TempDir(), "saved")
		must(0, os.WriteFile(name, must(as.NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", "\r\n")))), 0o600))
		return name
	}
	for _, as := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM)} {
		sh.run("put sessions ada v --token-file", save(as, made.stdout), "--ca", save(as, authority)).shows()
	}
	sh.run("put sessions ada v --token-file", save(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), made.stdout)).shows()
	id, _, _ := strings.Cut(made.stdout, ":")
	sh.run("token list --json").prints(`{"id":"` + id + `","name":"web","role":"write","collections":["sessions","app.*"],` +
		`"created_at":"2030-01-01T00:00:00.000Z","expires_at":"2030-01-02T00:00:00.000Z","expired":false,"suspended":false}`)
	sh.run("put app.carts ada v --token-file", file).shows()
	sh.run("put carts ada v --token-file", file).fails(exitUsage, "needs the role write on carts")

	sh.run("token resume", id).prints("resumed " + id)
	sh.run("token resume --all").prints("resumed every token")
	sh.run("token resume nobody").fails(exitNo, "there is no token")
	sh.run("token resume --all", id).fails(exitUsage, "not both")

	clock.Advance(24 * time.Hour)
	sh.run("get app.carts ada --token-file", file).fails(exitUsage, "has expired")
	sh.run("token list").shows("expired")
	sh.run("token revoke", id).prints("revoked " + id)
	sh.run("token revoke", id).fails(exitNo, "there is no token")
}

// secondLoopback falls back on the first where there is only one, as on macOS.
func secondLoopback(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Log(err)
		return "127.0.0.1:0"
	}
	must(0, listener.Close())
	return "127.0.0.2:0"
}

func TestTokenWarnsOfAStarThatIsNoWildcard(t *testing.T) {
	t.Parallel()
	s, keys, _ := startSecured(t)
	create := func(collections string) outcome {
		return shell{t: t, address: s.Address}.run("token create --role read --collections", collections,
			"--token", keys.Root, "--ca", filepath.Join(keys.Dir, certs.AuthorityFile))
	}
	create("app.*,*.pub").says(exitDone, `in "*.pub", a * that is not at the end is no wildcard`)
	create("app.*").shows()
}
