// One action's page: what lapse action show prints, with the events that are set aside.

import { controls } from './action-controls.js';
import { definition, lag, state } from './action-text.js';
import { call, poll } from './api.js';
import { alertLine, dialog, el, facts, fill, hint } from './dom.js';
import { bytesText, collectionLink, count, enumWord, keyText, timeText, visible } from './format.js';
import { table } from './table.js';

function stateDetail(a) {
  if (a.state === 'ACTION_STATE_PAUSED') return ` ${visible(a.pauseReason)}`;
  return a.state === 'ACTION_STATE_FAILING' && ` since ${timeText(a.failingSince)}`;
}

const progress = (a, now) => [
  ['State', [state(a), stateDetail(a)]], ['Position', a.position], ['Lag', lag(a, now)],
  ['Delivered', count(a.delivered)], ['Failures', count(a.failures)], ['Set aside', count(a.setAside)], ['Skipped', count(a.skipped)],
  a.lastError && ['Last error', `${visible(a.lastError)}, at ${timeText(a.lastErrorAt)}`],
];

export function actionPage(collection, name, signal) {
  const [alert, refusal] = [alertLine(), alertLine()];
  const buttons = el('div', { class: 'row' });
  const summary = el('dl', { class: 'facts' });
  const changed = () => refresh();
  const removed = () => { location.hash = collectionLink(collection); };
  const skip = ({ revision, key, cause }) => dialog(`Skip the event of revision ${revision}?`, [
    key && el('dl', { class: 'facts' }, facts([['Key', el('code', { class: 'key' }, bytesText(key))], ['Cause', enumWord(cause, 'CAUSE_')]])),
    el('p', {}, 'The action gives it up for good, so that the later events of its key can go. This cannot be undone.'),
  ], { confirm: 'Skip', tone: 'danger', action: () => call('SkipActionEvent', { collection, name, revision }), done: changed });
  const events = table('Events that are set aside', [
    ['Revision', 'number', (e) => e.revision],
    ['Key', 'key', (e) => keyText(e.key)],
    ['Cause', 'tight', (e) => e.cause !== 'CAUSE_UNSPECIFIED' && enumWord(e.cause, 'CAUSE_')],
    ['Attempts', 'number', (e) => count(e.attempts)],
    ['Error', null, (e) => visible(e.error || 'it waits behind an earlier event of its key')],
    ['Change', 'number', (e) => el('button', { 'aria-label': `Skip revision ${e.revision}`, click: () => skip(e) }, 'Skip')],
  ], (e) => e.revision, 'No event is set aside.');
  const panels = [
    el('section', { id: 'action' }, summary),
    el('section', { id: 'set-aside', class: 'stacked' }, el('h2', {}, 'Set aside'),
      hint('An event that has failed five times is set aside. It is still tried at least every 30 seconds, and Retry attempts it now.'), events.element),
  ];

  const refresh = poll(signal, alert, 1000, async (round) => {
    const show = (shown) => [buttons, ...panels].forEach((part) => { part.hidden = !shown; });
    const { header, action, setAside } = await call('GetAction', { collection, name }, round).catch((error) => {
      if ([400, 403, 404].includes(error.status)) show(false);
      throw error;
    });
    show(true);
    fill(buttons, controls(action, { alert: refusal, changed, removed }));
    fill(summary, facts([...definition(action), ...progress(action, header.now)]));
    events.show(setAside);
  });
  return [el('div', { class: 'row' }, el('h1', {}, `Action ${visible(name)}`), buttons), alert, refusal, ...panels];
}
