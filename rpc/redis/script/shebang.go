package script

import (
	"errors"
	"fmt"
	"strings"
)

// cutShebang removes a first line that starts with "#!", and reports whether it has the flag no-writes. The line
// break stays, so that line numbers do not change. Redis's other flags are accepted and have no effect.
func cutShebang(source string) (body string, readOnly bool, err error) {
	if !strings.HasPrefix(source, "#!") {
		return source, false, nil
	}
	end := strings.IndexByte(source, '\n')
	if end < 0 {
		return "", false, errors.New("ERR Invalid script shebang")
	}
	words := strings.Fields(source[:end])
	if words[0] != "#!lua" {
		return "", false, fmt.Errorf("ERR Unexpected engine in script shebang: %.100s", words[0])
	}
	for _, option := range words[1:] {
		flags, ok := strings.CutPrefix(option, "flags=")
		if !ok {
			return "", false, fmt.Errorf("ERR Unknown lua shebang option: %.100s", option)
		}
		if flags == "" {
			continue
		}
		for flag := range strings.SplitSeq(flags, ",") {
			switch flag {
			case "no-writes":
				readOnly = true
			case "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys":
			default:
				return "", false, fmt.Errorf("ERR Unexpected flag in script shebang: %.100s", flag)
			}
		}
	}
	return source[end:], readOnly, nil
}
