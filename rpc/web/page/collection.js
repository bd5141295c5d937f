// A collection's page: its figures and rules, above the charts, the records and the feed.

import { actions } from './actions.js';
import { activity } from './activity.js';
import { call, poll } from './api.js';
import { alertLine, attempt, el, figures, fill } from './dom.js';
import { forecast } from './forecast.js';
import { collectionLink, count, counted, holdText, millisOf, ruleText, size, span, visible } from './format.js';
import { records } from './records.js';

const imageReaders = {
  IMAGE_READER_FEED_VALUES: '--feed values',
  IMAGE_READER_DYNAMODB_STREAM: 'the DynamoDB stream',
  IMAGE_READER_DISABLED_DYNAMODB_STREAM: 'a disabled DynamoDB stream',
  IMAGE_READER_ACTION: 'the events of its actions',
  IMAGE_READER_MONGODB_IMAGES: 'changeStreamPreAndPostImages',
  IMAGE_READER_MONGODB_CHANGE_STREAM: 'MongoDB change streams',
};

const imagesText = (when, readers) => `The feed keeps the body ${when} each change, for ${readers.map((r) => imageReaders[r] ?? r).join(' and ')}.`;

function notes(c) {
  const note = (tone, ...text) => el('p', { class: tone }, ...text);
  return [
    ...(c.policy?.rules ?? []).map((rule) => note(null, 'Rule ', el('strong', {}, visible(rule.name)), `: ${ruleText(rule)}`)),
    c.defaultTtl && note(null, `A write without a TTL gets ${span(millisOf(c.defaultTtl))}.`),
    c.maxTtl && note(null, `No write may last longer than ${span(millisOf(c.maxTtl))}.`),
    c.notice && note(null, `Each record gets a notice ${span(millisOf(c.notice))} before its deadline.`),
    c.jitter && note(null, `TTLs are shortened by a jitter of up to ${span(millisOf(c.jitter))}.`),
    c.minRetention && note(null, `A record cannot be changed or removed for ${span(millisOf(c.minRetention))} after its write.`),
    ...(c.filterHolds ?? []).map((hold) => note(null, holdText(hold))),
    ...(c.matters ?? []).map((matter) => note(null, `${holdText({ name: matter.name, setAt: matter.since })}: on the keys of ${counted(matter.records, 'record')}.`)),
    Number(c.maxBytes) > 0 && note(null, `It uses ${size(Number(c.usedBytes))} of its maximum size of ${size(Number(c.maxBytes))}.`),
    c.sweepRate > 0 && note(null, `Up to ${count(c.sweepRate)} records are removed a second.`),
    c.feedKeysChosen && note(null, 'The feed is set to keep only keys.'),
    c.oldImagesFor?.length > 0 && note(null, imagesText('before', c.oldImagesFor)),
    c.newImagesFor?.length > 0 && note(null, imagesText('after', c.newImagesFor)),
    c.paused && note('warn', 'Paused. Due records are unreadable, and are not removed until you resume.'),
    c.rebuild && note('warn', `The expiry index is following a change of the rules: ${count(c.rebuild.done)} of about ${count(c.rebuild.total)}. The rules hold already.`),
  ];
}

export function collectionPage(collection, signal) {
  const [alert, refusal] = [alertLine(), alertLine()];
  const totals = el('dl', { class: 'figures' });
  const settings = el('div');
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
    el('section', {}, totals, settings),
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
    fill(settings, notes(c));
  });
  const audit = el('p', {}, el('a', { href: collectionLink(collection, '/audit') }, 'Audit log'));
  return [el('div', { class: 'row' }, el('h1', {}, visible(collection)), pause, rule), alert, refusal, ...panels, actions(collection, signal), audit];
}
