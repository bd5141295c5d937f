package httpapi

import (
	"reflect"
	"slices"

	"github.com/lapse/lapse/rpc/jsonform"
	"github.com/lapse/lapse/rpc/lapsev1"
)

// collectionPath begins most paths. A key always comes last, after the segment that names the operation, such as
// touch, so that it can have slashes.
const collectionPath = "/v1/collections/{collection}"

// allRoutes returns the routes of the API.
func allRoutes() (routes []*route) {
	for _, r := range slices.Concat(
		recordRoutes(), selectionRoutes(), feedRoutes(), collectionRoutes(), policyRoutes(), holdRoutes(),
		eraseRoutes(), actionRoutes(), auditRoutes(), clusterRoutes(),
	) {
		routes = append(routes, r.compile())
	}
	return routes
}

func recordRoutes() []route {
	const record = collectionPath + "/records/{key}"
	return []route{{
		pattern: "GET " + record, summary: "Read a record, which is absent from its deadline on",
		method: unary(service.Get), params: []param{rawParam, stale, ifRevision.at("")}, replyField: "record", serve: getRecord,
	}, {
		pattern: "PUT " + record, summary: "Create or replace a record",
		method: unary(service.Put), params: putParams, body: valueBody, replyField: "record",
	}, {
		pattern: "PATCH " + record, summary: "Merge into a document, and keep its deadline",
		method: unary(service.Patch), params: conditions, body: patchBody, replyField: "record",
	}, {
		pattern: "DELETE " + record, summary: "Delete a record",
		method: unary(service.Delete), params: deleteParams, replyField: "record",
	}, {
		pattern: "POST " + collectionPath + "/records", summary: "Create a record under a generated, time-ordered key",
		method: unary(service.Add), params: addParams, body: valueBody, replyField: "record",
	}, {
		pattern: "POST " + collectionPath + "/touch/{key}", summary: "Change or renew a record's deadline, and leave its body",
		method: unary(service.Touch), params: touchParams, replyField: "record",
	}, {
		pattern: "POST " + collectionPath + "/increment/{key}", summary: "Add to a number in a document; a deadline applies only if this creates the record",
		method: unary(service.Increment), params: incrementParams, replyField: "record",
	}, {
		pattern: "POST " + collectionPath + "/take/{key}", summary: "Read and delete a record atomically",
		method: unary(service.Take), params: conditions, replyField: "record",
	}, {
		pattern: "POST /v1/batch", summary: "Apply up to 1000 operations in order, all or none",
		method: unary(service.Batch), body: batchBody,
	}}
}

func selectionRoutes() []route {
	return []route{{
		pattern: "GET " + collectionPath + "/records", summary: "Read a page of records; there are more until the cursor is empty",
		method: unary(service.Scan), params: scanParams,
	}, {
		pattern: "POST " + collectionPath + "/scan", id: "ScanByPost", summary: "Read a page of records, with the parameters in the body",
		method: unary(service.Scan), params: scanParams,
	}, {
		pattern: "GET " + collectionPath + "/count", summary: "Count records at one instant",
		method: unary(service.Count), params: countParams,
	}, {
		pattern: "POST " + collectionPath + "/count", id: "CountByPost", summary: "Count records, with the parameters in the body",
		method: unary(service.Count), params: countParams,
	}, {
		pattern: "POST " + collectionPath + "/touch-matching", summary: "Change or renew the deadlines of many records, in batches",
		method: unary(service.TouchMatching), params: slices.Concat(matchingParams, deadlines, renewals),
		serve: touchMatching, replyType: reflect.TypeFor[touchedReply](),
	}, {
		pattern: "POST " + collectionPath + "/delete-matching", summary: "Delete many records, in batches",
		method: unary(service.DeleteMatching), params: matchingParams, serve: deleteMatching, replyType: reflect.TypeFor[deletedReply](),
	}}
}

