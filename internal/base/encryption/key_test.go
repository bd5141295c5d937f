package encryption

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"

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
