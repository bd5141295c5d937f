package rpc

import (
	"cmp"
	"context"
	"encoding/base64"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/limit"
	"github.com/lapse/lapse/internal/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// read runs a read unless its request has a flaw, and translates its error.
func (s service) read(ctx context.Context, flaw error, consistency node.Consistency, read func(*fsm.Reader) error) (*lapsev1.Header, error) {
	if flaw != nil {
		return nil, s.fail(flaw)
	}
	now, err := s.node.Read(ctx, consistency, read)
	if err != nil {
		return nil, s.failAt(now, err)
	}
	return s.header(now), nil
}

func consistencyOf(req interface{ GetStale() bool }) node.Consistency {
	if req.GetStale() {
		return node.Stale
	}
	return node.Linearizable
}

func (s service) Get(ctx context.Context, req *lapsev1.GetRequest) (*lapsev1.GetResponse, error) {
	as := shape{withValue: true, format: req.Format}
	var record *pb.Record
	header, err := s.read(ctx, cmp.Or(fsm.ValidateKey(req.Collection, req.Key), as.validate()), consistencyOf(req),
		func(r *fsm.Reader) (err error) {
			record, err = r.Get(req.Collection, req.Key)
			return err
		})
	if err != nil {
		return nil, err
	}
	return &lapsev1.GetResponse{Header: header, Record: as.record(record)}, nil
}

func (s service) Scan(ctx context.Context, req *lapsev1.ScanRequest) (*lapsev1.ScanResponse, error) {
	as := shape{withValue: true, format: req.Format}
	selection, selectionErr := toSelection(req.Selection)
	after, cursorErr := fromCursor(req.After)
	scan := fsm.Scan{Selection: selection, Reverse: req.Reverse, Limit: int(min(req.Limit, limit.PageRecords)), After: after}
	var page fsm.Page
	header, err := s.read(ctx, cmp.Or(selectionErr, cursorErr, as.validate()), consistencyOf(req), func(r *fsm.Reader) (err error) {
		page, err = r.Scan(scan)
		return err
	})
	if err != nil {
		return nil, err
	}
	answer := &lapsev1.ScanResponse{Header: header, Cursor: base64.RawURLEncoding.EncodeToString(page.Cursor)}
	for _, record := range page.Records {
		answer.Records = append(answer.Records, as.record(record))
	}
	return answer, nil
}

func (s service) Count(ctx context.Context, req *lapsev1.CountRequest) (answer *lapsev1.CountResponse, err error) {
	selection, err := toSelection(req.Selection)
	answer = &lapsev1.CountResponse{}
	answer.Header, err = s.read(ctx, err, consistencyOf(req), func(r *fsm.Reader) (err error) {
		answer.Count, err = r.Count(ctx, selection)
		return err
	})
	return answer, err
}

func fromCursor(cursor string) ([]byte, error) {
	key, err := base64.RawURLEncoding.Strict().DecodeString(cursor)
	if err != nil || len(key) > limit.Key {
		return nil, invalid("%.40q is not a cursor; give the one that the page before ended with", cursor)
	}
	return key, nil
}

var scopes = map[lapsev1.Scope]fsm.Scope{
	lapsev1.Scope_SCOPE_UNSPECIFIED: fsm.Live, lapsev1.Scope_SCOPE_INCLUDE_EXPIRED: fsm.IncludingExpired,
	lapsev1.Scope_SCOPE_HELD: fsm.Held, lapsev1.Scope_SCOPE_INVALID: fsm.Invalid,
}

func toSelection(in *lapsev1.Selection) (fsm.Selection, error) {
	out := fsm.Selection{Collection: in.GetCollection(), Prefix: in.GetPrefix(), From: in.GetFrom(), To: in.GetTo()}
	if err := fsm.ValidateCollection(out.Collection); err != nil {
		return out, err
	}
	if longest := max(len(out.Prefix), len(out.From), len(out.To)); longest > limit.Key {
		return out, invalid("a bound of the scan has %d bytes, and the limit for a key is %d", longest, limit.Key)
	}
	var known bool
	if out.Scope, known = scopes[in.Scope]; !known {
		return out, invalid("there is no scope %d", in.Scope)
	}
	if in.Filter == nil {
		return out, nil
	}
	doc, err := toBSON("the filter", in.Filter)
	if err != nil {
		return out, invalid("%v", err)
	}
	out.Filter, err = fsm.ParseFilter(doc)
	return out, err
}