func feedRoutes() []route {
	const consumer = collectionPath + "/consumers/{name}"
	return []route{{
		pattern: "GET " + collectionPath + "/events", summary: "Stream the feed as server-sent events, whose ids are revisions",
		method: watchMethod, serve: streamEvents, streams: true, params: []param{
			{name: "from", field: "after_revision", doc: "Start after this revision; 0 for all that are kept. By default it starts at the present."},
			onlyCauses, keyPrefix.at("prefix"),
			{name: "no_follow", field: "no_follow", doc: "End at the present, and do not wait for more."},
			{name: "bodies", field: "bodies", doc: "Fail unless the feed has kept the bodies, or leave them out. By default events have those that were kept."},
		},
	}, {
		pattern: "GET " + collectionPath + "/why/{key}", summary: "Say what became of a key: its record, or the event that removed it",
		method: unary(service.Why),
	}, {
		pattern: "GET /v1/consumers", id: "ListAllConsumers", summary: "List the consumers of every collection",
		method: unary(service.ListConsumers),
	}, {
		pattern: "GET " + collectionPath + "/consumers", summary: "List a collection's consumers, with their lag",
		method: unary(service.ListConsumers),
	}, {
		pattern: "POST " + consumer + "/claim", summary: "Take a consumer's lease of five seconds, and create the consumer if need be",
		method: unary(service.ClaimConsumer), preset: &lapsev1.ClaimConsumerRequest{Create: true}, params: []param{holder},
	}, {
		pattern: "POST " + consumer + "/acknowledge", id: "AcknowledgeConsumer", summary: "Move a consumer on, and renew or end its lease",
		method: unary(service.ClaimConsumer), preset: &lapsev1.ClaimConsumerRequest{Renew: true},
		params: []param{holder, acknowledged, {name: "release", field: "release", doc: "End the lease."}},
	}, {
		pattern: "POST " + consumer + "/seek", summary: "Set a consumer's position",
		method: unary(service.SeekConsumer),
		params: []param{{name: "revision", field: "after_revision", required: true, doc: "The revision to go on after; 0 for the oldest event kept."}},
	}, {
		pattern: "DELETE " + consumer, summary: "Forget a consumer", method: unary(service.RemoveConsumer),
	}}
}

func collectionRoutes() []route {
	return []route{{
		pattern: "GET /v1/collections", summary: "List the collections", method: unary(service.ListCollections),
	}, {
		pattern: "GET " + collectionPath, summary: "Describe a collection", method: unary(service.GetCollection), replyField: "collection",
	}, {
		pattern: "PATCH " + collectionPath, summary: "Change the settings given, and create the collection if need be",
		method: unary(service.SetCollection), params: []param{
			{name: "default_ttl", field: "default_ttl", clearedBy: "clear_default_ttl", doc: "The TTL of later writes that give no deadline."},
			{name: "max_ttl", field: "max_ttl", clearedBy: "clear_max_ttl", doc: "Refuse a write that would leave a record living longer."},
			{name: "min_retention", field: "min_retention", clearedBy: "clear_min_retention", doc: "Keep each record unchanged for this long. Raising it cannot be undone for the live records."},
			{name: "notice", field: "notice", clearedBy: "notice", doc: "Announce each record with an expiring event this long before its deadline."},
			{name: "jitter", field: "jitter", clearedBy: "jitter", doc: "Shorten each later TTL by a random time of up to this."},
			{name: "max_bytes", field: "max_bytes", clearedBy: "max_bytes", kind: sizeKind, doc: "Refuse a write that would grow the collection beyond this size."},
			{name: "sweep_rate", field: "sweep_rate", clearedBy: "sweep_rate", doc: "The most removals a second."},
			{name: "feed", field: "feed", doc: "What the feed records. off discards its events."},
		},
	}, {
		pattern: "DELETE " + collectionPath, summary: "Remove a collection and its records", method: unary(service.DropCollection),
	}, {
		pattern: "GET " + collectionPath + "/indexes", summary: "List a collection's indexes", method: unary(service.ListIndexes),
	}, {
		pattern: "POST " + collectionPath + "/indexes", summary: "Start to build an index",
		method: unary(service.CreateIndex), params: []param{
			{name: "fields", field: "index.fields", required: true, doc: "The dotted paths to index."},
			{name: "name", field: "index.name", doc: "By default, the fields with commas between them."},
			{name: "unique", field: "index.unique", doc: "No two live records may share an entry."},
			{name: "sparse", field: "index.sparse", doc: "Leave out the records that have none of the fields."},
			{name: "when", field: "index.when", doc: "Only the documents that match this filter."},
		},
	}, {
		pattern: "DELETE " + collectionPath + "/indexes/{name}", summary: "Remove an index", method: unary(service.DropIndex),
	}}
}

