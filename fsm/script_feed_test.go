package fsm

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// The words of TestScripts for consumers, and for tracing a key:
//
//	claim COLL/NAME holder=      renew COLL/NAME holder= [ack=] [release]
//	seek COLL/NAME to=           forget COLL/NAME        ack COLL/NAME holder= revision=
//	consumers [COLL]             why COLL/KEY            values COLL [after=] requires bodies
//	A trim takes hold=.
//
// Those for images, where reader= is dynamodb, images or changes:
//
//	want COLL reader= [old] [new]      unwant COLL reader=      reread COLL renews a change stream
//	tidy age= applies ImageReleases    bodies counts what is stored, and images COLL lists it

func (l *line) imageCommand() *pb.Command {
	reader := map[string]pb.ImageReader{
		"dynamodb": pb.ImageReader_IMAGE_READER_DYNAMODB_STREAM, "images": pb.ImageReader_IMAGE_READER_MONGODB_IMAGES,
		"changes": pb.ImageReader_IMAGE_READER_CHANGE_STREAM,
	}[l.text("reader")]
	define := &pb.Define{Collection: l.collection}
	switch l.verb {
	case "want":
		define.KeepImages = &pb.Images{Reader: reader, Old: l.flag("old"), New: l.flag("new")}
	case "unwant":
		define.EndImages = &reader
	default:
		return &pb.Command{Kind: &pb.Command_RenewChangeStream{RenewChangeStream: l.collection}}
	}
	return &pb.Command{Kind: &pb.Command_Define{Define: define}}
}

// printImages lists the bodies in Pebble, whether or not a read would show them, and checks the statistics against them.
func (s *script) printImages(v *state.View, collection string) {
	stats, err := v.LoadStats(collection)
	check(s.t, err)
	for i, kind := range state.ImageKinds {
		text, size := [...]string{"old:", "new:"}[i], 0
		check(s.t, storage.Walk(v.Snapshot, keys.PrefixSpan(keys.NamePrefix(byte(kind), collection)), func(_, value []byte) error {
			bodies := &pb.Bodies{}
			err := proto.Unmarshal(value, bodies)
			for _, change := range bodies.Changes {
				size += proto.Size(change)
				for _, body := range []*pb.Body{change.Old, change.New} {
					if body != nil {
						text += " " + string(body.Bytes)
					}
				}
			}
			return err
		}))
		if start, end := kind.Offsets(stats); *end-*start != uint64(size) {
			text += fmt.Sprintf("; %d bytes, and the statistics have %d", size, *end-*start)
		}
		s.printf("%s", text)
	}
}

func (l *line) holder() []byte { return []byte("holder-" + l.text("holder")) }

func (l *line) consumerCommand() *pb.Command {
	change := &pb.ChangeConsumer{Collection: l.collection, Name: l.key}
	switch l.verb {
	case "seek":
		change.Change = &pb.ChangeConsumer_Seek{Seek: uint64(l.number("to", 0))}
	case "forget":
		change.Change = &pb.ChangeConsumer_Remove{Remove: true}
	default:
		change.Change = &pb.ChangeConsumer_Claim_{Claim: &pb.ChangeConsumer_Claim{
			Holder: l.holder(), Create: l.verb == "claim", Renew: l.verb == "renew", Acknowledge: uint64(l.number("ack", 0)), Release: l.flag("release"),
		}}
	}
	return &pb.Command{Kind: &pb.Command_ChangeConsumer{ChangeConsumer: change}}
}

func (s *script) runFeedWord(l *line, v *state.View, at ttl.Time) bool {
	r := query.At(v, at)
	switch l.verb {
	case "consumers":
		all, err := r.Consumers(l.collection)
		check(s.t, err)
		for _, c := range all {
			s.printf("%s/%s at %d, lag %d since %s, active: %v, lost: %v", c.Collection, c.Name, c.Position, c.Lag, offset(int64(c.BehindSince)), c.Active, c.Lost)
		}
	case "values":
		page, err := query.ReadFeed(v, query.FeedQuery{Collection: l.collection, Bodies: query.RequiredBodies}, uint64(l.number("after", 0)))
		if !s.failed(err) {
			s.printf("%d events", len(page.Events))
		}
	case "bodies":
		n := 0
		for _, kind := range state.ImageKinds {
			check(s.t, storage.Walk(v.Snapshot, keys.SpaceSpan(byte(kind)), func(_, _ []byte) error { n++; return nil }))
		}
		s.printf("%d chunks of bodies", n)
	case "images":
		s.printImages(v, l.collection)
	case "tidy":
		releases, err := query.ImageReleases(v, query.FeedRetention{Age: time.Duration(l.millis("age")) * time.Millisecond}, r.Now())
		check(s.t, err)
		for _, release := range releases {
			s.apply(r.Now(), &pb.Command{Kind: &pb.Command_ReleaseImages{ReleaseImages: release}})
		}
		s.printf("%d released", len(releases))
	case "why":
		switch trace, err := r.Why(context.Background(), l.collection, []byte(l.key)); {
		case s.failed(err):
		case trace.Record != nil:
			if s.printf("stored: %s, due: %v", describe(trace.Record), trace.Record.Expired); trace.Record.Problem != "" {
				s.printf("%.30s", trace.Record.Problem)
			}
		case trace.Removal != nil:
			e := trace.Removal
			s.printf("%s; deadline %s, rule %q, with %q", describeEvent(*e), offset(e.Deadline), e.Rule, e.Ancestor.GetKey())
		default:
			s.printf("unknown after revision %d, since %s", trace.FeedAfter, offset(int64(trace.FeedSince)))
		}
	default:
		return false
	}
	return true
}

func describeEvent(e query.Event) string {
	cause := strings.ToLower(strings.TrimPrefix(e.Cause.String(), "CAUSE_"))
	if !e.Existed && len(e.Key) > 0 {
		cause += " new"
	}
	text := fmt.Sprintf("%d %s at %s", e.Revision, strings.TrimSpace(cause+" "+string(e.Key)), offset(int64(e.Time)))
	if e.Cause == pb.Cause_CAUSE_EXPIRING {
		text += ", for " + offset(e.Deadline)
	} else if len(e.Fields) > 0 {
		text += fmt.Sprintf(", %s due at %s", e.Fields, offset(e.Deadline))
		if e.Rule != "" {
			text += " by rule " + e.Rule
		}
	}
	if len(e.Notifications) > 0 {
		text += ", notifications " + abbreviate(string(e.Notifications))
	}
	if e.GetAncestorExpired() {
		text += ", ancestor expired"
	}
	if e.Old != nil {
		text += ", old " + string(e.Old.Bytes)
	}
	if e.New != nil {
		text += ", new " + string(e.New.Bytes)
	}
	return text
}
