package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/limit"
)

const valueHelp = `A VALUE that starts with { is a JSON document and must parse, unless --raw is
given. A JSON object is also a document if white space or a byte-order mark
comes before it, in UTF-8 or UTF-16. Anything else is opaque bytes. A VALUE of -
is read from standard input.`

// decodeText converts data that begins with a byte-order mark to UTF-8, and returns other data as it is.
func decodeText(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // Neither decoder fails on whole input.
	return text
}

// asDocument returns the JSON of a VALUE, or false if the VALUE is opaque bytes.
func asDocument(data []byte) (json.RawMessage, bool) {
	if bytes.HasPrefix(data, []byte("{")) {
		return data, true
	}
	// An object with a duplicate field name still counts as a document, so that the client refuses it as it would any
	// other.
	text := jsontext.Value(decodeText(data))
	return json.RawMessage(text), text.Kind() == '{' && text.IsValid(jsontext.AllowDuplicateNames(true))
}

// inputBytes returns an argument, or standard input in place of "-".
func (s *session) inputBytes(ctx context.Context, argument string) ([]byte, error) {
	if argument != "-" {
		return []byte(argument), nil
	}
	data, err := readInterruptibly(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(s.InOrStdin(), limit.Message+1)) })
	switch {
	case errors.Is(err, errInterrupted):
		return nil, exitError{exitUsage, errors.New("interrupted while reading standard input; nothing was written")}
	case err != nil:
		return nil, exitError{exitUsage, fmt.Errorf("cannot read standard input: %w", err)}
	case len(data) > limit.Message:
		return nil, exitError{exitUsage, fmt.Errorf("standard input is too long: the limit for a body is %d MiB", limit.Body>>20)}
	}
	return data, nil
}

// readInterruptibly returns what read returns, or errInterrupted if ctx ends first. A read of a terminal cannot be
// cancelled, so an interrupt leaves it to end with the process.
func readInterruptibly(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, errInterrupted
	case err := <-done:
		return data, err
	}
}

// writesValue is withAction for a command whose last argument is a VALUE. It adds --raw, reads and checks the VALUE,
// connects, calls write, and prints the record.
func (s *session) writesValue(write func(ctx context.Context, args []string, value any) (client.Record, error)) *cobra.Command {
	raw := s.Flags().Bool("raw", false, "store VALUE as opaque bytes, even if it is JSON or starts with {")
	s.Long = s.Short + ".\n\n" + valueHelp
	return s.withAction(func(ctx context.Context, args []string) error {
		data, err := s.inputBytes(ctx, args[len(args)-1])
		if err == nil && !*raw {
			err = checkIntended(args[len(args)-1], data)
		}
		if err == nil {
			err = s.dial(ctx)
		}
		if err != nil {
			return err
		}
		var value any = data
		text, isDocument := asDocument(data)
		if isDocument = isDocument && !*raw; isDocument {
			value = text
		}
		record, err := write(ctx, args, value)
		switch problem := whyNotJSON(data); {
		case isDocument && errors.Is(err, client.ErrInvalid) && !json.Valid(text) && problem != "":
			return fmt.Errorf("%w; %s, or give --raw to store it as bytes", err, problem)
		case isDocument && errors.Is(err, client.ErrInvalid) && !json.Valid(text):
			return fmt.Errorf("%w; to store it as bytes, give --raw", err)
		}
		return s.written(args[0], record, err)
	})
}

// checkIntended refuses a VALUE that is more likely a mistake than bytes to store.
func checkIntended(argument string, data []byte) error {
	if argument == "-" && len(data) == 0 {
		return exitError{exitUsage, errors.New("standard input was empty, so nothing was written; to store an empty body, give --raw")}
	}
	if _, isDocument := asDocument(data); !isDocument && whyNotJSON(data) != "" {
		return exitError{exitUsage, fmt.Errorf("the value looks like a JSON object, but %s, or give --raw to store it as bytes", whyNotJSON(data))}
	}
	return nil
}

// objectStart matches text that begins like a JSON object: a { and then a " or a }. Before the { it allows lines that
// start with // or with a code fence (\x60 is a backquote), and then single quotes and white space.
var objectStart = regexp.MustCompile(`^(\s*(//|\x60{3}).*\n)*['\s]*\{\s*["}]`)

// whyNotJSON explains why data that looks like a JSON object is not read as one, and what to do. It returns "" for
// any other data.
func whyNotJSON(data []byte) string {
	const maxHeadBytes = 4 << 10
	head := decodeText(data[:min(len(data), maxHeadBytes)])
	// With the zero bytes removed, the start of UTF-32, or of UTF-16 without a byte-order mark, reads as ASCII.
	plain := bytes.TrimPrefix(bytes.ReplaceAll(head, []byte{0}, nil), []byte("\xfe\xff"))
	switch {
	case !objectStart.Match(plain):
		return ""
	case bytes.IndexByte(head[:min(len(head), 4)], 0) >= 0:
		return "it is UTF-32, or UTF-16 without a byte-order mark; convert it to UTF-8"
	case data[0] == '{':
		// asDocument takes this for a document, so the client reports what is wrong with it.
		return ""
	case head[0] == '\'':
		return "it starts with a quote that the shell left in; remove the quotes"
	case head[0] == '/' || head[0] == '`':
		return "it starts with a comment or a code fence; remove that"
	}
	return "it is not valid JSON; correct it"
}
