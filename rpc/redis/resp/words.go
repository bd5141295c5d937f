package resp

import (
	"strconv"
	"strings"
)

const (
	spaces        = " \t\r"
	errUnbalanced = ProtocolError("unbalanced quotes in request")
)

// escapes has the bytes that a backslash and a letter stand for between double quotes.
var escapes = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', 'b': '\b', 'a': '\a'}

// splitWords splits an inline command into its arguments. As in redis-cli, an argument may end with a part in single
// or double quotes.
func splitWords(line string) (words []string, _ error) {
	for line = strings.TrimLeft(line, spaces); line != ""; line = strings.TrimLeft(line, spaces) {
		end := strings.IndexAny(line, spaces+`"'`)
		if end < 0 {
			return append(words, line), nil
		}
		word := line[:end]
		if line = line[end:]; line[0] == '"' || line[0] == '\'' {
			quoted, rest, closed := unquote(line)
			if !closed || rest != "" && !strings.Contains(spaces, rest[:1]) {
				return nil, errUnbalanced
			}
			word, line = word+quoted, rest
		}
		words = append(words, word)
	}
	return words, nil
}

// unquote returns the text between the quote that begins line and the one that closes it, and the rest of the line.
func unquote(line string) (text, rest string, closed bool) {
	var out []byte
	quote := line[0]
	for i := 1; i < len(line); i++ {
		c := line[i]
		switch {
		case c == quote:
			return string(out), line[i+1:], true
		case c != '\\' || i+1 == len(line) || quote == '\'' && line[i+1] != quote:
		default:
			var length int
			c, length = unescape(line[i+1:])
			i += length
		}
		out = append(out, c)
	}
	return "", "", false
}

// unescape returns the byte that the text after a backslash stands for, and the length of the escape in that text.
func unescape(text string) (c byte, length int) {
	if len(text) >= 3 && text[0] == 'x' {
		if n, err := strconv.ParseUint(text[1:3], 16, 8); err == nil {
			return byte(n), 3
		}
	}
	if c, ok := escapes[text[0]]; ok {
		return c, 1
	}
	return text[0], 1
}
