// Turns the API's values into words.

export const count = (n) => Number(n).toLocaleString('en');

export const counted = (n, noun) => `${count(n)} ${noun}${Number(n) === 1 ? '' : 's'}`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

const units = { d: 86400e3, h: 3600e3, m: 60e3, s: 1e3, ms: 1 };

// Spells milliseconds in their largest units, up to so many.
export function span(millis, most = Infinity) {
  const parts = [];
  let left = Math.round(Math.abs(millis));
  for (const unit of ['d', 'h', 'm', 's', 'ms']) {
    if (left >= units[unit] || parts.length) parts.push([Math.floor(left / units[unit]), unit]);
    left %= units[unit];
  }
  const words = parts.slice(0, most).filter(([n]) => n).map((part) => part.join('')).join(' ');
  return words ? (millis < 0 ? '−' : '') + words : '0ms';
}

export const countdown = (millis) => (millis < 60e3 ? `${(millis / 1e3).toFixed(1)}s` : span(millis, 2));

export const millisOf = (duration) => parseFloat(duration ?? 0) * 1e3;

export const timeOfDay = (millis) => new Date(millis).toLocaleTimeString('en-GB', { hour: '2-digit', minute: '2-digit', second: '2-digit', fractionalSecondDigits: 3 });

// Spells out the characters that would be unseen, or would reorder the text around them.
export const visible = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}\u00ad\u200b\u2028\u2029\u2060-\u2064\ufeff]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);

const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export function bytesText(base64) {
  try {
    const bytes = Uint8Array.from(atob(base64 ?? ''), (c) => c.charCodeAt(0));
    return visible(new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes));
  } catch {
    return `base64:${base64}`;
  }
}

// Long keys tend to differ at their ends, so it is the middle that is left out.
export function keyText(base64) {
  const characters = [...bytesText(base64)];
  return (characters.length > 80 ? [...characters.slice(0, 40), '…', ...characters.slice(-40)] : characters).join('');
}

export const toBase64 = (text) => btoa(Array.from(new TextEncoder().encode(text), (b) => String.fromCharCode(b)).join(''));

// A document is shown as the server spelt it, since parsing would round its large numbers.
export const valueText = (value, most) => visible(shortened(value?.json ?? bytesText(value?.raw), most));

// Spells a time as the command line does: in UTC, with milliseconds.
export const timeText = (time) => new Date(time).toISOString();

// Spells a value of one of the API's enums as the command line does, such as expired for CAUSE_EXPIRED.
export const enumWord = (value, prefix) => value.replace(prefix, '').toLowerCase();

// Lists the first keys of a group of records, and says how many more it has.
export function sampleText({ count: all, keys = [] }) {
  return keys.map(keyText).join(', ') + (keys.length > 0 && all > keys.length ? `, and ${count(all - keys.length)} more` : '');
}

function deadlineText({ idle, lifetime, field }) {
  if (idle) return `${span(millisOf(idle))} after the last write or touch`;
  if (lifetime) return `${span(millisOf(lifetime))} after creation`;
  const after = millisOf(field.after);
  const format = enumWord(field.format, 'TIME_FORMAT_').replace('unspecified', 'auto');
  return `${after ? `${span(after)} after` : 'at'} the time in ${field.path} (format ${format}, on invalid ${field.keepInvalid ? 'keep' : 'reject'})`;
}

export const ruleText = (rule) =>
  visible(`${rule.unset?.length ? `unset ${rule.unset.join(',')} ` : ''}${deadlineText(rule)}${rule.when ? `, when ${rule.when.json}` : ''}`);

// A minimum that has been lowered or removed still holds for the records that were written before.
export const retentionText = ({ minRetention, retainedUntil }) =>
  (minRetention ? span(millisOf(minRetention)) : 'none') + (retainedUntil ? `; records are retained until ${timeText(retainedUntil)}` : '');

export function actorText(by) {
  if (by.root) return 'root';
  return by.tokenName ? `token ${by.tokenId} (${by.tokenName})` : `token ${by.tokenId}`;
}

export function holdText(hold) {
  return visible([
    hold.name ? `Hold ${hold.name}` : 'Hold without a name',
    hold.filter ? ` where ${hold.filter.json}` : hold.byFilter && ' by filter',
    hold.imported && ', imported',
    hold.setAt && `, set ${timeText(hold.setAt)}`,
    hold.setBy && ` by ${actorText(hold.setBy)}`,
    hold.reason && `: ${hold.reason}`,
  ].filter(Boolean).join(''));
}

export function reason(record) {
  if (record.holdInherited) return 'held with its parent';
  if (record.held) return 'on legal hold';
  if (record.retainedUntil && record.retainedUntil === record.expiresAt) return 'the end of its minimum retention';
  if (record.rule) return `rule ${visible(record.rule)}`;
  if (record.ancestor) return `with ${visible(record.ancestor.collection)}/${keyText(record.ancestor.key)}`;
  if (record.ownExpiresAt && record.ownExpiresAt === record.expiresAt) return 'its own TTL';
  return record.expiresAt ? 'with an ancestor' : 'no deadline';
}

export const collectionLink = (name, page = '') => `#/collections/${encodeURIComponent(name)}${page}`;

export const actionLink = ({ collection, name }) => collectionLink(collection, `/actions/${encodeURIComponent(name)}`);
