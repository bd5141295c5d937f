// A collection's holds: by name, by filter and on each record, below its minimum retention.

import { call, poll } from './api.js';
import { alertLine, attempt, el, fill } from './dom.js';
import { actorText, count, keyText, retentionText, timeText, visible } from './format.js';
import { confirmRelease, placeHold } from './hold.js';
import { pager } from './pager.js';
import { table } from './table.js';

const nameText = ({ name }) => (name ? visible(name) : el('em', { class: 'quiet' }, 'no name'));

// The columns that describe one hold. It has no actor if security was off.
const holdColumns = [
  ['Reason', null, (h) => visible(h.reason ?? '')],
  ['Set', 'tight', (h) => h.setAt && timeText(h.setAt)],
  ['By', null, (h) => (h.setBy ? visible(actorText(h.setBy)) : '–')],
];

// Lists what lapse release ends without a key: each name, and the holds by filter that have none.
function matters(c) {
  const onKeys = new Map(c.matters.filter((m) => m.name).map((m) => [m.name, m.records]));
  return [...new Set([...onKeys.keys(), ...c.filterHolds.map((h) => h.name)])].sort()
    .map((name) => ({ name, keys: onKeys.get(name) ?? 0, filters: c.filterHolds.filter((h) => h.name === name).length }));
}

// Lists each hold of a record. A hold from format 1 is not among a record's holds, and has no name.
function holdsOf({ key, holds, holdInherited }) {
  const placed = (hold) => {
    if (holdInherited) return 'with its parent';
    return hold.byFilter ? 'by filter' : `by key${hold.imported ? ', imported' : ''}`;
  };
  return (holds.length > 0 ? holds : [{ name: '' }])
    .map((hold, i) => ({ ...hold, key, id: `${key} ${placed(hold)} ${hold.byFilter ? i : ''} ${hold.name}`, placed: placed(hold), onKey: !holdInherited && !hold.byFilter }));
}

export function holdsPage(collection, signal) {
  const [alert, refusal, recordsAlert] = [alertLine(), alertLine(), alertLine()];
  const outcome = el('p', { role: 'status' });
  const retention = el('p', { id: 'retention' });

  function done(text) {
    fill(outcome, text);
    refresh();
    held.refresh();
  }
  const release = (label, request) => el('button', {
    'aria-label': label,
    click: attempt(refusal, () => confirmRelease({ collection, ...request }, signal, done).catch((error) => {
      refusal.scrollIntoView({ block: 'center' }); // The button may be far below it.
      throw error;
    })),
  }, 'Release');
  const byName = table('Holds by name', [
    ['Name', null, (m) => (m.name ? visible(m.name) : el('em', { class: 'quiet' }, 'no name, by filter'))],
    // A hold on a key that has no name is released by its key, and so is not part of any row here.
    ['On keys', 'number', (m) => (m.name ? count(m.keys) : '–')],
    ['By filters', 'number', (m) => count(m.filters)],
    ['Change', 'number', ({ name }) => release(name ? `Release every hold named ${visible(name)}` : 'Release the holds by filter without a name', { name })],
  ], (m) => m.name, 'There is no named hold, and none by filter.');
  const byFilter = table('Holds by filter', [
    ['Name', null, nameText], ['Filter', 'key', (h) => visible(h.filter.json)], ...holdColumns,
  ], (h) => `${h.filter.json} ${h.name}`, 'There is no hold by filter.');
  const onRecords = table('Held records', [
    ['Key', 'key', (h) => keyText(h.key)], ['Name', null, nameText], ['Held', 'tight', (h) => h.placed], ...holdColumns,
    ['Change', 'number', ({ key, name, onKey }) => onKey && release(`Release ${keyText(key)} from ${name ? visible(name) : 'its hold without a name'}`, { key, name })],
  ], (h) => h.id);

  const refresh = poll(signal, alert, 2000, async (round) => {
    const { collection: c } = await call('GetCollection', { collection }, round);
    fill(retention, el('strong', {}, 'Minimum retention'), `: ${retentionText(c)}`,
      c.minRetention && '. Until that long after its write, a record cannot be changed or removed. No release ends this.');
    byName.show(matters(c));
    byFilter.show(c.filterHolds);
  });
  const held = pager({ selection: { collection, scope: 'SCOPE_HELD' }, keysOnly: true }, signal, recordsAlert,
    (records, emptyText) => onRecords.show(records.flatMap(holdsOf), emptyText));

  const section = (id, title, ...content) => el('section', { id, class: 'stacked' }, el('h2', {}, title), ...content);
  return [
    el('div', { class: 'row' }, el('h1', {}, `Holds in ${visible(collection)}`),
      el('button', { class: 'primary', click: () => placeHold(collection, null, done) }, 'Place a hold')),
    alert, refusal, outcome, retention,
    section('by-name', 'By name', byName.element),
    section('by-filter', 'By filter', byFilter.element),
    section('held', 'Held records', recordsAlert, onRecords.element, held.buttons),
  ];
}
