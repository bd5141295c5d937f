// The audit log, newest first: all of it, or one collection's entries.

import { call } from './api.js';
import { alertLine, attempt, el, fill } from './dom.js';
import { actorText, count, counted, visible } from './format.js';
import { table } from './table.js';

function actor(entry) {
  if (entry.bySystem) return 'system';
  return entry.actor ? visible(actorText(entry.actor)) : 'anonymous';
}

const what = ({ name, detail, counts, unfinished }) => visible([
  name, detail, counts && counted(counts.records, 'record'), Number(counts?.held) > 0 && `${count(counts.held)} held`, unfinished && 'unfinished',
].filter(Boolean).join('; '));

function reach(page) {
  if (!page.beganAt) return 'Nothing has been recorded yet.';
  if (Number(page.discarded) === 0) return `The log is complete since its first entry, at ${page.beganAt}.`;
  return `The log is complete after entry ${page.completeAfter}, of ${page.completeSince}. Up to there, its bound has discarded ${count(page.discarded)} entries.`;
}

export function auditPage(collection, signal) {
  const alert = alertLine();
  const extent = el('p', { class: 'quiet' });
  const log = table('Audit log', [
    ['Sequence', 'number', (e) => el('span', { title: `revision ${e.revision}` }, e.sequence)],
    ['Time', 'tight', (e) => e.time],
    ['Actor', null, actor],
    ['Action', 'tight', (e) => visible(e.action)],
    ['Collection', null, (e) => visible(e.collection)],
    ['What', null, what],
    ['Reason', null, (e) => visible(e.reason)],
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
    fill(extent, reach(page));
    older.hidden = after === '0';
  }
  load().catch((error) => error.name !== 'AbortError' && fill(alert, error.message));
  return [el('h1', {}, 'Audit log'), alert, el('section', { id: 'audit' }, extent, log.element, older)];
}
