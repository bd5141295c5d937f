package loglimit

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWarningIsRepeatedOnlyAfterAPauseOrARecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter
		if !limiter.Allow("n1") || limiter.Allow("n1") || !limiter.Allow("n2") {
			t.Fatal("it does not allow exactly one warning for each subject")
		}
		if limiter.Forget("n2"); !limiter.Allow("n2") {
			t.Fatal("a new failure after a recovery is not logged")
		}
		if time.Sleep(repeatWarningAfter - 1); limiter.Allow("n1") {
			t.Fatal("a warning is repeated early")
		}
		if time.Sleep(time.Nanosecond); !limiter.Allow("n1") {
			t.Fatal("a condition that lasts is not logged again")
		}
	})
}
