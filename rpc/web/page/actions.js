// The actions of one collection or of all, with their lag and failures. The list of all is hidden while it is empty.

import { controls } from './action-controls.js';
import { createAction } from './action-create.js';
import { lag, state, target } from './action-text.js';
import { call, poll } from './api.js';
import { alertLine, el } from './dom.js';
import { actionLink, collectionLink, count, visible } from './format.js';
import { table } from './table.js';

export function actions(collection, signal) {
  const [alert, refusal] = [alertLine(), alertLine()];
  const changed = () => refresh();
  const list = table('Actions', [
    ...(collection ? [] : [['Collection', null, (a) => el('a', { href: collectionLink(a.collection) }, visible(a.collection))]]),
    ['Action', null, (a) => el('a', { href: actionLink(a) }, visible(a.name))],
    ['Does', 'reason', target],
    ['State', null, state],
    ['Delivered', 'number', (a) => count(a.delivered)],
    ['Failures', 'number', (a) => count(a.failures)],
    ['Set aside', 'number', (a) => count(a.setAside)],
    ['Skipped', 'number', (a) => count(a.skipped)],
    ['Lag', null, (a) => lag(a, a.now)],
    ['Last error', null, (a) => a.lastError && el('span', { title: a.lastErrorAt }, visible(a.lastError))],
    ['Change', 'tight', (a) => controls(a, { alert: refusal, changed, removed: changed })],
  ], (a) => `${a.collection}/${a.name}/${a.createdAt}`, 'There are none. An action calls a webhook, archives records or deletes their S3 objects when they expire.');
  const create = collection && el('button', { click: () => createAction(collection, changed) }, 'Create an action');
  const section = el('section', { id: 'actions', class: 'stacked', hidden: !collection },
    el('div', { class: 'row' }, el('h2', {}, 'Actions'), create), alert, refusal, list.element);
  const refresh = poll(signal, alert, 2000, async (round) => {
    const { header, actions: all } = await call('ListActions', { collection }, round);
    section.hidden = !collection && all.length === 0;
    list.show(all.map((a) => ({ ...a, now: header.now })));
  });
  return section;
}