func policyRoutes() []route {
	const policy = collectionPath + "/policy"
	return []route{{
		pattern: "GET " + policy, id: "GetPolicy", summary: "Show a collection's rules, and the state of its sweep",
		method: unary(service.GetCollection), serve: getPolicy, replyType: reflect.TypeFor[jsonform.Policy](),
	}, {
		pattern: "DELETE " + policy, summary: "Remove every rule", method: unary(service.ClearRules), replyField: "policy",
	}, {
		pattern: "PUT " + policy + "/rules/{name}", summary: "Add or replace a rule, which holds at once for old records and new",
		method: unary(service.SetRule), params: ruleParams, replyField: "policy",
	}, {
		pattern: "DELETE " + policy + "/rules/{name}", id: "ClearRule", summary: "Remove a rule", method: unary(service.ClearRules), replyField: "policy",
	}, {
		pattern: "POST " + policy + "/preview", summary: "Say when the live records would expire under a rule, and change nothing",
		method: unary(service.PreviewRule), params: ruleParams,
	}, {
		pattern: "POST " + policy + "/pause", summary: "Stop the sweep; due records stay hidden", method: unary(service.Pause),
	}, {
		pattern: "POST " + policy + "/resume", summary: "Resume the sweep", method: unary(service.Resume),
	}, {
		pattern: "POST " + policy + "/rescue", summary: "Write a page of due, unswept records again; there are more until the cursor is empty",
		method: unary(service.Rescue), params: []param{
			where, {name: "ttl", field: "ttl", doc: "Their new TTL."}, {name: "after", field: "after", doc: "The cursor of the step before."},
		},
	}}
}

func holdRoutes() []route {
	const holds = collectionPath + "/holds"
	return []route{{
		pattern: "PUT " + holds + "/{key}", summary: "Exempt a record from expiry and from changes",
		method: unary(service.Hold), params: append([]param{matter, holdReason}, conditions...), replyField: "record",
	}, {
		pattern: "DELETE " + holds + "/{key}", summary: "End one hold on a record",
		method: unary(service.Release), params: append([]param{matter}, conditions...), replyField: "record",
	}, {
		pattern: "POST " + holds, summary: "Hold the records that match a filter, and those that are written later",
		method: unary(service.HoldMatching), params: []param{requiredWhere, matter, holdReason},
	}, {
		pattern: "DELETE " + holds, summary: "End every hold of a matter or, without a name, the holds by filter that have none",
		method: unary(service.ReleaseMatter), params: []param{matter},
	}}
}

func eraseRoutes() []route {
	receipt := reflect.TypeFor[jsonform.Receipt]()
	return []route{{
		pattern: "POST " + collectionPath + "/erase/{key}", summary: "Remove a record and its history, and wait until no member's files hold them",
		method: unary(service.Erase), params: []param{eraseReason, eraseTimeout}, serve: erase, replyType: receipt,
	}, {
		pattern: "POST " + collectionPath + "/erase", id: "EraseMatching", summary: "Erase the documents that match a filter",
		method: unary(service.Erase), params: []param{requiredWhere, eraseReason, eraseTimeout}, serve: erase, replyType: receipt,
	}}
}

