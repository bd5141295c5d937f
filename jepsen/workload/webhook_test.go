package workload

import (
	"strconv"
	"testing"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

func TestActionCheckerFindsEachViolation(t *testing.T) {
	var feed []event
	var sound []webhookRequest
	for revision := range uint64(minEvidence) {
		e := event{Revision: revision + 1, Key: "k", Cause: client.Expired, Old: 7}
		id := strconv.FormatUint(e.Revision, 10)
		feed, sound = append(feed, e), append(sound, webhookRequest{e, id, false}, webhookRequest{e, id, true})
	}
	for name, spoil := range map[string]func([]webhookRequest){
		"":             func([]webhookRequest) {},
		"lost":         func(r []webhookRequest) { r[len(r)-1].accepted = false },
		"out of order": func(r []webhookRequest) { r[1], r[2] = r[2], r[1] },
		"new id":       func(r []webhookRequest) { r[1].id = "other" },
		"shared id":    func(r []webhookRequest) { r[2].id, r[3].id = r[0].id, r[0].id },
		"no body":      func(r []webhookRequest) { r[1].Old = 0 },
	} {
		requests := append([]webhookRequest{}, sound...)
		spoil(requests)
		if v := checkAction(feed, requests); (v.Result == history.Passed) != (name == "") {
			t.Errorf("%q: %+v", name, v)
		}
	}
}
