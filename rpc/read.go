package rpc

import (
	"cmp"
	"context"
	"encoding/base64"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// read runs a read and translates its error. If invalidRequest is not nil, read returns that error instead, and reads
// nothing.
func (s service) read(ctx context.Context, invalidRequest error, consistency node.Consistency, need access.Need, read func(*query.Reader) error) (*lapsev1.Header, error) {
	if invalidRequest != nil {
		return nil, s.fail(invalidRequest)
	}
	now, err := s.node.Read(ctx, consistency, need, read)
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
	as := recordOptions{withValue: true, format: req.Format}
	if err := cmp.Or(validate.Key(req.Collection, req.Key), as.validate()); err != nil {
		return nil, s.fail(err)
	}
	record, now, err := s.node.Get(ctx, consistencyOf(req), req.Collection, req.Key)
	if err != nil {
		return nil, s.failAt(now, err)
	}
	return &lapsev1.GetResponse{Header: s.header(now), Record: s.record(ctx, as, record)}, nil
}

func toScan(req *lapsev1.ScanRequest) (scan query.Scan, err error) {
	scan = query.Scan{Sort: req.GetSort(), AnyOrder: req.GetAnyOrder(), Reverse: req.GetReverse(), Limit: int(min(req.GetLimit(), limit.PageRecords))}
	if _, sorted := req.GetOrder().(*lapsev1.ScanRequest_Sort); sorted {
		if err := index.ValidateField(scan.Sort); err != nil {
			return scan, invalid("the field to sort by: %v", err)
		}
	}
	if scan.Selection, err = toSelection(req.GetSelection()); err == nil {
		scan.After, err = decodeCursor(req.GetAfter())
	}
	scan.ByDeadline = scan.ExpiringWithin > 0 && req.GetOrder() == nil
	return scan, err
}

func (s service) Scan(ctx context.Context, req *lapsev1.ScanRequest) (*lapsev1.ScanResponse, error) {
	as := recordOptions{withValue: !req.KeysOnly, format: req.Format}
	scan, err := toScan(req)
	var page query.Page
	header, err := s.read(ctx, cmp.Or(err, as.validate()), consistencyOf(req), access.Read(scan.Collection), func(r *query.Reader) (err error) {
		page, err = r.Scan(ctx, scan)
		return err
	})
	if err != nil {
		return nil, err
	}
	response := &lapsev1.ScanResponse{Header: header, Cursor: encodeCursor(page.Cursor)}
	for i, record := range page.Records {
		response.Records = append(response.Records, s.record(ctx, as, record))
		response.Records[i].Cursor = encodeCursor(page.Cursors[i])
	}
	return response, nil
}

func (s service) Explain(ctx context.Context, req *lapsev1.ExplainRequest) (*lapsev1.ExplainResponse, error) {
	scan, err := toScan(req.Scan)
	var e query.Explanation
	header, err := s.read(ctx, err, consistencyOf(req.Scan), access.Read(scan.Collection), func(r *query.Reader) (err error) {
		e, err = r.Explain(scan)
		return err
	})
	return &lapsev1.ExplainResponse{Header: header, Index: e.Index, BoundedFields: uint32(e.Bounded), Sorts: e.Sorts, PassedOver: e.SkippedIndex, ExpiryIndex: e.ExpiryIndex}, err
}

func (s service) Count(ctx context.Context, req *lapsev1.CountRequest) (response *lapsev1.CountResponse, err error) {
	selection, err := toSelection(req.Selection)
	response = &lapsev1.CountResponse{}
	response.Header, err = s.read(ctx, err, consistencyOf(req), access.Read(selection.Collection), func(r *query.Reader) (err error) {
		response.Count, err = r.Count(ctx, selection)
		return err
	})
	return response, err
}

func encodeCursor(cursor []byte) string { return base64.RawURLEncoding.EncodeToString(cursor) }

func decodeCursor(cursor string) ([]byte, error) {
	key, err := base64.RawURLEncoding.Strict().DecodeString(cursor)
	if err != nil || len(key) > query.MaxCursorBytes {
		return nil, invalid("%.40q is not a cursor; give the one that the page before ended with", cursor)
	}
	return key, nil
}

var scopes = map[lapsev1.Scope]query.Scope{
	lapsev1.Scope_SCOPE_UNSPECIFIED: query.Live, lapsev1.Scope_SCOPE_INCLUDE_EXPIRED: query.IncludingExpired,
	lapsev1.Scope_SCOPE_HELD: query.Held, lapsev1.Scope_SCOPE_INVALID: query.Invalid,
}

func toSelection(in *lapsev1.Selection) (query.Selection, error) {
	out := query.Selection{Collection: in.GetCollection(), Prefix: in.GetPrefix(), From: in.GetFrom(), To: in.GetTo()}
	if err := validate.Collection(out.Collection); err != nil {
		return out, err
	}
	if longest := max(len(out.Prefix), len(out.From), len(out.To)); longest > limit.Key {
		return out, invalid("a bound of the scan has %d bytes, and the limit for a key is %d", longest, limit.Key)
	}
	var known bool
	if out.Scope, known = scopes[in.Scope]; !known {
		return out, invalid("there is no scope %d", in.Scope)
	}
	if in.ExpiringWithin != nil {
		var err error
		if out.ExpiringWithin, err = toPositiveMillis("the time within which records expire", in.ExpiringWithin); err != nil {
			return out, invalid("%v", err)
		}
	}
	if in.Filter == nil {
		return out, nil
	}
	doc, err := toFilter(in.Filter)
	if err != nil {
		return out, err
	}
	out.Filter, err = validate.ParseFilter(doc)
	return out, err
}

// toFilter converts a filter to BSON. It returns nil for nil.
func toFilter(d *lapsev1.Document) ([]byte, error) {
	if d == nil {
		return nil, nil
	}
	doc, err := toBSON("the filter", d)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return doc, nil
}
