package change

import (
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Position is a place in the feeds, and is valid on every member. A drop can give several change events at one
// revision: the drop of the collection, the drop of its database, and the invalidate that ends the stream.
type Position struct {
	revision uint64
	phase    phase
}

// phase tells apart the positions of one revision. Clients keep resume tokens, so the numbers never change. The order
// of the phases is that of phaseOrder, and not that of their numbers.
type phase uint8

const (
	atDrop phase = iota
	pastEvent
	pastInvalidate
	atDropDatabase
)

var phaseOrder = []phase{atDrop, atDropDatabase, pastEvent, pastInvalidate}

// After returns the position after all the changes up to a revision.
func After(revision uint64) Position { return Position{revision, pastEvent} }

// Precedes reports whether p comes before another position.
func (p Position) Precedes(other Position) bool {
	return p.revision < other.revision || p.revision == other.revision && slices.Index(phaseOrder, p.phase) < slices.Index(phaseOrder, other.phase)
}

// EndsStream reports whether p is the position of an invalidate event.
func (p Position) EndsStream() bool { return p.phase == pastInvalidate }

// ReadAfter returns the revision after which the feeds have to be read to resume from p.
func (p Position) ReadAfter() uint64 {
	if p.Precedes(After(p.revision)) && p.revision > 0 {
		return p.revision - 1 // More change events of this revision are to come.
	}
	return p.revision
}

// Token returns the position as a resume token.
func (p Position) Token() bson.RawValue {
	return value.With("_data", value.Text(fmt.Sprintf("%016X%02X", p.revision, p.phase))).Value()
}

// ParseToken is the inverse of Position.Token.
func ParseToken(token bson.Raw) (Position, error) {
	if text, _ := document.Field(token, "_data").StringValueOK(); len(text) == 18 {
		revision, badRevision := strconv.ParseUint(text[:16], 16, 64)
		number, badPhase := strconv.ParseUint(text[16:], 16, 8)
		if badRevision == nil && badPhase == nil && slices.Contains(phaseOrder, phase(number)) {
			return Position{revision, phase(number)}, nil
		}
	}
	return Position{}, code.InvalidResumeToken.Errorf("the resume token is not one of Lapse's; those of MongoDB do not carry over")
}

// Time is a cluster time: the seconds of the replicated clock, and then the low 32 bits of a revision.
type Time uint64

// TimeOf returns the cluster time of a change, given its Unix milliseconds and its revision.
func TimeOf(millis int64, revision uint64) Time {
	return Time(millis/1000)<<32 | Time(uint32(revision))
}

// ParseTime converts a value of the type timestamp.
func ParseTime(v bson.RawValue) Time {
	seconds, counter := v.Timestamp()
	return Time(seconds)<<32 | Time(counter)
}

// Value returns the time as a timestamp.
func (t Time) Value() bson.RawValue { return value.Timestamp(int64(t>>32)*1000, uint64(t)) }

// IsReachedBy reports whether a change, given by its Unix milliseconds and its revision, is at or after t. It is a
// query.FeedTest. If the time of the change is not known (millis is 0), it compares only the revisions.
func (t Time) IsReachedBy(millis int64, revision uint64) bool {
	if millis == 0 {
		return uint32(revision) >= uint32(t)
	}
	return TimeOf(millis, revision) >= t
}
