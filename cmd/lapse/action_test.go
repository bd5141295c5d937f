package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/lapse/lapse/internal/base/certs"
	"github.com/lapse/lapse/internal/server"
)

// actionShell starts a node on the real clock, whose feeds are trimmed and tidied four times a second.
func actionShell(t *testing.T, tune ...func(*server.Config)) (shell, *server.Server) {
	config := server.Ephemeral(t.TempDir())
	config.Feed.Age = time.Second
	for _, change := range tune {
		change(&config)
	}
	s := must(server.Start(config))
	t.Cleanup(func() { must(0, s.Close()) })
	return shell{t: t, address: s.Address}, s
}

func keepFeeds(c *server.Config) { c.Feed.Age = time.Hour }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// awaits runs a command until its output has each of parts.
func (s shell) awaits(line string, parts ...string) {
	s.t.Helper()
	eventually(s.t, line+" to show "+strings.Join(parts, " "), func() bool {
		out := s.run(line).stdout
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(out, part) })
	})
}

// receiver is a webhook's target, which verifies each request with the library of Standard Webhooks.
type receiver struct {
	url    string
	status atomic.Int32

	mu       sync.Mutex
	verifier *standardwebhooks.Webhook
	bodies   []string
}

func newReceiver(t *testing.T) *receiver {
	r := &receiver{}
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		if status := r.status.Load(); status != 0 || err != nil {
			w.WriteHeader(max(int(status), http.StatusBadRequest))
		} else if err := r.verifier.Verify(body, request.Header); err != nil {
			t.Errorf("the signature: %v", err)
		} else {
			r.bodies = append(r.bodies, string(body))
		}
	}))
	t.Cleanup(s.Close)
	r.url = s.URL
	return r
}

// trust takes the secret from the output of action create --json, and returns it.
func (r *receiver) trust(created outcome) string {
	var out struct{ Secret string }
	created.shows(`"secret":"whsec_`)
	must(0, json.Unmarshal([]byte(created.stdout), &out))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verifier = must(standardwebhooks.NewWebhook(out.Secret))
	return out.Secret
}

func (r *receiver) received() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(slices.Values(r.bodies))
}

func TestWebhookGetsWhatWatchPrintsForRemovalsThatTimeCaused(t *testing.T) {
	t.Parallel()
	sh, _ := actionShell(t, keepFeeds)
	r := newReceiver(t)
	sh.run("collection set c --feed values").shows()
	r.trust(sh.run("action create c hook --json --webhook", r.url))
	for _, line := range []string{`put c gone {"a":1}`, "put c orphan v --parent c/gone", "del c gone", `put c cart {"item":"<é>"}`, "put c line v --parent c/cart", "touch c cart --ttl 1ms"} {
		sh.run(line).says(exitDone, "")
	}
	sh.awaits("action show c hook --json", `"delivered":2,`, `"lag":0,`)
	watched := strings.Split(strings.TrimSpace(sh.run("watch c --from 0 --no-follow --json --only expired,cascade").has(`"orphan"`).stdout), "\n")
	watched = slices.DeleteFunc(watched, func(line string) bool { return strings.Contains(line, "orphan") })
	if slices.Sort(watched); !slices.Equal(r.received(), watched) {
		t.Errorf("the webhook got\n%q, and a watch\n%q", r.received(), watched)
	}
	sh.run("consumer list --json").prints()
	sh.run("consumer remove c hook").fails(exitUsage, "is an action")
	sh.run("action remove c hook").prints("removed the action hook of c")
	sh.run("audit").shows("action-create", "webhook "+r.url, "action-remove")
}

func TestFailingWebhookKeepsBodiesOnlyUntilItHasDeliveredThem(t *testing.T) {
	t.Parallel()
	sh, _ := actionShell(t)
	r := newReceiver(t)
	r.status.Store(http.StatusServiceUnavailable)
	r.trust(sh.run("action create c hook --json --only expiring,expired --webhook", r.url))
	sh.run("collection show c --json").shows(`"old_images_for":["action"]`)
	sh.run("collection show c").shows("old for the events of its actions")
	sh.run("collection set c --feed keys").fails(exitUsage, "lapse action remove")
	sh.run("collection set c --notice 1h").shows()
	sh.run("put c k first").shows()
	sh.run("put c k second --ttl 300ms").shows()
	sh.awaits("status --json", `"state":"failing"`, "HTTP 503", `"kind":"action","name":"c/hook"`)
	sh.run("action pause c hook").shows("paused")
	sh.run("status").shows("is paused by an operator")
	sh.run("action retry c hook").fails(exitNo, "lapse action resume")
	sh.awaits("watch c --from 0 --no-follow --json", `"cause":"expired"`)
	sh.run("policy pause c").says(exitDone, "") // The feed is then not trimmed by age.
	r.status.Store(0)
	sh.run("action resume c hook").shows("resumed")
	sh.awaits("action list c --json", `"state":"running"`, `"delivered":2,`)
	if got := strings.Join(r.received(), ""); strings.Count(got, `"old":"second"`) != 2 || !strings.Contains(got, `"cause":"expiring"`) {
		t.Errorf("the webhook got %s", got)
	}
	eventually(t, "the bodies to be discarded", func() bool {
		out := sh.run("watch c --from 0 --no-follow --json").has(`"cause":"expired"`).stdout
		return !strings.Contains(out, "first") && !strings.Contains(out, "second")
	})
}

