package httpapi

import (
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// These are the parameters that several routes share. Their names are those of the command line's flags, with
// underscores.

var placeholderDocs = map[string]string{
	"collection": "The collection's name.",
	"key":        "The record's key, percent-encoded. It may hold any bytes, and its slashes need no encoding.",
	"name":       "Its name within the collection.",
}

var (
	keyEncoding = param{
		name: "key_encoding", kind: choiceKind(map[string]protoreflect.Value{"base64": protoreflect.ValueOfBool(true)}),
		doc: `The key in the path is in base64, of either alphabet. Most clients cannot send the keys "." and ".." otherwise.`,
	}
	rawParam = param{name: "raw", kind: booleanKind, doc: "Answer with the body alone: a document as JSON, and anything else as application/octet-stream."}
	stale    = param{name: "stale", field: "stale", doc: "Answer from this member's copy without asking the leader. It may be behind."}
	dryRun   = param{name: "dry_run", kind: booleanKind, doc: "Count the records, and change nothing."}

	ifAbsent   = param{name: "if_absent", field: "condition.absent", doc: "Only if there is no live record; the same as If-None-Match: *."}
	ifExists   = param{name: "if_exists", field: "condition.exists", doc: "Only if there is a live record; the same as If-Match: *."}
	ifRevision = param{name: "if_revision", field: "condition.revision", kind: uint64Kind, doc: "Only if the record is at this revision; the same as If-Match."}
	ifFilter   = param{name: "if", field: "condition.filter", doc: "Only if the stored document matches this filter."}
	conditions = []param{ifAbsent, ifExists, ifRevision, ifFilter}

	deadlines = []param{
		{name: "ttl", field: "expiry.ttl", doc: "Expire this long from now."},
		{name: "expires_at", field: "expiry.expires_at", doc: "Expire at this time."},
		{name: "persist", field: "expiry.persist", doc: "No deadline of its own, whatever the collection's default."},
	}
	renewals = []param{
		{name: "renew", field: "renew", doc: "In place of a deadline: the TTL that the record was last given, counted from now."},
		{name: "extend_only", field: "extend_only", doc: "Keep the present deadline if it is later."},
	}
	parent = param{name: "parent", field: "parent", doc: "COLLECTION/KEY of a live record that this one goes with."}

	putParams = slices.Concat(deadlines, []param{{name: "keep_ttl", field: "expiry.keep", doc: "Leave a live record's deadline as it is."}, parent}, conditions)
	addParams = slices.Concat(deadlines, []param{{name: "prefix", field: "prefix", doc: "What the generated key starts with."}, parent})

	touchParams     = slices.Concat(deadlines, renewals, []param{{name: "get", field: "return_value", doc: "Answer with the body too."}}, conditions)
	deleteParams    = slices.Concat([]param{{name: "missing_ok", field: "missing_ok", doc: "Succeed, with revision 0, if there is no live record."}}, conditions)
	incrementParams = slices.Concat([]param{
		{name: "field", field: "field", required: true, doc: "The dotted path of the number. A missing field counts as 0."},
		{name: "by", field: "by", doc: "What to add; 1 by default."},
		{name: "max", field: "max", doc: "Fail rather than go above this."},
	}, deadlines, conditions)

	where         = param{name: "where", field: "filter", doc: "Only the documents that match this filter."}
	requiredWhere = param{name: where.name, field: where.field, doc: where.doc, required: true}
	keyPrefix     = param{name: "prefix", kind: bytesKind, doc: "Only the keys that start with this."}
	fromKey       = param{name: "from", kind: bytesKind, doc: "The lowest key, included."}
	toKey         = param{name: "to", kind: bytesKind, doc: "The end of the range of keys, excluded."}

	matchingParams = []param{where, keyPrefix.nonEmpty(), fromKey.nonEmpty(), toKey.nonEmpty(), dryRun}
	countParams    = []param{
		{name: "collection", field: "selection.collection"},
		keyPrefix.at("selection.prefix"), fromKey.at("selection.from"), toKey.at("selection.to"), where.at("selection.filter"),
		{name: "expiring_within", field: "selection.expiring_within", doc: "Only the records that expire within this time. A scan gives the soonest first."},
		{name: "scope", field: "selection.scope", doc: "Also the records that are due and not yet swept, or only the held or the invalid ones."},
		stale,
	}
	scanParams = slices.Concat(countParams, []param{
		{name: "limit", field: "limit", doc: "The most records in the page, up to 1000."},
		{name: "after", field: "after", doc: "The cursor of the page before."},
		{name: "sort", field: "sort", doc: "Order by the value at this dotted path, and not by key."},
		{name: "any_order", field: "any_order", doc: "Use whichever order costs least."},
		{name: "reverse", field: "reverse", doc: "Reverse the order."},
		{name: "keys_only", field: "keys_only", doc: "Leave out the bodies."},
	})

	ruleParams = []param{
		{name: "name", field: "rule.name", doc: `The rule's name; "default" if it is not given.`},
		{name: "lifetime", field: "rule.lifetime", doc: "Expire this long after the record's creation."},
		{name: "idle", field: "rule.idle", doc: "Expire this long after its last write or touch."},
		{name: "field", field: "rule.field.path", doc: "Expire at the time in this field of the document."},
		{name: "after", field: "rule.field.after", doc: "With field: this long after that time."},
		{name: "format", field: "rule.field.format", kind: enumKind(lapsev1.TimeFormat(0).Descriptor(), "auto"), doc: "With field: how the time is written."},
		{
			name: "on_invalid", field: "rule.field.keep_invalid", doc: "With field: what to do with a write whose time cannot be understood.",
			kind: choiceKind(map[string]protoreflect.Value{"reject": protoreflect.ValueOfBool(false), "keep": protoreflect.ValueOfBool(true)}),
		},
		{name: "when", field: "rule.when", doc: "Only for the documents that match this filter."},
		{name: "unset", field: "rule.unset", doc: "Remove these fields at the deadline, and leave the record."},
	}

	matter     = param{name: "name", field: "name", notEmpty: true, doc: "The matter that the hold belongs to."}
	holdReason = param{name: "reason", field: "reason", doc: "Why it is held."}

	onlyCauses   = param{name: "only", field: "causes", doc: "Only the events with one of these causes."}
	holder       = param{name: "holder", field: "holder", required: true, doc: "8 to 64 bytes that no other process uses, such as a UUID."}
	acknowledged = param{name: "revision", field: "acknowledge", required: true, doc: "The revision up to which the events have been handled."}
)
