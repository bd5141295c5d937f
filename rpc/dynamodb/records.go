package dynamodb

import (
	"fmt"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/pb"
)

// GetRecords returns up to maxRecords records, and reads up to feedPages pages of the feed to find them. That many
// pages come to about DynamoDB's limit of 1 MB.
const maxRecords, feedPages = 1000, 4

// itemCauses are the causes of the events that change an item. Touches, notices and changes of the policy do not.
var itemCauses = []pb.Cause{pb.Cause_CAUSE_PUT, pb.Cause_CAUSE_DELETED, pb.Cause_CAUSE_EXPIRED, pb.Cause_CAUSE_CASCADE, pb.Cause_CAUSE_UNSET}

type streamRecord struct {
	ID       string    `json:"eventID"`
	Name     string    `json:"eventName"`
	Version  string    `json:"eventVersion"`
	Source   string    `json:"eventSource"`
	Region   string    `json:"awsRegion"`
	Identity *identity `json:"userIdentity"`
	Change   struct {
		ApproximateCreationDateTime    int64
		Keys, NewImage, OldImage       dynamo.Item
		SequenceNumber, StreamViewType string
		SizeBytes                      int
	} `json:"dynamodb"`
}

type identity struct {
	PrincipalID string `json:"PrincipalId"`
	Type        string
}

// expiryIdentity is the userIdentity with which DynamoDB marks the removal of an expired item.
var expiryIdentity = &identity{"dynamodb.amazonaws.com", "Service"}

var eventNames = map[pb.ItemChange]string{
	pb.ItemChange_ITEM_CHANGE_INSERT: "INSERT", pb.ItemChange_ITEM_CHANGE_MODIFY: "MODIFY", pb.ItemChange_ITEM_CHANGE_REMOVE: "REMOVE",
}

// record converts an event into a stream record. It returns nil if the event left the item as it was, since DynamoDB
// has no record for that. It also returns nil if the event is redacted, since a stream record must have keys. It
// fails if the feed has not kept the images that the stream's view type needs.
func (s *stream) record(t *table, schema *pb.Schema, e query.Event) (*streamRecord, error) {
	if e.Redacted {
		return nil, nil
	}
	kind, keys := e.ItemChange, dynamo.Item(e.KeyFields)
	if kind == pb.ItemChange_ITEM_CHANGE_UNSPECIFIED {
		// An event of format 1 does not say how the item changed, so that is worked out from the bodies. The feed has
		// kept either all of such an event's bodies or none.
		if e.Old == nil && e.New == nil {
			return nil, t.recordsLost()
		}
		kind, keys = state.DescribeItemChange(schema, e.Key, e.Old, e.New)
	}
	if kind == pb.ItemChange_ITEM_CHANGE_NONE {
		return nil, nil
	}
	out := &streamRecord{
		ID:   fmt.Sprintf("%.16s%016x", strings.ReplaceAll(t.ID, "-", ""), e.Revision),
		Name: eventNames[kind], Version: "1.1", Source: "aws:dynamodb", Region: t.Region,
	}
	change, images := &out.Change, s.images()
	change.Keys = keys
	if images.Old && kind != pb.ItemChange_ITEM_CHANGE_INSERT {
		if change.OldImage = e.Old.GetBytes(); e.Old == nil {
			return nil, t.recordsLost()
		}
	}
	if images.New && kind != pb.ItemChange_ITEM_CHANGE_REMOVE {
		if change.NewImage = e.New.GetBytes(); e.New == nil {
			return nil, t.recordsLost()
		}
	}
	// An event of format 1 does not say why the ancestor was removed, so every such cascade is marked as an
	// expiry.
	if e.Cause == pb.Cause_CAUSE_EXPIRED || e.Cause == pb.Cause_CAUSE_CASCADE && (e.AncestorExpired == nil || *e.AncestorExpired) {
		out.Identity = expiryIdentity
	}
	change.ApproximateCreationDateTime, change.SequenceNumber, change.StreamViewType = e.Time.Std().Unix(), sequenceNumber(e.Revision), s.View
	change.SizeBytes = change.Keys.Size() + change.OldImage.Size() + change.NewImage.Size()
	return out, nil
}

// read returns the records after a revision, and the revision up to which it has read.
func (s *stream) read(r *query.Reader, t *table, after uint64, pageSize int) (records []*streamRecord, _ uint64, _ error) {
	end := r.Revision()
	if s.Closed {
		end = *s.Until
	}
	for pages := 0; pages < feedPages && after < end; pages++ {
		page, err := r.Events(query.FeedQuery{Collection: t.name, Causes: itemCauses}, after)
		if err != nil && len(records) > 0 {
			break // The next GetRecords returns the error.
		} else if err != nil {
			return nil, 0, t.feedError(err)
		}
		for _, e := range page.Events {
			if e.Revision > end {
				break
			}
			switch record, err := s.record(t, r.Settings(t.name).Schema, e); {
			case err != nil && len(records) > 0:
				return records, e.Revision - 1, nil // The next GetRecords returns the error.
			case err != nil:
				return nil, 0, err
			case record != nil:
				if records = append(records, record); len(records) == pageSize {
					return records, e.Revision, nil
				}
			}
		}
		after = page.Position
	}
	return records, after, nil
}

type recordsRequest struct {
	ShardIterator string
	Limit         *int
}

func (c *call) getRecords(in *recordsRequest) ([]byte, error) {
	pageSize, err := limitOf(in.Limit, maxRecords)
	if err != nil {
		return nil, err
	}
	it, err := parseIterator(in.ShardIterator)
	if err != nil {
		return nil, err
	}
	return c.readStream(it.stream, func(r *query.Reader, t *table, s *stream) (any, error) {
		after, err := it.position(r, t, s)
		if err != nil {
			return nil, err
		}
		records, reached, err := s.read(r, t, after, pageSize)
		reply := struct {
			Records           []*streamRecord
			NextShardIterator string
		}{Records: append([]*streamRecord{}, records...)}
		if !s.Closed || reached < *s.Until {
			reply.NextShardIterator = iterator{it.stream, it.shard, &reached}.String()
		}
		return reply, err
	})
}
