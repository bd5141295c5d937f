// Erasing: the form, and the order of the preview, the confirmation and the erase itself.
//
// The erase is given the selection and the reason that were read for the preview, and never reads the form. Any edit
// of the form removes the preview, and with it the only button that erases.

import { duration } from './api.js';
import { alertLine, attempt, el, hint, labelled, textInput } from './dom.js';
import { previewErase } from './erase-preview.js';
import { runErase } from './erase-run.js';
import { millisOf, visible } from './format.js';
import { selectionFields } from './selection.js';

// The member checks this too, but only once the erase has been confirmed.
const reasonBytes = 1024;

export function erasePage(collection, signal) {
  const alert = alertLine();
  const placeholder = el('section', {}, hint('Preview shows what would be erased, and changes nothing.'));
  const result = el('div', {}, placeholder);
  const selection = selectionFields();
  const reason = textInput({ name: 'reason', placeholder: 'request 4711' });
  const timeout = textInput({ name: 'timeout', value: '15m', required: true });
  const fields = el('fieldset', { class: 'fields' }, selection.fields,
    labelled('Reason (optional)', reason), hint('The audit log keeps the reason, so do not name the person in it.'),
    labelled('Wait for the members for up to', timeout), alert, el('div', {}, el('button', { class: 'primary' }, 'Preview')));
  let edition = new AbortController();
  let preview;

  function show(panel) {
    result.replaceChildren(panel);
    panel.focus();
  }

  // A receipt is not removed by an edit. It stays until the next preview.
  function discardPreview() {
    edition.abort();
    edition = new AbortController();
    preview?.replaceWith(placeholder);
  }

  const submit = attempt(alert, async () => {
    discardPreview();
    const current = AbortSignal.any([signal, edition.signal]);
    const selected = { collection, ...selection.read() };
    const request = { ...selected, reason: reason.value };
    if (new TextEncoder().encode(request.reason).length > reasonBytes) throw new Error(`A reason has up to ${reasonBytes} bytes.`);
    const timeoutMillis = Math.ceil(millisOf(await duration(timeout.value, current)));
    if (timeoutMillis === 0) throw new Error('Give the members some time to erase, such as 15m.');
    const erase = () => runErase(request, { timeoutMillis, signal, show, setBusy: (busy) => { fields.disabled = busy; } });
    preview = await previewErase(selected, current, erase);
    show(preview);
  });

  return [
    el('h1', {}, `Erase from ${visible(collection)}`),
    hint('An erase removes records and their descendants, takes their keys and bodies out of the feeds and the stored replies, '
      + 'and waits until no member’s files hold them. Stop the person’s writes first.'),
    el('div', { class: 'columns' }, el('section', {}, el('form', { submit, input: discardPreview }, fields)), result),
  ];
}
