// The dialogs for one record. Each tells done what it has changed.

import { call, duration } from './api.js';
import { dialog, el, labelled } from './dom.js';
import { counted, holdText, keyText, reason, span, timeText, valueText, visible } from './format.js';
import { placeHold } from './hold.js';
import { wholeKey } from './selection.js';

const shownCharacters = 100_000;

// Changes a record only if it is still at the revision that the page showed.
async function changeShown(name, collection, { key, revision }, request) {
  try {
    return await call(name, { collection, key, condition: { revision }, ...request });
  } catch (error) {
    // A legal hold has the same status, and its own message.
    if (error.status !== 409 || !/it is at revision \d+, not \d+$/.test(error.message)) throw error;
    throw new Error(`This record has been written since it was shown, so nothing was changed. Cancel, and look at it again. (${error.message})`, { cause: error });
  }
}

export function inspect(collection, record, done) {
  const line = (text, attributes) => el('p', attributes, text);
  const hold = () => {
    box.close();
    placeHold(collection, record.key, done);
  };
  const box = dialog(keyText(record.key), [
    wholeKey(record.key),
    line(record.expiresAt ? `Expires at ${timeText(record.expiresAt)}: ${reason(record)}` : `Does not expire: ${reason(record)}`),
    ...record.fieldDeadlines.map(({ fields, expiresAt, rule }) =>
      line(visible(`${fields.join(',')} will be unset at ${timeText(expiresAt)}${rule ? ` by rule ${rule}` : ''}`))),
    ...(record.holds ?? []).map((hold) => line(holdText(hold))),
    record.retainedUntil && line(`Retained until ${timeText(record.retainedUntil)}: it cannot be changed or removed before then`),
    record.problem && line(visible(record.problem), { class: 'warn' }),
    record.parent && line(`Its parent is ${visible(record.parent.collection)}/${keyText(record.parent.key)}`),
    line(`Created at ${timeText(record.createdAt)}, last written at ${timeText(record.updatedAt)}, revision ${record.revision}`, { class: 'quiet' }),
    el('pre', { tabindex: 0, 'aria-label': `Value, up to ${counted(shownCharacters, 'character')}` }, valueText(record.value, shownCharacters)),
    !record.expired && el('div', {}, el('button', { type: 'button', click: hold }, 'Place a hold')),
  ]);
}

export function confirmRenew(collection, shown, done) {
  const { key } = shown;
  const ttl = el('input', { name: 'ttl', placeholder: '30m', autofocus: true, autocomplete: 'off' });
  dialog(`Renew ${keyText(key)}`, [
    wholeKey(key),
    labelled('Its own TTL, from now', ttl),
    el('p', { class: 'quiet' }, 'Leave this empty only to restart an idle rule. A rule or a parent with an earlier deadline still wins.'),
  ], {
    confirm: 'Renew',
    async action() {
      const { header, record } = await changeShown('Touch', collection, shown, { expiry: ttl.value.trim() ? { ttl: await duration(ttl.value) } : null });
      const left = record.expiresAt ? `expires in ${span(Date.parse(record.expiresAt) - Date.parse(header.now), 2)}` : 'does not expire';
      done(`${keyText(key)} ${left}: ${reason(record)}.`);
    },
  });
}

export function confirmDelete(collection, shown, done) {
  const { key } = shown;
  dialog(`Delete ${keyText(key)}?`, [wholeKey(key), el('p', {}, 'Any records that have it as their parent go with it. This cannot be undone.')], {
    confirm: 'Delete',
    tone: 'danger',
    async action() {
      await changeShown('Delete', collection, shown);
      done(`${keyText(key)} is deleted.`);
    },
  });
}
