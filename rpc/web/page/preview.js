// What a rule would do, and the button that sets it.

import { call } from './api.js';
import { alertLine, attempt, el } from './dom.js';
import { collectionLink, count, counted, keyText, ruleText, visible } from './format.js';
import { table } from './table.js';

const buckets = { now: 'At once', withinHour: 'Within an hour', withinDay: 'Within a day', withinWeek: 'Within a week', later: 'Later', never: 'Never' };

async function ruleNamed(collection, name, signal) {
  try {
    return (await call('GetCollection', { collection }, signal)).collection.policy?.rules.find((rule) => rule.name === name);
  } catch (error) {
    if (error.status === 404) return undefined;
    throw error;
  }
}

export async function preview(collection, rule, signal) {
  const [p, replaced] = await Promise.all([call('PreviewRule', { collection, rule }, signal), ruleNamed(collection, rule.name || 'default', signal)]);
  const alert = alertLine();
  const unsets = rule.unset.length > 0;
  const bucketTable = table('When the records would expire', [
    [unsets ? 'Would lose fields' : 'Would expire', 'tight', (bucket) => buckets[bucket]],
    ['Records', 'number', (bucket) => count(p[bucket].count)],
    ['Such as', 'key', (bucket) => p[bucket].samples.map(keyText).join(', ')],
  ], (bucket) => bucket);
  bucketTable.show(Object.keys(buckets));
  const [going, invalid] = [Number(p.now.count) + Number(p.cascaded), Number(p.invalid.count)];
  const confirm = attempt(alert, async () => {
    await call('SetRule', { collection, rule });
    if (!signal.aborted) location.hash = collectionLink(collection);
  });
  return el('section', { id: 'preview', tabindex: -1, 'aria-label': 'Preview' }, el('h2', {}, 'Preview'),
    el('p', {}, `Rule ${visible(rule.name || 'default')}: ${ruleText(rule)}`),
    replaced && el('p', { class: 'warn' }, `This replaces the rule ${visible(replaced.name)}: ${ruleText(replaced)}.`),
    bucketTable.element,
    Number(p.cascaded) > 0 && el('p', { class: 'bad' }, `${counted(p.cascaded, 'record')} of other collections would go at once with their parents.`),
    el('p', { class: invalid ? 'warn' : 'good' }, invalid ? `${counted(invalid, 'record')} with an invalid value, which gives no deadline:` : 'No value is invalid.'),
    el('ul', {}, p.invalid.samples.map((key, i) => el('li', {}, el('code', {}, keyText(key)), `: ${visible(p.problems[i])}`))),
    going > 0 && el('p', { class: 'quiet' }, unsets ? 'The rule holds at once, and a field that has expired cannot be rescued.'
      : 'The rule holds at once. To be able to rescue these records, pause the collection first.'),
    alert,
    el('div', {}, el('button', { class: going ? 'danger' : 'primary', click: confirm }, going ? `Set the rule, and ${unsets ? 'remove fields from' : 'expire'} ${counted(going, 'record')} now` : 'Set the rule')));
}
