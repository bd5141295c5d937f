// Says which records a hold or an erase is for: the one under a key, or those that match a filter.

import { el, labelled, select, textInput } from './dom.js';
import { bytesText, keyText, toBase64 } from './format.js';

// Nobody should confirm a change to a record whose key they see only in part.
export const wholeKey = (key) => keyText(key) !== bytesText(key) && el('pre', { tabindex: 0, 'aria-label': 'The whole key' }, bytesText(key));

const kinds = { key: 'One record, by its key', base64: 'One record, by its key in base64', filter: 'The records that match a filter' };

function checkedBase64(text) {
  let key = '';
  try {
    key = btoa(atob(text.replace(/^base64:/, '')));
  } catch {
    // The error below says what is needed.
  }
  if (!key) throw new Error('The key is not base64. Give it as the list of records shows it, such as base64:/wA=');
  return key;
}

// Returns the fields of a form, and a function that reads them as the API's { key } or { filter }. The elements in
// forFilter are shown only with the filter.
export function selectionFields(...forFilter) {
  const kind = select({ name: 'kind', input: showChosen }, kinds);
  const key = textInput({ name: 'key' });
  const filter = textInput({ name: 'filter', placeholder: '{"user": "ada"}' });
  const keyField = labelled('Key', key);
  const filterFields = el('div', { class: 'fields' }, labelled('Filter', filter), forFilter);

  function showChosen() {
    keyField.hidden = filter.required = kind.value === 'filter';
    filterFields.hidden = key.required = kind.value !== 'filter';
  }

  function read() {
    if (kind.value === 'filter') return { filter: { json: filter.value } };
    return { key: kind.value === 'key' ? toBase64(key.value) : checkedBase64(key.value) };
  }
  showChosen();
  return { fields: [labelled('Which records', kind), keyField, filterFields], read };
}
