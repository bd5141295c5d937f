// The audit log, newest first: all of it, or one collection's entries.

import { call } from './api.js';
import { auditExport } from './audit-export.js';
import { actor, coverage, what } from './audit-text.js';
import { alertLine, attempt, el, fill } from './dom.js';
import { timeText, visible } from './format.js';
import { table } from './table.js';

export function auditPage(collection, signal) {
  const alert = alertLine();
  const extent = el('p', { class: 'quiet' });
  const log = table('Audit log', [
    ['Sequence', 'number', (e) => el('span', { title: `revision ${e.revision}` }, e.sequence)],
    ['Time', 'tight', (e) => timeText(e.time)],
    ['Actor', null, (e) => visible(actor(e))],
    ['Action', 'tight', (e) => visible(e.action)],
    ['Collection', null, (e) => visible(e.collection)],
    ['What', 'reason', what],
  ], (e) => e.sequence, 'There is no entry.');
  const older = el('button', { hidden: true, click: attempt(alert, load) }, 'Older entries');
  const entries = [];
  let after = '0';

  async function load() {
    let page;
    do {
      page = await call('ReadAuditLog', { collection, after, newestFirst: true }, signal);
      after = page.next;
    } while (page.entries.length === 0 && after !== '0');
    entries.push(...page.entries);
    log.show(entries);
    fill(extent, coverage(page));
    older.hidden = after === '0';
  }
  load().catch((error) => error.name !== 'AbortError' && fill(alert, error.message));
  return [
    el('h1', {}, collection ? `Audit log of ${visible(collection)}` : 'Audit log'), alert, auditExport(collection, signal),
    el('section', { id: 'audit', class: 'stacked' }, extent, log.element, el('div', {}, older)),
  ];
}
