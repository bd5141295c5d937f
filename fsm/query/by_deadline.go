package query

import (
	"encoding/binary"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// planByDeadline returns the path of a scan in order of deadline. It reads the expiry index if that lists every live
// record under its effective deadline. Otherwise it walks the records, and sorts them.
func (p *accessPath) planByDeadline() (*accessPath, error) {
	stats, err := p.view.LoadStats(p.collection.Name)
	path := *p
	path.order = byDeadline
	path.readsExpiryIndex = !p.collection.Rebuilding && len(p.collection.ParentCollections) == 0 && !state.HasTasks(stats.GetCascades()) &&
		p.Scope != IncludingExpired
	return &path, err
}

// lastDeadline returns the latest deadline that a Selection includes.
func (r *Reader) lastDeadline(s Selection) ttl.Time {
	if s.ExpiringWithin == 0 {
		return ttl.Never
	}
	return min(r.now+ttl.Time(s.ExpiringWithin), ttl.Never-1)
}

// deadlinePosition encodes a deadline as the expiry index does, so that a cursor stays valid whether the next
// page reads the expiry index or sorts the records.
func deadlinePosition(deadline ttl.Time) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(max(deadline, 0)))
}

// walkExpiryIndex visits the records that the expiry index lists after a position, up to the scan's last deadline.
func (p *accessPath) walkExpiryIndex(after []byte, at candidateVisitor) error {
	id := p.collection.Id
	prefix := keys.NumberSpan(keys.ExpirySpace, id).Start
	span := keys.Between(keys.Expiry(id, p.view.Clock()+1, nil), keys.Expiry(id, p.lastDeadline(p.Selection)+1, nil))
	return p.walkSpans(prefix, []keys.Span{span}, after, func(k, v []byte) (err error) {
		var record *pb.StoredRecord
		_, _, key := keys.ParseExpiry(k)
		if !keys.IsEarlyExpiry(v) && p.containsKey(key) {
			if record, err = p.resolver.LoadRecord(id, key); err != nil {
				return err
			}
		}
		return at(k[len(prefix):], key, record)
	})
}
