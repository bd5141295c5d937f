// Turning on TTL: the form for a rule. Only a rule that has been previewed can be set.

import { call, duration } from './api.js';
import { alertLine, attempt, el, fill, labelled, select, textInput } from './dom.js';
import { visible } from './format.js';
import { preview } from './preview.js';

const kinds = { field: 'At a time in a field', lifetime: 'Some time after they are created', idle: 'Some time after their last write or touch' };

const formats = {
  TIME_FORMAT_UNSPECIFIED: 'Any kind of time', TIME_FORMAT_DATE: 'A date', TIME_FORMAT_RFC3339: 'RFC 3339 text',
  TIME_FORMAT_SECONDS: 'Unix seconds', TIME_FORMAT_MILLIS: 'Unix milliseconds',
};

// Gives an example of each path in some documents.
function fieldsOf(records) {
  const examples = new Map();
  function visit(path, value) {
    const names = value && typeof value === 'object' && !Array.isArray(value) ? Object.keys(value) : [];
    if (path && (names.length === 0 || names[0].startsWith('$'))) {
      if (examples.size < 200 && !examples.has(path)) examples.set(path, JSON.stringify(value).slice(0, 60));
    } else for (const name of names) visit(path ? `${path}.${name}` : name, value[name]);
  }
  for (const { value } of records) if (value.json) visit('', JSON.parse(value.json));
  return [...examples];
}

export function rulePage(collection, signal) {
  const alert = alertLine();
  const result = el('div');
  const known = el('datalist', { id: 'fields' });
  const text = (name, attributes) => textInput({ name, ...attributes });
  const kind = select({ name: 'kind' }, kinds);
  const path = text('path', { list: 'fields', placeholder: 'expires_at' });
  const format = select({ name: 'format' }, formats);
  const after = text('after', { placeholder: '7d' });
  const invalid = select({ name: 'invalid' }, { reject: 'Refuse the write', keep: 'Keep the record, and count it' });
  const length = text('length', { placeholder: '30m' });
  const when = text('when', { placeholder: '{"verified": false}' });
  const unset = text('unset', { placeholder: 'ip, device.id' });
  const name = text('name', { placeholder: 'default' });
  const forField = [labelled('Field', path), labelled('The field holds', format), labelled('Time to add (optional)', after), labelled('If a write has something else there', invalid)];
  const forOthers = labelled('After how long', length);
  let edition;

  function edited() {
    edition?.abort();
    edition = new AbortController();
    for (const label of forField) label.hidden = kind.value !== 'field';
    forOthers.hidden = kind.value === 'field';
    [path.required, length.required] = [forOthers.hidden, !forOthers.hidden];
    result.replaceChildren(el('section', {}, el('p', { class: 'quiet' }, 'Preview shows what would expire, and changes nothing.')));
  }

  async function rule(current) {
    const common = { name: name.value, unset: unset.value.trim() ? unset.value.split(',').map((field) => field.trim()) : [], when: when.value.trim() ? { json: when.value } : null };
    if (kind.value !== 'field') return { ...common, [kind.value]: await duration(length.value, current) };
    return { ...common, field: { path: path.value, format: format.value, after: after.value.trim() ? await duration(after.value, current) : null, keepInvalid: invalid.value === 'keep' } };
  }

  const submit = attempt(alert, async () => {
    const current = AbortSignal.any([signal, edition.signal]);
    const shown = await preview(collection, await rule(current), current);
    result.replaceChildren(shown);
    shown.focus();
  });
  edited();
  call('Scan', { selection: { collection }, limit: 50 }, signal).then(
    ({ records }) => fill(known, fieldsOf(records).map(([value, example]) => el('option', { value }, visible(example)))),
    (error) => error.name !== 'AbortError' && fill(alert, error.message));

  return [el('h1', {}, `Turn on TTL for ${visible(collection)}`), el('div', { class: 'columns' },
    el('section', {}, el('form', { submit, input: edited }, labelled('Records expire', kind), forField, forOthers, known,
      labelled('Only those that match (optional)', when), labelled('Remove only these fields, and keep the record (optional)', unset),
      labelled('Name of the rule', name), alert,
      el('div', {}, el('button', { class: 'primary' }, 'Preview')))),
    result)];
}
