package fsm

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// The payload of a log entry is its format, as one byte, and then a pb.Entry.
//
// Members run different releases during an upgrade, and must compute the same state from the same log. These rules
// ensure that:
//
//   - An entry holds only what its format has, and its format is at most the cluster's. The one exception is the
//     entry that raises the cluster's format.
//   - A member stops at an entry that breaks that rule, or that holds anything it does not know. It applies no
//     part of the entry.
//   - Code that changes what a command does, or what is stored, runs only if Txn.hasFormat reports the format that
//     introduced the change. The golden logs in testdata check this for each format.

// EncodeEntry returns the payload of a log entry for a cluster that has the given format. version is the leader's
// release. The caller has checked that the format has everything that the commands use.
func EncodeEntry(entry *pb.Entry, format uint32, version string) ([]byte, error) {
	if format = max(format, raisesTo(entry)); format >= 2 {
		entry.Version = version
	}
	return proto.MarshalOptions{}.MarshalAppend([]byte{byte(format)}, entry)
}

// raisesTo returns the format that an entry raises the cluster to; 0 for any other entry.
func raisesTo(entry *pb.Entry) uint32 {
	if len(entry.Commands) != 1 {
		return 0
	}
	return entry.Commands[0].GetRaiseFormat().GetTo()
}

func isRaise(command *pb.Command) bool { return command.GetRaiseFormat() != nil }

// decodeEntry decodes the payload of a log entry. It refuses an entry that this release must not apply to a state
// of the given format.
func (m *Machine) decodeEntry(data []byte, stateFormat uint32) (*pb.Entry, error) {
	switch {
	case len(data) == 0:
		return nil, errors.New("it is empty")
	case data[0] == 0:
		return nil, errors.New("it is damaged")
	}
	format, entry := uint32(data[0]), &pb.Entry{}
	err := proto.Unmarshal(data[1:], entry)
	if needed := max(format, raisesTo(entry)); needed > pb.MaxFormat {
		return nil, fmt.Errorf("it has format %d, and lapse %s applies up to format %d; %s", needed, m.version, pb.MaxFormat, m.releaseFor(entry))
	}
	if err != nil {
		return nil, err
	}
	switch found := pb.FindUnsupportedInEncoding(entry.ProtoReflect().Descriptor(), data[1:], format); {
	case found != nil && found.Format == 0:
		return nil, fmt.Errorf("it holds %s, which lapse %s does not know; %s", found.Name, m.version, m.releaseFor(entry))
	case found != nil:
		return nil, fmt.Errorf("it has format %d, and holds %s, which came with format %d; %s", format, found.Name, found.Format, writtenTooEarly)
	case len(entry.Commands) > 1 && slices.ContainsFunc(entry.Commands, isRaise):
		return nil, errors.New("a command that raises the format must be alone in its entry")
	case format > stateFormat && format != raisesTo(entry):
		return nil, fmt.Errorf("it has format %d, and the cluster has format %d; %s", format, stateFormat, writtenTooEarly)
	}
	return entry, nil
}

const writtenTooEarly = "that is a bug in the leader that wrote it, and a member of an older release would not apply it in the same way"

// releaseFor says which release to run for an entry that this one cannot apply.
func (m *Machine) releaseFor(entry *pb.Entry) string {
	if entry.Version == "" || entry.Version == m.version {
		return "run a release later than " + m.version
	}
	return fmt.Sprintf("run lapse %.64s, which wrote it, or a later release", entry.Version)
}

// callBeforeRaise calls Options.BeforeRaise if the state that is about to replace the current one has a higher
// format. The caller holds m.writing.
func (m *Machine) callBeforeRaise(next uint32) error {
	if next <= m.view.Format() || m.beforeRaise == nil {
		return nil
	}
	return m.beforeRaise(next)
}
