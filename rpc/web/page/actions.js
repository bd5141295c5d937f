// The actions of one collection or of all, with their lag and failures. It is hidden while there are none.

import { call, poll } from './api.js';
import { alertLine, attempt, el } from './dom.js';
import { collectionLink, count, span, visible } from './format.js';
import { table } from './table.js';

const states = {
  ACTION_STATE_RUNNING: [null, 'running'],
  ACTION_STATE_FAILING: ['warn', 'failing'],
  ACTION_STATE_PAUSED: ['warn', 'paused'],
  ACTION_STATE_STOPPED: ['bad', 'stopped: it has lost events'],
};

function state(action) {
  const [tone, text] = states[action.state] ?? ['warn', action.state];
  return el('span', { class: tone, title: action.pauseReason }, text);
}

function target({ definition: d }) {
  if (d.archive) return `archive to ${d.archive}`;
  return d.deleteObject ? `delete the object in ${d.field}, within ${d.deleteObject}` : `webhook to ${d.webhook}`;
}

export function actions(collection, signal) {
  const [alert, refusal] = [alertLine(), alertLine()];
  const button = (a, text, method) => el('button', {
    'aria-label': `${text} the action ${visible(a.name)}`,
    click: attempt(refusal, async () => {
      await call(method, { collection: a.collection, name: a.name });
      await refresh();
    }),
  }, text);
  const list = table('Actions', [
    ...(collection ? [] : [['Collection', null, (a) => el('a', { href: collectionLink(a.collection) }, visible(a.collection))]]),
    ['Action', null, (a) => visible(a.name)],
    ['Does', null, (a) => visible(target(a))],
    ['State', null, state],
    ['Lag', 'number', (a) => count(a.lag)],
    ['Behind', 'number', (a) => a.behind],
    ['Delivered', 'number', (a) => count(a.delivered)],
    ['Failures', 'number', (a) => count(a.failures)],
    ['Set aside', 'number', (a) => count(a.setAside)],
    ['Skipped', 'number', (a) => count(a.skipped)],
    ['Last error', null, (a) => el('span', { title: a.lastErrorAt }, visible(a.lastError))],
    ['Change', 'tight', (a) => [
      a.pauseReason ? button(a, 'Resume', 'ResumeAction') : button(a, 'Pause', 'PauseAction'),
      a.state === 'ACTION_STATE_FAILING' && button(a, 'Retry', 'RetryAction'),
    ]],
  ], (a) => `${a.collection}/${a.name}`);
  const section = el('section', { id: 'actions', hidden: true }, el('h2', {}, 'Actions'), alert, refusal, list.element);
  const refresh = poll(signal, alert, 2000, async (round) => {
    const { header, actions: all } = await call('ListActions', { collection }, round);
    const behind = (since) => (since ? span(Math.max(Date.parse(header.now) - Date.parse(since), 0), 2) : '–');
    section.hidden = all.length === 0;
    list.show(all.map((a) => ({ ...a, behind: behind(a.behindSince) })));
  });
  return section;
}
