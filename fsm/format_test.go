package fsm

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func raiseOf(format uint32) *pb.Command {
	return &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: format}}}
}

// withField99 adds a field that this release does not know.
func withField99[M proto.Message](message M) M {
	message.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	return message
}

func TestAnEntryThatIsNotUnderstoodStopsTheMachine(t *testing.T) {
	// entry has a sound write before the command, and that must not be applied either.
	entry := func(format byte, version string, command *pb.Command) []byte {
		commands := []*pb.Command{writeOf(putOp("a", nil, ttl.Never)), command}
		return append([]byte{format}, encode(t, &pb.Entry{Term: testTerm, Version: version, Commands: commands})...)
	}
	tick := &pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}}
	newExpiry := putOp("b", nil, ttl.Never)
	newExpiry.Expiry = withField99(&pb.Expiry{})
	const later = "run lapse 1.2.0, which wrote it, or a later release"
	for name, c := range map[string]struct {
		format uint32
		data   []byte
		want   []string
	}{
		"empty":                            {1, nil, []string{"empty"}},
		"no format":                        {1, []byte{0}, []string{"damaged"}},
		"garbled":                          {1, []byte{1, 0xff}, []string{"log entry"}},
		"newer format":                     {2, entry(pb.MaxFormat+1, "1.2.0", tick), []string{"has format 3, and lapse 1.1.0 applies up to format 2", later}},
		"newer format that does not parse": {2, []byte{pb.MaxFormat + 1, 0xff}, []string{"run a release later than 1.1.0"}},
		"raise beyond this release": {
			2, append([]byte{2}, encode(t, &pb.Entry{Term: testTerm, Version: "1.2.0", Commands: []*pb.Command{raiseOf(pb.MaxFormat + 1)}})...), []string{later},
		},
		"raise among other commands": {2, entry(2, "1.2.0", raiseOf(pb.MaxFormat+1)), []string{"must be alone"}},
		"unknown command":            {2, entry(2, "1.2.0", withField99(&pb.Command{})), []string{"field 99 of Command, which lapse 1.1.0 does not know", later}},
		"unknown kind of expiry":     {2, entry(2, "1.2.0", writeOf(newExpiry)), []string{"field 99 of Expiry", later}},
		"unknown field":              {1, entry(1, "", writeOf(withField99(putOp("b", nil, ttl.Never)))), []string{"field 99 of Operation", "a release later than 1.1.0"}},
		"unknown enum value":         {2, entry(2, "1.2.0", setOf(&pb.SetCollection{Name: "c", Feed: new(pb.Feed(7))})), []string{"value 7 of the enum Feed", later}},
		"no command":                 {2, entry(2, "1.2.0", &pb.Command{}), []string{"names nothing to do"}},
		"no operation":               {1, entry(1, "", writeOf(&pb.Operation{Collection: "c", Key: []byte("b")})), []string{"names nothing to do"}},
		"field before its format":    {1, entry(1, "1.1.0", tick), []string{"the field version of Entry, which came with format 2"}},
		"entry before its format":    {1, entry(2, "1.1.0", tick), []string{"it has format 2, and the cluster has format 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t)
			if r.apply(origin, tick); c.format > pb.FirstFormat {
				r.apply(origin, raiseOf(c.format))
			}
			check(t, r.Sync())
			before := r.hash()
			_, err := r.Apply(r.Applied()+1, testTerm, c.data)
			for _, want := range c.want {
				wantError(t, err, want)
			}
			wantStopped(t, r, c.want[0])
			_ = r.Close() // It may repeat the failure.
			r.open()
			same(t, "nothing was written", r.hash() == before, true)
		})
	}
}

func TestEntriesAndStreamsHaveTheClustersFormat(t *testing.T) {
	r := newReplica(t)
	formats := func() [3]uint32 {
		r.apply(origin, writeOf(putOp("a", nil, ttl.Never)))
		return [3]uint32{r.Format(), uint32(r.log[len(r.log)-1][0]), uint32(r.export()[len(state.StreamMagic)])}
	}
	same(t, "the formats of a new state, its entry and its stream", formats(), [3]uint32{1, 1, 1})
	r.apply(origin, raiseOf(2))
	same(t, "the format of the entry that raises it", r.log[len(r.log)-1][0], 2)
	same(t, "those after it is raised", formats(), [3]uint32{2, 2, 2})
	r.apply(origin, raiseOf(1))
	r.restart()
	same(t, "those after an attempt to lower it, and a restart", formats(), [3]uint32{2, 2, 2})
	same(t, "the format of a member that installs the state", r.successor().Format(), 2)
}

func TestARaiseIsReportedBeforeItIsStored(t *testing.T) {
	source := newReplica(t)
	source.apply(origin, raiseOf(2))
	for name, raise := range map[string]func(*replica) error{
		"by an entry": func(r *replica) error {
			_, err := r.Apply(1, testTerm, source.log[0])
			return err
		},
		"by a stream": func(r *replica) error { return r.Install(bytes.NewReader(source.export())) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t)
			r.beforeRaise = func(uint32) error { return errors.New("the disk is full") }
			wantError(t, raise(r), "the disk is full")
			_ = r.Close() // It may repeat the failure.
			r.open()
			same(t, "the format after a refusal", r.Format(), 1)

			var reported []uint32
			r.beforeRaise = func(format uint32) error {
				reported = append(reported, r.Format(), format)
				return nil
			}
			check(t, raise(r))
			r.log = slices.Clone(source.log)
			r.apply(origin, writeOf(putOp("a", nil, ttl.Never)))
			same(t, "it is announced once, while the state has the old format", slices.Equal(reported, []uint32{1, 2}), true)
		})
	}
}

// FuzzEntry demands that an entry which is accepted holds nothing that this release would ignore.
func FuzzEntry(f *testing.F) {
	source := newReplica(f)
	source.apply(origin, raiseOf(2))
	churn(source, 3)
	for _, data := range source.log {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entry, err := (&Machine{}).decodeEntry(data, pb.MaxFormat)
		if err != nil {
			return
		}
		known := &pb.Entry{}
		check(t, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data[1:], known))
		if !proto.Equal(entry, known) {
			t.Fatalf("%v was accepted, and only this is known: %v", entry, known)
		}
	})
}
