package jsonform

// Receipt is the outcome of an erase as lapse erase --json prints it. It names no key, so that it can be kept.
type Receipt struct {
	Collection      string   `json:"collection"`
	Erased          uint64   `json:"erased"`
	Held            uint64   `json:"held"`
	RedactedEvents  uint64   `json:"redacted_events"`
	RedactedReplies uint64   `json:"redacted_replies"`
	Revision        uint64   `json:"revision"`
	CompletedAt     *string  `json:"completed_at"`
	Members         []string `json:"members"`
}
