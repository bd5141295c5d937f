package fsm

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// Fields and enum values are named by their path from the entry, such as
// Entry.commands.define.set_rules.basis=BASIS_CREATION. So a message that is
// used in several places must be covered in each.

// isExempt reports whether a field needs no coverage at a path.
func isExempt(parent string, field protoreflect.FieldDescriptor) bool {
	// A chained write is applied as a command, so the contents of its fields are covered under Entry.commands.
	if strings.HasPrefix(parent, "Entry.commands.chain.") {
		return true
	}
	// A row of an import is always a put: Validate refuses any other kind, and apply relies on that.
	oneof := field.ContainingOneof()
	return parent == "Entry.commands.import.rows" && oneof != nil && oneof.Name() == "kind" && field.Name() != "put"
}

// checkFieldCoverage requires a log to hold every field and enum value of its format, and of the earlier ones.
func checkFieldCoverage(t *testing.T, format uint32, log []goldenEntry) {
	formats, covered := map[string]uint32{}, map[string]bool{}
	listPaths(formats, "Entry", (&pb.Entry{}).ProtoReflect().Descriptor(), pb.FirstFormat)
	for _, e := range log {
		if entry := e.decode(t); entry.Term == goldenTerm && uint32(e.payload[0]) == format {
			markPaths(covered, "Entry", entry.ProtoReflect())
		}
	}
	for _, path := range slices.Sorted(maps.Keys(formats)) {
		if formats[path] <= format && !covered[path] {
			t.Errorf("no entry of %s holds %s.\n%s", goldenPath(format), path, adviceOnGap(format))
		}
	}
}

// listPaths gives the format of every path below a message, which is the latest of any of its parts.
func listPaths(formats map[string]uint32, parent string, message protoreflect.MessageDescriptor, since uint32) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if isExempt(parent, field) {
			continue
		}
		path := parent + "." + string(field.Name())
		formats[path] = max(since, pb.FormatOf(field))
		if field.Message() != nil {
			listPaths(formats, path, field.Message(), formats[path])
		}
		if field.Enum() != nil {
			for j := range field.Enum().Values().Len() {
				value := field.Enum().Values().Get(j)
				formats[path+"="+string(value.Name())] = max(formats[path], pb.FormatOf(value))
			}
		}
	}
}

func markPaths(covered map[string]bool, parent string, message protoreflect.Message) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		// An enum without presence holds its first value when it is not set.
		isSet := message.Has(field)
		if !isSet && (field.Enum() == nil || field.HasPresence()) {
			continue
		}
		path, values := parent+"."+string(field.Name()), []protoreflect.Value{message.Get(field)}
		covered[path] = covered[path] || isSet
		if field.IsList() {
			list := values[0].List()
			values = nil
			for j := range list.Len() {
				values = append(values, list.Get(j))
			}
		}
		for _, value := range values {
			if field.Message() != nil {
				markPaths(covered, path, value.Message())
			} else if field.Enum() != nil {
				if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
					covered[path+"="+string(known.Name())] = true
				}
			}
		}
	}
}

// missingEffects is the causes of events, outcomes of imports and key spaces that a replay has yet to produce.
type missingEffects map[string]bool

func keySpaceName(first byte) string { return fmt.Sprintf("a key in the space %q", first) }

func requiredEffects(format uint32) missingEffects {
	missing := missingEffects{}
	for _, enum := range []protoreflect.EnumDescriptor{pb.Cause(0).Descriptor(), pb.Imported_Outcome(0).Descriptor()} {
		for i := range enum.Values().Len() {
			// Apply never produces the unspecified value.
			if value := enum.Values().Get(i); value.Number() != 0 && pb.FormatOf(value) <= format {
				missing[string(value.Name())] = true
			}
		}
	}
	// A key space does not say which format introduced it, so only the newest log must write to all.
	for first := range 256 {
		if format == pb.MaxFormat && keys.WellFormed(append([]byte{byte(first)}, bytes.Repeat([]byte{1}, 100)...)) {
			missing[keySpaceName(byte(first))] = true
		}
	}
	return missing
}

// strikeOff removes what an entry has produced.
func (missing missingEffects) strikeOff(r *replica, results []*pb.Result) {
	for _, result := range results {
		for _, outcome := range result.Imported.GetOutcomes() {
			delete(missing, outcome.String())
		}
	}
	if len(missing) == 0 {
		return
	}
	r.read(func(v *state.View) {
		check(r.t, storage.Walk(v.Snapshot, keys.All(), func(key, _ []byte) error {
			delete(missing, keySpaceName(key[0]))
			return nil
		}))
		check(r.t, storage.Walk(v.Snapshot, keys.SpaceSpan(keys.FeedSpace), state.VisitChunks(func(chunk *pb.Chunk) error {
			for _, e := range chunk.Events {
				delete(missing, e.Cause.String())
			}
			return nil
		})))
	})
}

func (missing missingEffects) report(t *testing.T, format uint32) {
	for _, effect := range slices.Sorted(maps.Keys(missing)) {
		t.Errorf("no entry of %s produces %s.\n%s", goldenPath(format), effect, adviceOnGap(format))
	}
}

func adviceOnGap(format uint32) string {
	cover := fmt.Sprintf("it in %s/scenario, and record it: %s", goldenDir, recordCommand)
	if !isReleased(format) {
		return "Use " + cover
	}
	return fmt.Sprintf("Format %d is released, and has nothing new. Mark it with [(since_format) = %d], or an enum value with [(value_since_format) = %[2]d]. Then use %s",
		format, unreleasedFormat(), cover)
}
