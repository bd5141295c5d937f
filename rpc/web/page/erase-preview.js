// What an erase would remove and what it would leave, and the dialog that confirms it.

import { call } from './api.js';
import { dialog, el, hint, labelled, textInput } from './dom.js';
import { bytesText, count, counted, keyText, sampleText, timeText, visible } from './format.js';
import { table } from './table.js';

const erasedCount = (p) => Object.values(p.erased).reduce((sum, group) => sum + group.count, 0);

const amount = (p) => `${p.truncated ? 'at least ' : ''}${counted(erasedCount(p), 'record')}`;

const selected = ({ key, filter }) => el('p', {}, key ? 'The key ' : 'The documents that match ', el('code', { class: 'key' }, key ? bytesText(key) : visible(filter.json)));

function warnings({ collection }, p) {
  return [
    p.matchesAll && el('p', { class: 'bad' }, `This filter leaves out no document, so it would erase every document of ${visible(collection)}.`),
    p.truncated && el('p', { class: 'bad' }, 'There are too many records to count them all. The erase also removes those that are not counted here.'),
    p.held > 0 && el('p', { class: 'warn' }, `A legal hold or a minimum retention keeps ${counted(p.held, 'record')}, counting descendants.`),
  ].filter(Boolean);
}

const keptBy = ({ held, holds, retainedUntil }) => [
  held && (holds.length > 0 ? `hold ${visible(holds.join(', '))}` : 'hold without a name'),
  retainedUntil && `retained until ${timeText(retainedUntil)}`,
].filter(Boolean).join('; ');

function erasedTable(p) {
  const list = table('Records that would be erased', [
    ['Collection', null, ([name]) => (name ? visible(name) : el('em', {}, 'others, which this token may not read'))],
    ['Records', 'number', ([, group]) => count(group.count)],
    ['Keys', 'key', ([, group]) => sampleText(group)],
  ], ([name]) => name);
  list.show(Object.entries(p.erased));
  return list.element;
}

function confirm(selection, p, signal, erase) {
  const { collection } = selection;
  const typed = (p.matchesAll || p.truncated) && textInput({ name: 'collection' });
  dialog(erasedCount(p) > 0 ? `Erase ${amount(p)}?` : 'Erase from the feeds and the stored replies?', [
    selected(selection), ...warnings(selection, p), el('p', {}, 'This cannot be undone.'),
    typed && labelled(`Type ${visible(collection)} to confirm`, typed),
  ], {
    confirm: 'Erase for good',
    tone: 'danger',
    async action(cancelled) {
      if (typed && typed.value !== visible(collection)) throw new Error('Nothing was erased. To go ahead, type the name of the collection.');
      const again = await call('PreviewErase', selection, AbortSignal.any([signal, cancelled]));
      if (again.digest !== p.digest || again.truncated !== p.truncated || again.matchesAll !== p.matchesAll) {
        throw new Error('Nothing was erased, because the records have changed since the preview. Cancel, and preview again.');
      }
    },
    done: erase,
  });
}

// Returns the panel of a preview. It calls erase once a person has confirmed, if the same records are still selected.
export async function previewErase(selection, signal, erase) {
  const p = await call('PreviewErase', selection, signal);
  const any = erasedCount(p) > 0;
  return el('section', { id: 'preview', tabindex: -1, 'aria-label': 'Preview' }, el('h2', {}, 'Preview'),
    selected(selection),
    el('p', {}, any ? `This would erase ${amount(p)}, counting descendants and records that are due.` : 'No stored record would be erased.'),
    any && erasedTable(p),
    warnings(selection, p),
    el('ul', {}, p.kept.map((record) => el('li', {}, el('code', {}, keyText(record.key)), `: ${keptBy(record)}`))),
    hint('The erase also redacts records that are gone already, as far as the feeds and the stored replies still tell of them. '
      + 'An action that deletes S3 objects runs for the erased records first.'),
    el('div', {}, el('button', { class: 'danger', click: () => confirm(selection, p, signal, erase) }, any ? `Erase ${amount(p)}…` : 'Erase from the feeds and replies…')));
}
