package encryption

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/text/encoding/unicode"
)

const sampleKey = "+/8AAQIDBAUGBwgJCgsMDQ4PEBESExQVFhcYGRobHB0="

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	secret := must(base64.StdEncoding.DecodeString(sampleKey))
	inUTF16 := func(bom unicode.BOMPolicy) string {
		return must(unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(sampleKey + "\r\n"))
	}
	for _, text := range []string{
		sampleKey, sampleKey + "\n", sampleKey + "\r\n", "\ufeff" + sampleKey, "\n  " + sampleKey + " \n\n", strings.TrimSuffix(sampleKey, "="),
		inUTF16(unicode.UseBOM), inUTF16(unicode.IgnoreBOM), hex.EncodeToString(secret) + "\n", strings.ToUpper(hex.EncodeToString(secret)),
	} {
		if key, err := ParseKey([]byte(text)); err != nil || !bytes.Equal(key.secret, secret) {
			t.Errorf("%q gave %v, %v", text, key, err)
		}
	}
	for _, text := range []string{
		"", "\n", "correct horse battery staple 123", sampleKey[4:], sampleKey + "\n" + sampleKey, hex.EncodeToString(secret[:16]), string(secret),
	} {
		if _, err := ParseKey([]byte(text)); err == nil {
			t.Errorf("%q was taken for a key", text)
		}
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add([]byte(sampleKey))
	f.Add([]byte("\xff\xfe0\x000\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		key, err := ParseKey(file)
		if err != nil {
			return
		}
		if again, err := ParseKey(hex.AppendEncode(nil, key.secret)); err != nil || again.ID() != key.ID() {
			t.Fatalf("%q gave the key %x, which does not parse: %v", file, key.secret, err)
		}
	})
}

func TestOnlyTheSameKeyUnwraps(t *testing.T) {
	key, other, directory := must(ParseKey(NewKeyFile())), must(ParseKey(NewKeyFile())), NewDirectoryKey()
	wrapped := key.Wrap(directory)
	if bytes.Contains(wrapped, directory.secret) || !bytes.Equal(must(key.Unwrap(wrapped)).secret, directory.secret) {
		t.Error("the key was not wrapped, or came back changed")
	}
	if _, err := other.Unwrap(wrapped); err == nil || other.ID() == key.ID() {
		t.Error("another key passed for it")
	}
}

func TestSealedMessagesAreAuthenticated(t *testing.T) {
	key := NewDirectoryKey()
	sealed := key.NewSealer().Seal([]byte("message"), []byte("context"))
	reader := key.NewSealer()
	if got := must(reader.Open(sealed, []byte("context"))); string(got) != "message" {
		t.Fatalf("it opened as %q", got)
	}
	refused := func(s *Sealer, sealed []byte, context string) {
		t.Helper()
		if _, err := s.Open(sealed, []byte(context)); err == nil {
			t.Errorf("%x opened in the context %q", sealed, context)
		}
	}
	refused(reader, sealed, "another")
	refused(NewDirectoryKey().NewSealer(), sealed, "context")
	for i := range sealed {
		altered := bytes.Clone(sealed)
		altered[i] ^= 1
		refused(reader, altered, "context")
		refused(reader, sealed[:i], "context")
	}
}

func TestSealerChangesItsSaltWhenThatIsUsedUp(t *testing.T) {
	s := NewDirectoryKey().NewSealer()
	messages := map[sealSalt][]byte{}
	for range 2 * cachedSalts {
		sealed := s.Seal([]byte("message"), nil)
		messages[sealSalt(sealed)], s.left = sealed, 0
	}
	for _, sealed := range messages {
		must(s.Open(sealed, nil))
	}
	if len(messages) != 2*cachedSalts || len(s.derived) > cachedSalts {
		t.Errorf("it used %d salts, and keeps %d keys", len(messages), len(s.derived))
	}
}

// What has been stored must stay readable, so these values never change.
func TestStoredFormsStayReadable(t *testing.T) {
	const (
		id      = "da7e2811a369"
		wrapped = "ac50033b3e3b44ad4b67d73d91708d6f047ae04edbde762b5b7cd4b41208419b5ae7cdb6f2de0dbf349c432ca654309ccc6caf4f2f7577061239aac1"
		file    = "6c61707365006531d76a7dc7f530c045da29c455b2e3bc0cc6c6753f8b1c471c44c06e6d85111124174ed4579239713ee760a699849c0bbd65b212714bc7addb07757006ecfd"
		sealed  = "ec1f2f13acdb4049393c4b2f070e15c8cdced252327b744d6717d65b0c75a2f00680332a824e8b99cdf5f12f0d4fa2b6c2c63588"
	)
	key, disk := must(ParseKey([]byte(sampleKey))), vfs.NewMem()
	directory := must(key.Unwrap(must(hex.DecodeString(wrapped))))
	writeFile(t, disk, "a", must(hex.DecodeString(file)))
	content, entry := readFile(t, directory.FS(disk), "a"), must(directory.NewSealer().Open(must(hex.DecodeString(sealed)), []byte("head")))
	if key.ID() != id || string(content) != "the content of a table" || string(entry) != "an entry" {
		t.Errorf("the id is %s, the file holds %q, and the entry %q", key.ID(), content, entry)
	}
}
