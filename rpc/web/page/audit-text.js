// Describes the audit log and its entries, in the words and the JSON of lapse audit.

import { actorText, count, counted, timeText, visible } from './format.js';

export function actor(entry) {
  if (entry.bySystem) return 'system';
  return entry.actor ? actorText(entry.actor) : 'anonymous';
}

export const what = ({ name, detail, counts, unfinished, reason }) => visible([
  name, detail, counts && counted(counts.records, 'record'), Number(counts?.held) > 0 && `${count(counts.held)} held`,
  Number(counts?.redactedEvents) + Number(counts?.redactedReplies) > 0 && `redacted events ${count(counts.redactedEvents)}, replies ${count(counts.redactedReplies)}`,
  unfinished && 'unfinished', reason && `reason ${JSON.stringify(reason)}`,
].filter(Boolean).join('; '));

// Says since when the log has every entry.
export function coverage(page) {
  if (!page.beganAt) return 'Nothing has been recorded yet.';
  if (Number(page.discarded) === 0) return `The log is complete since its first entry, at ${timeText(page.beganAt)}.`;
  return `The log is complete after entry ${page.completeAfter}, of ${timeText(page.completeSince)}. Up to there, its bound has discarded ${count(page.discarded)} entries.`;
}

// The sequence and the revision are copied as digits, since a number of JavaScript could round them.
export function entryJSON(e) {
  const rest = JSON.stringify({
    time: timeText(e.time), actor: actor(e), token_id: e.actor?.tokenId || undefined, token_name: e.actor?.tokenName || undefined,
    action: e.action, collection: e.collection, name: e.name, reason: e.reason, detail: e.detail,
    counts: e.counts && {
      records: Number(e.counts.records), held: Number(e.counts.held),
      redacted_events: Number(e.counts.redactedEvents), redacted_replies: Number(e.counts.redactedReplies),
    },
    unfinished: e.unfinished || undefined,
  });
  return `{"sequence":${e.sequence},"revision":${e.revision},${rest.slice(1)}`;
}
