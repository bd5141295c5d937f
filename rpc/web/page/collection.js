// A collection's page: its figures and rules, above the charts, the records and the feed.

import { actions } from './actions.js';
import { activity } from './activity.js';
import { call, poll } from './api.js';
import { alertLine, attempt, el, figures, fill } from './dom.js';
import { forecast } from './forecast.js';
import { collectionLink, count, size, visible } from './format.js';
import { records } from './records.js';
import { settings } from './settings.js';

export function collectionPage(collection, signal) {
  const [alert, refusal] = [alertLine(), alertLine()];
  const totals = el('dl', { class: 'figures' });
  const summary = el('div');
  const rule = el('a', { class: 'button primary', href: collectionLink(collection, '/rule') }, 'Turn on TTL');
  let paused = false;
  const pause = el('button', {
    click: attempt(refusal, async () => {
      await call(paused ? 'Resume' : 'Pause', { collection });
      await refresh();
    }),
  }, 'Pause');
  const { removals, feed } = activity(collection, signal);
  const panels = [
    el('section', {}, totals, summary),
    el('div', { class: 'columns' }, forecast(collection, signal), removals),
    el('div', { class: 'columns uneven' }, records(collection, signal), feed),
  ];

  const refresh = poll(signal, alert, 1000, async (round) => {
    const show = (shown) => [pause, ...panels].forEach((part) => { part.hidden = !shown; });
    const { collection: c } = await call('GetCollection', { collection }, round).catch((error) => {
      if ([400, 403, 404].includes(error.status)) show(false);
      throw error;
    });
    show(true);
    paused = c.paused;
    fill(pause, paused ? 'Resume' : 'Pause');
    fill(rule, c.policy?.rules.length ? 'Add or replace a rule' : 'Turn on TTL');
    fill(totals, figures([['Records', count(c.records)], ['Due, not yet removed', count(c.backlog)],
      ['Invalid values', count(c.invalid), Number(c.invalid) > 0 && 'warn'], ['On legal hold', count(c.held)], ['Size', size(Number(c.bytes))]]));
    fill(summary, settings(c));
  });
  const links = Object.entries({ '/holds': 'Holds', '/erase': 'Erase', '/audit': 'Audit log' })
    .map(([page, text]) => el('a', { class: 'button', href: collectionLink(collection, page) }, text));
  return [el('div', { class: 'row' }, el('h1', {}, visible(collection)), pause, rule, links), alert, refusal, ...panels, actions(collection, signal)];
}
