// A collection's rules, holds and settings, in the words of lapse policy show and lapse collection show.

import { el } from './dom.js';
import { count, counted, enumWord, holdText, millisOf, retentionText, ruleText, size, span, visible } from './format.js';

const imageReaders = {
  IMAGE_READER_FEED_VALUES: '--feed values',
  IMAGE_READER_DYNAMODB_STREAM: 'the DynamoDB stream',
  IMAGE_READER_DISABLED_DYNAMODB_STREAM: 'a disabled DynamoDB stream',
  IMAGE_READER_ACTION: 'the events of its actions',
  IMAGE_READER_MONGODB_IMAGES: 'changeStreamPreAndPostImages',
  IMAGE_READER_MONGODB_CHANGE_STREAM: 'MongoDB change streams',
};

const feedMode = (c) => enumWord(c.feed, 'FEED_MODE_');

function feedBodies(c) {
  const parts = [...new Set([...c.oldImagesFor, ...c.newImagesFor])].map((reader) => {
    const kept = [c.oldImagesFor.includes(reader) && 'old', c.newImagesFor.includes(reader) && 'new'];
    return `${kept.filter(Boolean).join(' and ')} for ${imageReaders[reader] ?? reader}`;
  });
  if (parts.length > 0) return parts.join('; ');
  return c.feedKeysChosen || feedMode(c) === 'off' ? `none, by --feed ${feedMode(c)}` : 'none, until a stream needs them';
}

// Leaves out the settings that are not set.
const named = (c) => [
  c.defaultTtl && ['Default TTL', span(millisOf(c.defaultTtl))],
  c.maxTtl && ['Maximum TTL', span(millisOf(c.maxTtl))],
  (c.minRetention || c.retainedUntil) && ['Minimum retention', retentionText(c)],
  c.notice && ['Notice', `${span(millisOf(c.notice))} before each deadline`],
  c.jitter && ['Jitter', `up to ${span(millisOf(c.jitter))}`],
  Number(c.maxBytes) > 0 && ['Maximum size', `${size(Number(c.maxBytes))}, ${size(Number(c.usedBytes))} used`],
  c.sweepRate > 0 && ['Sweeper', `limited to ${counted(c.sweepRate, 'record')} a second`],
  ['Feed', feedMode(c) === 'off' ? 'off' : `${feedMode(c)}, ${size(Number(c.feedBytes))}, every event after revision ${c.feedAfterRevision}`],
  ['Feed bodies', feedBodies(c)],
].filter(Boolean);

export function settings(c) {
  const note = (tone, ...text) => el('p', { class: tone }, ...text);
  return [
    ...(c.policy?.rules ?? []).map((rule) => note(null, 'Rule ', el('strong', {}, visible(rule.name)), `: ${ruleText(rule)}`)),
    ...c.filterHolds.map((hold) => note(null, holdText(hold))),
    ...c.matters.map((matter) => note(null, `${holdText({ name: matter.name, setAt: matter.since })}: on the keys of ${counted(matter.records, 'record')}.`)),
    el('dl', { class: 'settings' }, named(c).map(([name, value]) => el('div', {}, el('dt', {}, name), ' ', el('dd', {}, value)))),
    c.paused && note('warn', 'Paused. Due records are unreadable, and are not removed until you resume.'),
    c.rebuild && note('warn', `The expiry index is following a change of the rules: ${count(c.rebuild.done)} of about ${count(c.rebuild.total)}. The rules hold already.`),
  ];
}
