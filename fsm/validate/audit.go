package validate

import (
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// AuditNote checks a note for the audit log.
func AuditNote(note *pb.AuditNote) error {
	const longestAction = 32
	if note.GetAction() == "" || len(note.Action) > longestAction || len(note.Name)+len(note.Detail) > limit.AuditDetail {
		return invalid("a note for the audit log has a short action, and up to %d bytes of other text", limit.AuditDetail)
	}
	return nil
}
