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

export function ruleText(rule) {
  const fields = rule.unset?.length ? `, and only the fields ${rule.unset.join(', ')}` : '';
  const when = fields + (rule.when ? `, for records that match ${rule.when.json}` : '');
  if (rule.idle) return visible(`${span(millisOf(rule.idle))} after the last write or touch${when}`);
  if (rule.lifetime) return visible(`${span(millisOf(rule.lifetime))} after creation${when}`);
  const after = millisOf(rule.field.after);
  return visible(`${after ? `${span(after)} after` : 'at'} the time in ${rule.field.path}${when}`);
}

export function actorText(by) {
  if (by.root) return 'root';
  return by.tokenName ? `token ${by.tokenId} (${by.tokenName})` : `token ${by.tokenId}`;
}

export function holdText(hold) {
  return visible([
    hold.name ? `Hold ${hold.name}` : 'Hold without a name',
    hold.filter ? ` where ${hold.filter.json}` : hold.byFilter && ' by filter',
    hold.imported && ', imported',
    hold.setAt && `, set at ${hold.setAt}`,
    hold.setBy && ` by ${actorText(hold.setBy)}`,
    hold.reason && `: ${hold.reason}`,
  ].filter(Boolean).join(''));
}

export function reason(record) {
  if (record.held) return 'on legal hold';
  if (record.retainedUntil && record.retainedUntil === record.expiresAt) return 'the end of its minimum retention';
  if (record.rule) return `rule ${visible(record.rule)}`;
  if (record.ancestor) return `with ${visible(record.ancestor.collection)}/${keyText(record.ancestor.key)}`;
  if (record.ownExpiresAt && record.ownExpiresAt === record.expiresAt) return 'its own TTL';
  return record.expiresAt ? 'with an ancestor' : 'no deadline';
}

export const collectionLink = (name, page = '') => `#/collections/${encodeURIComponent(name)}${page}`;
