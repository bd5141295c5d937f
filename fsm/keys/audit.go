package keys

import "encoding/binary"

// The second byte of a key in AuditSpace says what it holds. A share is the entries of one action by one
// token (see package auditlog), and is named by the result of AuditShareName.
const (
	auditEntryKind = 'e' // sequence number: pb.AuditEntry
	auditOrderKind = 'o' // share, sequence number: nothing
	auditShareKind = 's' // share: pb.AuditShare
	auditStateKind = 't' // nothing: pb.AuditState
)

// AuditState returns the key of the pb.AuditState.
func AuditState() []byte { return []byte{AuditSpace, auditStateKind} }

// AuditEntry returns the key of an entry of the audit log.
func AuditEntry(sequence uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{AuditSpace, auditEntryKind}, sequence)
}

// AuditEntrySpan returns the keys of all entries of the audit log.
func AuditEntrySpan() Span { return PrefixSpan([]byte{AuditSpace, auditEntryKind}) }

// AuditShareName names the entries of one action by one token. No such name is a prefix of another.
func AuditShareName(action, token string) string {
	return string(append(append(append([]byte{byte(len(action))}, action...), byte(len(token))), token...))
}

// AuditShare returns the key of a share of the audit log.
func AuditShare(share string) []byte { return append([]byte{AuditSpace, auditShareKind}, share...) }

// ParseAuditShare takes apart a key that AuditShare has made.
func ParseAuditShare(k []byte) (share string) { return string(k[2:]) }

// AuditOrder returns the key that lists an entry of the audit log in its share.
func AuditOrder(share string, sequence uint64) []byte {
	return binary.BigEndian.AppendUint64(append([]byte{AuditSpace, auditOrderKind}, share...), sequence)
}

// ParseAuditOrder takes apart a key that AuditOrder has made.
func ParseAuditOrder(k []byte) (sequence uint64) { return binary.BigEndian.Uint64(k[len(k)-8:]) }