func TestActionThatTheFeedOutrunsStopsUntilTheLossIsAccepted(t *testing.T) {
	t.Parallel()
	sh, _ := actionShell(t, func(c *server.Config) { c.Feed.Bytes, c.Feed.UnreadBytes = 1<<10, 2<<10 })
	r := newReceiver(t)
	r.status.Store(http.StatusBadRequest)
	r.trust(sh.run("action create c hook --json --only put --webhook", r.url))
	sh.run("put c lost", strings.Repeat("x", 4<<10)).shows()
	sh.run("put c kept v").shows()
	sh.awaits("status", "has stopped", "--accept-loss")
	sh.run("action resume c hook").fails(exitNo, "--accept-loss")
	r.status.Store(0)
	sh.run("action resume c hook --accept-loss").shows()
	sh.awaits("action show c hook --json", `"state":"running"`, `"lag":0,`)
	if got := r.received(); len(got) != 1 || !strings.Contains(got[0], "kept") {
		t.Errorf("the webhook got %.200q", got)
	}
}

func TestBadActionIsRefused(t *testing.T) {
	t.Parallel()
	sh, s := actionShell(t)
	sh = sh.reading("id:secret")
	sh.run("collection set plain --feed keys").shows()
	const s3 = "s3://bucket/p?endpoint=http://127.0.0.1:1"
	for flags, message := range map[string]string{
		"":                                                                   "give one of --webhook",
		"--webhook a --archive b":                                            "exclude each other",
		"--webhook ftp://a":                                                  "http:// or https://",
		"--webhook http://u:p@127.0.0.1:1":                                   "a user or a password",
		"--webhook http://127.0.0.1:99999":                                   "port must be",
		"--webhook http://" + s.HTTPAddress:                                  "a port of Lapse itself",
		"--webhook http://127.0.0.1 --only x":                                "is not a cause",
		"--webhook http://127.0.0.1:1 --s3-key-file -":                       "takes no credentials",
		"--archive file:///tmp":                                              "--archive-dir",
		"--archive file://tmp/a":                                             "three slashes",
		"--archive s3://B --s3-key-file -":                                   "cannot name a bucket",
		"--archive s3://bucket/../a --s3-key-file -":                         "the prefix must be",
		"--archive s3://bucket?x=1 --s3-key-file -":                          "only the parameters",
		"--s3-key-file - --only expiring --archive " + s3:                    "only removals",
		"--s3-key-file - --delete-object " + s3:                              "go together",
		"--s3-key-file - --archive s3://bucket?endpoint=http://" + s.Address: "a port of Lapse itself",
	} {
		sh.run("action create c a "+flags).fails(exitUsage, message)
	}
	sh.run("action create plain a --webhook http://127.0.0.1:1").fails(exitUsage, "--keys-only")
	sh.run("action list --json").prints()
	sh.run("action show c a").fails(exitNo, "has no action")
	sh.run("action create plain a --keys-only --webhook http://127.0.0.1:1").says(exitDone, "not shown again").has("whsec_")
	sh.run("action create plain a --keys-only --webhook http://127.0.0.1:1").fails(exitNo, "already has")
}

func TestActionMayNotReachTheClientPortOfAnotherMember(t *testing.T) {
	t.Parallel()
	sh, _ := actionShell(t)
	sh.awaits("member list --json", `"role":"leader"`, `"gossip_address":"127.`)
	gossip := regexp.MustCompile(`"gossip_address":"([^"]+)"`).FindStringSubmatch(sh.run("member list --json").stdout)[1]
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	must(0, free.Close())
	_, other := actionShell(t, func(c *server.Config) {
		c.Name, c.Cluster.Join, c.HTTP = "other", []string{gossip}, free.Addr().String()
	})
	sh.awaits("member list --json", `{"name":"other","voter":true`)
	sh.run("action create c a --webhook http://"+other.HTTPAddress).fails(exitUsage, "a port of Lapse itself")
}

