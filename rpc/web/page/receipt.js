// The receipt of an erase. Its text and its JSON are those of lapse erase, and name no key.

import { copyButton, saveLines } from './copy.js';
import { el } from './dom.js';
import { counted, visible } from './format.js';

// Unlike counted, this has no thousands separator, as on the command line.
const records = (n) => `${n} ${n === 1 ? 'record' : 'records'}`;

const asText = (r) => [
  ['collection', r.collection], ['erased', records(r.erased)], ['held', records(r.held)], ['redacted events', r.redactedEvents],
  ['redacted replies', r.redactedReplies], ['revision', r.revision], ['completed', r.completedAt], ['members', r.members.join(', ')],
].map(([name, value]) => `${name.padEnd(18)}${visible(String(value))}\n`).join('');

const asObject = (r) => ({
  collection: r.collection, erased: r.erased, held: r.held, redacted_events: r.redactedEvents, redacted_replies: r.redactedReplies,
  revision: r.revision, completed_at: r.completedAt, members: r.members,
});

export function receipt(r) {
  const text = el('pre', {}, asText(r));
  const status = el('p', { role: 'status' });
  const save = () => saveLines(`erase-receipt-${r.revision}.json`, [JSON.stringify(asObject(r))]);
  return el('section', { id: 'receipt', tabindex: -1, 'aria-label': 'Receipt' }, el('h2', {}, 'Receipt'),
    r.held > 0 ? el('p', { class: 'warn' }, `A legal hold or a minimum retention keeps ${counted(r.held, 'record')}; erase again once that has ended.`)
      : el('p', { class: 'good' }, 'No file of any member holds the erased records.'),
    text,
    el('div', { class: 'row' }, copyButton('Copy the receipt', text, status), el('button', { click: save }, 'Save as JSON')),
    status);
}