func auditRoutes() []route {
	params := []param{
		{name: "after", field: "after", doc: "The sequence number to continue after, in the order of reading."},
		{name: "reverse", field: "newest_first", doc: "Read the newest entries first."},
	}
	return []route{{
		pattern: "GET /v1/audit", id: "ReadWholeAuditLog", summary: "Read a page of the audit log; there are more until next is 0",
		method: unary(service.ReadAuditLog), params: params,
	}, {
		pattern: "GET " + collectionPath + "/audit", summary: "Read a page of a collection's entries in the audit log",
		method: unary(service.ReadAuditLog), params: params,
	}}
}

func actionRoutes() []route {
	const action = collectionPath + "/actions/{name}"
	return []route{{
		pattern: "GET /v1/actions", id: "ListAllActions", summary: "List the actions of every collection", method: unary(service.ListActions),
	}, {
		pattern: "GET " + collectionPath + "/actions", summary: "List a collection's actions, with their lag and failures", method: unary(service.ListActions),
	}, {
		pattern: "POST " + action, summary: "Create an action; only this reply has a webhook's secret",
		method: unary(service.CreateAction), params: []param{
			{name: "webhook", field: "definition.webhook", doc: "Post each event to this URL."},
			{name: "archive", field: "definition.archive", doc: "Store removed records under s3://BUCKET/PREFIX or file:///DIR."},
			{name: "delete_object", field: "definition.delete_object", doc: "Delete the object that a removed record names, within s3://BUCKET/PREFIX."},
			{name: "field", field: "definition.field", doc: "With delete_object: the field that names the object."},
			onlyCauses.at("definition.causes"),
			{name: "keys_only", field: "definition.keys_only", doc: "With webhook: send no bodies, and have the feed keep none for it."},
			{name: "access_key_id", field: "access_key_id", doc: "For S3, in place of the credentials in the leader's environment."},
			{name: "secret_access_key", field: "secret_access_key", doc: "Its secret. Send it in the body, since proxies log URLs."},
		},
	}, {
		pattern: "GET " + action, summary: "Describe an action, and list the events that it has set aside", method: unary(service.GetAction),
	}, {
		pattern: "POST " + action + "/pause", summary: "Pause an action", method: unary(service.PauseAction),
	}, {
		pattern: "POST " + action + "/resume", summary: "Resume an action", method: unary(service.ResumeAction),
		params: []param{{name: "accept_loss", field: "accept_loss", doc: "Let an action that has lost events go on from the oldest event kept."}},
	}, {
		pattern: "POST " + action + "/retry", summary: "Try the events that are set aside again now", method: unary(service.RetryAction),
	}, {
		pattern: "POST " + action + "/skip", summary: "Give up an event that is set aside", method: unary(service.SkipActionEvent),
		params: []param{{name: "revision", field: "revision", required: true, doc: "The event's revision."}},
	}, {
		pattern: "DELETE " + action, summary: "Remove an action", method: unary(service.RemoveAction),
	}}
}

func clusterRoutes() []route {
	return []route{{
		pattern: "GET /v1/status", summary: "Describe the cluster as this member sees it", method: unary(service.Status), withHeader: true,
	}, {
		pattern: "GET /v1/clock", summary: "Read the cluster's time, as this member estimates it", method: unary(service.Ping), withHeader: true,
	}, {
		pattern: "POST /v1/clock/advance", summary: "Move a test clock on, and wait until what fell due has been swept",
		method: unary(service.AdvanceClock), withHeader: true, serve: advanceClock,
		params: []param{{name: "by", field: "by", required: true, doc: "How far to move it, such as 30d."}},
	}, {
		pattern: "GET /v1/openapi.json", id: "GetOpenAPI", summary: "Get this document", public: true,
		serve: func(x *exchange) (any, error) { return x.api.openAPI(), nil }, replyType: reflect.TypeFor[object](),
	}}
}