// objectStore is an S3 server on loopback with one bucket, called files.
type objectStore struct {
	*s3mem.Backend
	url  string
	down atomic.Bool
}

func newObjectStore(t *testing.T, objects ...string) *objectStore {
	o := &objectStore{Backend: s3mem.New()}
	must(0, o.CreateBucket("files"))
	for _, key := range objects {
		must(o.PutObject("files", key, map[string]string{}, strings.NewReader("x"), 1, nil))
	}
	handler := gofakes3.New(o.Backend).Server()
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if o.down.Load() || !strings.Contains(r.Header.Get("Authorization"), "Credential=test-id/") {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	o.url = s.URL
	return o
}

func (o *objectStore) keys() (keys []string) {
	for _, object := range must(o.ListBucket("files", nil, gofakes3.ListBucketPage{})).Contents {
		keys = append(keys, object.Key)
	}
	return keys
}

func (o *objectStore) holds(t *testing.T, want ...string) {
	if t.Helper(); !slices.Equal(o.keys(), want) {
		t.Errorf("the bucket has %q, want %q", o.keys(), want)
	}
}

func TestArchiveIsAcknowledgedOnceStoredAndImportReadsItBack(t *testing.T) {
	dir, store := t.TempDir(), newObjectStore(t)
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "test-id", "AWS_SECRET_ACCESS_KEY": "", "AWS_SESSION_TOKEN": ""} {
		t.Setenv(name, value)
	}
	sh, _ := actionShell(t, keepFeeds, func(c *server.Config) { c.Actions.Dir = dir })
	sh.run("action create c s3 --archive s3://files/old?endpoint="+store.url).fails(exitUsage, "no credentials for S3")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
	store.down.Store(true)
	sh.run("action create c s3 --archive s3://files/old?endpoint=" + store.url).shows("the feed keeps those")
	sh.run("action create c disk --archive file://" + dir).shows()
	sh.run("action create .. disk --archive file://" + dir).shows()
	for _, line := range []string{`put c doc {"at":{"$date":"2020-01-01T00:00:00Z"}} --ttl 1ms`, "put c \xff \xfe --ttl 1ms", "put .. other v --ttl 1ms", "put c live v"} {
		sh.run(line).says(exitDone, "")
	}
	sh.awaits("action show c s3 --json", `"state":"failing"`, `"delivered":0,`)
	store.down.Store(false)
	sh.run("action retry c s3").shows()
	sh.awaits("action show c s3 --json", `"state":"running"`, `"delivered":2,`)
	sh.awaits("action show c disk --json", `"delivered":2,`)
	sh.run("put c later v --ttl 1ms").says(exitDone, "")
	sh.awaits("action show c disk --json", `"delivered":3,`)
	sh.awaits("action show .. disk --json", `"delivered":1,`)

	sh.run("import back", dir).fails(exitUsage, "give the directory of one collection")
	sh.run("import back", filepath.Join(dir, "c")).shows("3 written")
	sh.run("scan back --json").shows(`{"key":"doc","value":{"at":{"$date":"2020-01-01T00:00:00`, `"key_base64":"/w==","value_base64":"/g=="`, `"expires_at":null`)
	key := store.keys()[0]
	if matched, _ := filepath.Match("old/c/20[0-9][0-9]/[01][0-9]/[0-3][0-9]/*.jsonl.gz", key); !matched {
		t.Errorf("the object is called %s", key)
	}
	object := must(io.ReadAll(must(store.GetObject("files", key, nil)).Contents))
	sh.reading(string(object)).run("import again - --ttl 1h").shows(" written, 0 already expired, 0 refused")
	sh.run("get again doc").shows("expires in")
}

