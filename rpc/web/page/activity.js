// What has just happened: the chart of removals, and the end of the feed.

import { call, poll } from './api.js';
import { chart } from './chart.js';
import { alertLine, el, fill, labelled } from './dom.js';
import { count, counted, enumWord, keyText, span, timeOfDay, visible } from './format.js';
import { table } from './table.js';

function describe(seconds) {
  const sum = (field) => seconds.reduce((total, second) => total + second[field], 0);
  const [expired, cascaded] = [sum('expired'), sum('cascaded')];
  const worst = Math.max(...seconds.map((second) => second.lagMax));
  return counted(expired + cascaded, 'removal') + (cascaded ? `, ${count(cascaded)} with a parent` : '')
    + (expired ? `; lag ${span(sum('lagSum') / expired, 2)} on average, ${span(worst, 2)} at worst.` : '.');
}

function cause(event) {
  const word = enumWord(event.cause, 'CAUSE_');
  return el('span', { class: ['expired', 'cascade'].includes(word) && 'warn', title: event.rule && `by the rule ${visible(event.rule)}` }, word);
}

export function activity(collection, signal) {
  const alert = alertLine();
  const rate = el('strong');
  const bars = chart('Removals a second');
  const follow = el('input', { type: 'checkbox', checked: true });
  const events = table('Feed', [
    ['Time', 'tight', (e) => el('span', { title: `revision ${e.revision}` }, timeOfDay(e.time))],
    ['Cause', 'tight', cause],
    ['Key', 'key', (e) => (e.redacted ? el('em', { class: 'quiet' }, 'redacted') : keyText(e.key))],
  ], (e) => e.revision);

  poll(signal, alert, 500, async (round) => {
    const answer = await call('Activity', { collection }, round);
    const values = answer.seconds.map((second) => second.expired + second.cascaded);
    fill(rate, `${count(values.at(-1))} now, ${count(Math.max(...values))} at most`);
    bars.show({
      values,
      ticks: ['1m ago', '30s ago', 'now'],
      summary: describe(answer.seconds),
      describe: (i) => `${values.length - i}s ago: ${describe([answer.seconds[i]])}`,
    });
    if (follow.checked) events.show(answer.events, answer.feedOff ? 'The feed of this collection is off.' : 'The feed holds no event.');
  });
  return {
    removals: el('section', { id: 'removals' }, el('div', { class: 'row' }, el('h2', {}, 'Removals a second'), rate), alert, bars.element),
    feed: el('section', { id: 'feed' }, el('div', { class: 'row' }, el('h2', {}, 'Feed'), labelled(follow, 'Live', { class: 'inline' })), events.element),
  };
}
