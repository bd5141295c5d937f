package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"
)

// An encrypted backup is a backup file inside an age file, so the age command can decrypt it too.

const (
	ageMagic = "age-encryption.org/"
	// secretKeyPrefix starts each key of an identity file.
	secretKeyPrefix = "AGE-SECRET-KEY-"
)

var (
	errEncrypted     = errors.New("it is encrypted; give --identity, with the file that holds the secret key of one of its recipients")
	errWrongIdentity = errors.New("it is encrypted, and not to any key in --identity; give the identity file of one of its recipients")
	// errCutOrDamaged covers both cases, because age reports the same authentication failure for a truncated file
	// as for a damaged one.
	errCutOrDamaged = errors.New("it is cut short or damaged")
)

// IsSecretKey reports whether text looks like an age secret key, which must not be repeated in a message.
func IsSecretKey(text string) bool { return strings.Contains(strings.ToUpper(text), secretKeyPrefix) }

// ParseRecipients parses age public keys, and checks that one file can be encrypted to all of them.
func ParseRecipients(keys []string) ([]age.Recipient, error) {
	recipients := make([]age.Recipient, len(keys))
	for i, key := range keys {
		var err error
		switch key = strings.TrimSpace(key); {
		case IsSecretKey(key):
			return nil, errors.New("that is a secret key; give its public key, which age-keygen -y prints")
		// This prefix marks a post-quantum hybrid key.
		case strings.HasPrefix(key, "age1pq1"):
			recipients[i], err = age.ParseHybridRecipient(key)
		default:
			recipients[i], err = age.ParseX25519Recipient(key) //nolint:staticcheck // Such keys are not post-quantum, but they are the ones that most people have.
		}
		if err != nil {
			return nil, fmt.Errorf("%.80q is not an age public key, which starts with age1; age-keygen makes one", key)
		}
	}
	if len(recipients) > 0 {
		if _, err := age.Encrypt(io.Discard, recipients...); err != nil {
			return nil, err
		}
	}
	return recipients, nil
}

// ParseIdentities parses the text of an identity file, as age-keygen writes it.
func ParseIdentities(text string) ([]age.Identity, error) {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	identities, err := age.ParseIdentities(strings.NewReader(strings.Join(lines, "\n")))
	if err != nil {
		// The library's error is left out, since it can quote part of a key.
		return nil, errors.New("it is not an identity file, whose lines are comments or whole keys that start with " + secretKeyPrefix +
			"; if a passphrase protects it, decrypt it with age -d")
	}
	return identities, nil
}

// Encrypt returns a writer that encrypts to one or more recipients. The caller must close it to complete the file.
// It also returns an identity that decrypts this file only, with which the caller can read it back.
func Encrypt(to io.Writer, recipients []age.Recipient) (io.WriteCloser, age.Identity, error) {
	first := &fileKeyRecorder{Recipient: recipients[0]}
	w, err := age.Encrypt(to, append([]age.Recipient{first}, recipients[1:]...)...)
	return w, age.NewInjectedFileKeyIdentity(first.fileKey), err
}

// fileKeyRecorder is a recipient that remembers the key of the file.
type fileKeyRecorder struct {
	age.Recipient
	fileKey []byte
}

func (r *fileKeyRecorder) WrapWithLabels(fileKey []byte) (_ []*age.Stanza, labels []string, _ error) {
	r.fileKey = slices.Clone(fileKey)
	if labelled, ok := r.Recipient.(age.RecipientWithLabels); ok {
		return labelled.WrapWithLabels(fileKey)
	}
	stanzas, err := r.Wrap(fileKey)
	return stanzas, nil, err
}

// Decrypt returns the backup inside an encrypted file. If the file is not encrypted, it returns its content as it is.
func Decrypt(file io.Reader, identities ...age.Identity) (io.Reader, error) {
	source := &errorRecorder{Reader: file}
	buffered := bufio.NewReader(source)
	head, _ := buffered.Peek(len(armor.Header)) // A read error is kept in source.err.
	var encrypted io.Reader = buffered
	switch {
	case source.err != nil:
		return nil, source.err
	case bytes.HasPrefix(head, []byte(armor.Header)):
		encrypted = armor.NewReader(buffered)
	// A file that ends partway through ageMagic counts as encrypted and cut short.
	case len(head) == 0 || !strings.HasPrefix(ageMagic, string(head[:min(len(head), len(ageMagic))])):
		return buffered, nil
	}
	if len(identities) == 0 {
		return nil, errEncrypted
	}
	plain, err := age.Decrypt(encrypted, identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, errWrongIdentity
	}
	if err != nil {
		return nil, cmp.Or(source.err, errCutOrDamaged)
	}
	return decrypted{plain, source}, nil
}

// errorRecorder remembers a failure to read the file, which would otherwise be taken for damage.
type errorRecorder struct {
	io.Reader
	err error
}

func (r *errorRecorder) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// decrypted reads the content of an age file, and explains its errors.
type decrypted struct {
	plain  io.Reader
	source *errorRecorder
}

func (d decrypted) Read(into []byte) (int, error) {
	n, err := d.plain.Read(into)
	if err != nil && err != io.EOF { //nolint:errorlint // Only io.EOF itself marks the authenticated end.
		err = cmp.Or(d.source.err, errCutOrDamaged)
	}
	return n, err
}