func TestObjectIsDeletedOnlyWithinThePrefixAndOnceNoRecordNamesIt(t *testing.T) {
	t.Parallel()
	store := newObjectStore(t, "private/key", "up/a b+?#%2F", "up/rescued", "up/url")
	sh, _ := actionShell(t, keepFeeds)
	sh.reading("test-id:test-secret\n").run("action create c clean --field file.key --s3-key-file - --delete-object s3://files/up?endpoint=" + store.url).shows()
	sh.run("policy pause c").says(exitDone, "")
	for key, value := range map[string]string{
		"a": `"up/a b+?#%2F"`, "b": `"s3://files/up/url"`, "missing": `"up/never"`, "none": "null", "rescued": `"up/rescued"`,
		"outside": `"private/key"`, "dots": `"up/../private/key"`, "number": "7",
	} {
		sh.run("put c --ttl 1ms", key, `{"name":"`+key+`","file":{"key":`+value+`}}`).says(exitDone, "")
	}
	sh.awaits("scan c --count", "0")
	sh.run(`rescue c --ttl 1h --where {"name":"rescued"}`).says(exitDone, "")
	sh.run("policy resume c").says(exitDone, "")
	sh.awaits("action show c clean --json", `"delivered":3,`, `"skipped":3,`, `"lag":0,`, "nothing was deleted for revision")
	store.holds(t, "private/key", "up/rescued")
}

func TestUnsetOfAnotherFieldDeletesNoObject(t *testing.T) {
	t.Parallel()
	store := newObjectStore(t, "kept", "unset")
	sh, _ := actionShell(t, keepFeeds)
	sh.reading("test-id:test-secret").run("action create c clean --only unset --field f --s3-key-file - --delete-object s3://files?endpoint=" + store.url).shows()
	sh.run("action pause c clean").shows()
	sh.run("policy set c --name ip --unset ip,ip_until --field ip_until").says(exitDone, "")
	sh.run("policy set c --name file --unset f,f_until --field f_until").says(exitDone, "")
	until := `{"$date":"` + time.Now().Add(time.Second).UTC().Format("2006-01-02T15:04:05.000Z") + `"}`
	sh.run(`put c a {"f":"kept","ip":"x","ip_until":` + until + `}`).shows()
	sh.run(`put c b {"f":"unset","f_until":` + until + `}`).shows()
	sh.awaits("watch c --from 0 --no-follow --only unset --json", `"key":"a"`, `"key":"b"`)
	sh.run("del c a").says(exitDone, "") // No record names the object now, but the action does not take deletes.
	sh.run("action resume c clean").shows()
	sh.awaits("action show c clean --json", `"lag":0,`)
	store.holds(t, "kept")
}

func TestEraseLetsObjectsBeDeletedBeforeItRedacts(t *testing.T) {
	t.Parallel()
	store, dir := newObjectStore(t, "child-object", "expired-object", "kept", "live-object"), t.TempDir()
	sh, _ := actionShell(t, keepFeeds, func(c *server.Config) { c.Dir = dir })
	sh.run("collection set c --feed values").shows()
	sh.reading("test-id:test-secret").run("action create c clean --field f --s3-key-file - --delete-object s3://files?endpoint=" + store.url).shows()
	store.down.Store(true)
	sh.run(`put c person-ada {"f":"expired-object"} --ttl 1ms`).says(exitDone, "")
	sh.awaits("action list --json", `"state":"failing"`)
	sh.run(`put c person-ada {"f":"live-object"}`).shows()
	sh.run(`put c person-note {"f":"child-object"} --parent c/person-ada`).shows()
	sh.run("action pause c clean").shows()
	sh.run("erase c person-ada").says(exitNo, "resume it or remove it")
	sh.run("get c person-ada").shows()
	store.down.Store(false)
	sh.run("action resume c clean").shows()
	sh.awaits("action list --json", `"delivered":1,`, `"lag":0,`)

	// The records go while S3 is down, so the erase ends without a receipt. No reader gets what is kept for the action.
	store.down.Store(true)
	sh.run("erase c person-ada --timeout 1s").says(exitUnreachable, "")
	sh.run("get c person-ada").fails(exitNo, "")
	watched := sh.run("watch c --from 0 --no-follow --json").has(`"cause":"deleted"`)
	watched.require(!strings.Contains(watched.stdout, "person") && !strings.Contains(watched.stdout, "object"), "only redacted events")
	store.holds(t, "child-object", "kept", "live-object")
	store.down.Store(false)
	sh.run("erase c person-ada --json").shows(`"erased":0`)
	store.holds(t, "kept")
	requireNotOnDisk(t, dir, "person-ada", "person-note", "live-object", "child-object", "expired-object")
}

func TestUnfinishedEraseHoldsUpNoEraseOfAnotherCollection(t *testing.T) {
	t.Parallel()
	store := newObjectStore(t, "object")
	sh, _ := actionShell(t, keepFeeds)
	sh.reading("test-id:test-secret").run("action create files clean --field f --s3-key-file - --delete-object s3://files?endpoint=" + store.url).shows()
	sh.run(`put files a {"f":"object"}`).shows()
	sh.run("put people ada v").shows()
	store.down.Store(true)
	sh.run("erase files a --timeout 1s").says(exitUnreachable, "")
	sh.awaits("action list --json", `"state":"failing"`)
	sh.run("collection drop files").shows()
	sh.run("erase people ada --json").shows(`"erased":1`)
	sh.run("erase files a --timeout 1s").says(exitUnreachable, "")
}

