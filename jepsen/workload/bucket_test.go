package workload

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
)

func TestBucketCheckersFindEachViolation(t *testing.T) {
	var expiries []event
	sound := bucketLog{failures: 1}
	for i := range int64(minEvidence) {
		e := event{Revision: uint64(i + 1), Key: strconv.FormatInt(i+1, 10), Cause: client.Expired, ExpiresAt: time.Unix(1000+i, 0)}
		expiries = append(expiries, e)
		e.Old = i + 1
		sound.archived, sound.deletions = append(sound.archived, e, e), append(sound.deletions, deletion{objectOf(e.Key), e.ExpiresAt, true})
	}
	for name, tc := range map[string]struct {
		spoil              func(*bucketLog)
		archive, deletions history.Result
	}{
		"sound":          {func(*bucketLog) {}, history.Passed, history.Passed},
		"lost line":      {func(l *bucketLog) { l.archived = l.archived[2:] }, history.Failed, history.Passed},
		"no body":        {func(l *bucketLog) { l.archived[0].Old = 0 }, history.Failed, history.Passed},
		"no expiry":      {func(l *bucketLog) { l.archived[0].Revision = 99 }, history.Failed, history.Passed},
		"kept object":    {func(l *bucketLog) { l.deletions[0].accepted = false }, history.Passed, history.Failed},
		"early deletion": {func(l *bucketLog) { l.deletions[1].arrived = l.deletions[0].arrived }, history.Passed, history.Failed},
		"another object": {func(l *bucketLog) { l.deletions = append(l.deletions, deletion{object: "other"}) }, history.Passed, history.Failed},
	} {
		l := bucketLog{slices.Clone(sound.archived), slices.Clone(sound.deletions), sound.failures}
		tc.spoil(&l)
		if archive, deletions := l.checkArchive(expiries), l.checkDeletions(expiries, &history.Timeline{}); archive.Result != tc.archive || deletions.Result != tc.deletions {
			t.Errorf("%s: %+v and %+v", name, archive, deletions)
		}
	}
}
