// A page of records, with a countdown for each, and the search that picks them.

import { now } from './api.js';
import { alertLine, el, fill, labelled, select } from './dom.js';
import { countdown, keyText, reason, timeText, toBase64, valueText, visible } from './format.js';
import { pager } from './pager.js';
import { confirmDelete, confirmRenew, inspect } from './record.js';
import { table } from './table.js';

const scopes = { SCOPE_UNSPECIFIED: 'Live', SCOPE_INVALID: 'Invalid', SCOPE_HELD: 'On hold', SCOPE_INCLUDE_EXPIRED: 'Live and due' };

function timeLeft(record, row) {
  const left = record.expiresAt ? Date.parse(record.expiresAt) - now() : Infinity;
  row.classList.toggle('gone', record.expired || left <= 0);
  if (record.expired || left <= 0) return 'due';
  return record.expiresAt ? countdown(left) : 'never';
}

export function records(collection, signal) {
  const alert = alertLine();
  const outcome = el('p', { role: 'status' });
  const prefix = el('input', { name: 'prefix', spellcheck: 'false', autocomplete: 'off' });
  const filter = el('input', { name: 'filter', spellcheck: 'false', placeholder: '{"status": "pending"}' });
  const scope = select({ name: 'scope' }, scopes);
  let shown = [];
  let emptyText = '';

  const done = (text) => { fill(outcome, text); pages.refresh(); };
  // A button outlasts its record's refreshes, so it looks the record up.
  const button = (text, { key }, act, attributes) => el('button', {
    ...attributes, click: () => act(collection, shown.find((record) => record.key === key), done),
  }, text);
  const action = (text, record, act) => button(text, record, act, { 'aria-label': `${text} ${keyText(record.key)}` });
  const list = table('Records', [
    ['Key', null, (r) => button(keyText(r.key), r, inspect, { class: 'key' })],
    ['Value', 'value', (r) => el('code', {}, r.excerpt)],
    ['Expires in', 'number', timeLeft],
    ['Why', 'reason', (r) => [reason(r), r.retainedUntil && el('div', {}, `retained until ${timeText(r.retainedUntil)}`),
      r.problem && el('div', { class: 'warn' }, visible(r.problem))]],
    ['Change', 'number', (r) => !r.expired && [action('Renew', r, confirmRenew), !r.held && !r.retainedUntil && action('Delete', r, confirmDelete)]],
  ], (r) => r.key);
  const draw = () => list.show(shown, emptyText);
  const pages = pager({ selection: { collection } }, signal, alert, (page, whenEmpty) => {
    // The excerpt is made once, since the table is drawn ten times a second and a body may be large.
    [shown, emptyText] = [page.map((record) => ({ ...record, excerpt: valueText(record.value, 200) })), whenEmpty];
    draw();
  });

  function search(event) {
    event.preventDefault();
    fill(outcome);
    pages.search({ selection: { collection, prefix: toBase64(prefix.value), scope: scope.value, filter: filter.value.trim() ? { json: filter.value } : null } });
  }

  const ticking = setInterval(draw, 100);
  signal.addEventListener('abort', () => clearInterval(ticking));

  return el('section', { id: 'records' }, el('h2', {}, 'Records'),
    el('form', { class: 'row', role: 'search', submit: search },
      labelled('Key starts with', prefix), labelled('Filter', filter, { class: 'wide' }), labelled('Show', scope), el('button', {}, 'Search')),
    alert, outcome, list.element, pages.buttons);
}