func TestEraseByHTTPWaitsForAnActionThatIsBehind(t *testing.T) {
	t.Parallel()
	store := newObjectStore(t, "object")
	sh, s := actionShell(t, keepFeeds)
	sh.reading("test-id:test-secret").run("action create c clean --field f --s3-key-file - --delete-object s3://files?endpoint=" + store.url).shows()
	sh.run(`put c a {"f":"object"}`).shows()
	store.down.Store(true)
	// One call of the node waits for three seconds.
	defer time.AfterFunc(4*time.Second, func() { store.down.Store(false) }).Stop()
	response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+s.HTTPAddress+"/v1/collections/c/erase/a", nil)))) //nolint:bodyclose // It is closed below.
	defer func() { must(0, response.Body.Close()) }()
	if reply := string(must(io.ReadAll(response.Body))); response.StatusCode != http.StatusOK || !strings.Contains(reply, `"erased":1,`) {
		t.Errorf("the reply is %d %s", response.StatusCode, reply)
	}
	store.holds(t)
}

func TestArchiveOfACollectionWhoseEncodedNameIsTooLongForADirectory(t *testing.T) {
	t.Parallel()
	dir, name := t.TempDir(), strings.Repeat("語", 85)
	sh, _ := actionShell(t, keepFeeds, func(c *server.Config) { c.Actions.Dir = dir })
	sh.run("action create " + name + " disk --archive file://" + dir).shows()
	sh.run("put "+name+" k v --ttl 1ms").says(exitDone, "")
	sh.awaits("action list --json", `"delivered":1,`)
}

func requireNotOnDisk(t *testing.T, dir string, texts ...string) {
	t.Helper()
	must(0, filepath.WalkDir(dir, func(name string, _ os.DirEntry, _ error) error {
		content, _ := os.ReadFile(name) // A directory, or a file that has just been removed, has no content.
		for _, text := range texts {
			if bytes.Contains(content, []byte(text)) {
				t.Errorf("%s has %q", name, text)
			}
		}
		return nil
	}))
}

func TestSecretsAreSealedAndARestoredActionIsPaused(t *testing.T) {
	t.Parallel()
	keys, dir, backup := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "backup")
	must(certs.Make(keys, nil, time.Hour))
	ca := "--ca " + filepath.Join(keys, certs.AuthorityFile)
	root := " " + ca + " --token-file " + filepath.Join(keys, certs.RootTokenFile)
	sh, _ := actionShell(t, keepFeeds, func(c *server.Config) { c.Certs, c.Dir = keys, dir })
	r := newReceiver(t)
	r.status.Store(http.StatusServiceUnavailable)
	secret := r.trust(sh.run("action create c hook --json --webhook " + r.url + "/private-path" + root))
	sh.reading("test-id:plain-secret").run("action create other s3 --s3-key-file - --archive s3://files?endpoint=http://127.0.0.1:1" + root).shows()
	requireNotOnDisk(t, dir, "plain-secret", secret, string(must(base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_")))))

	var made struct{ Token string }
	must(0, json.Unmarshal([]byte(sh.run("token create --role read --json"+root).stdout), &made))
	reader := filepath.Join(t.TempDir(), "token")
	must(0, os.WriteFile(reader, []byte(made.Token), 0o600))
	sh.run("action list c --json " + ca + " --token-file " + reader).shows(`"target":"` + r.url + `"`)

	sh.run("put c k v --ttl 1ms"+root).says(exitDone, "")
	sh.awaits("action list c --json"+root, "/private-path", `"state":"failing"`)
	sh.run("backup "+backup+root).says(exitDone, "")
	sh.run("action remove c hook" + root).shows()
	restored := filepath.Join(t.TempDir(), "data")
	offlineCommand(t, "restore", backup, "--data", restored).says(exitDone, "").has("lapse action resume")
	sh, _ = actionShell(t, keepFeeds, func(c *server.Config) { c.Certs, c.Dir = keys, restored })
	sh.run("action show c hook" + root).shows("paused by a restore")
	r.status.Store(0)
	sh.run("action resume c hook" + root).shows()
	eventually(t, "the event from before the backup", func() bool { return len(r.received()) > 0 })
}
