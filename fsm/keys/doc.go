// Package keys is the layout of Pebble's keys. It makes and parses keys and spans of them, and does no I/O. Start
// with the list of key spaces in keys.go.
//
// The layout is part of the stored format. A key that a released format writes must never change, and a new key
// space needs a new format and a case in WellFormed.
package keys
