// The form that saves the audit log as a file, as lapse audit --json --after writes it.

import { call } from './api.js';
import { coverage, entryJSON } from './audit-text.js';
import { saveLines } from './copy.js';
import { alertLine, attempt, el, fill, labelled, textInput } from './dom.js';
import { count } from './format.js';

// Reads the entries after a sequence number, oldest first. The result has a warning if any has been discarded.
async function readAfter(collection, sequence, signal) {
  const lines = [];
  let warning;
  let after = sequence;
  do {
    const page = await call('ReadAuditLog', { collection, after }, signal);
    lines.push(...page.entries.map(entryJSON));
    if (BigInt(page.completeAfter) > BigInt(after)) warning = coverage(page);
    after = page.next;
  } while (after !== '0');
  return { lines, warning };
}

export function auditExport(collection, signal) {
  const alert = alertLine();
  const status = el('p', { role: 'status' });
  const after = textInput({ name: 'after', inputmode: 'numeric', placeholder: '1200' });
  const submit = attempt(alert, async () => {
    fill(status);
    const sequence = after.value.trim() || '0';
    if (!/^\d{1,19}$/.test(sequence)) throw new Error('A sequence number has only digits, such as 1200.');
    const { lines, warning } = await readAfter(collection, BigInt(sequence).toString(), signal);
    if (lines.length > 0) saveLines('audit.jsonl', lines);
    fill(status, lines.length > 0 ? `Saved ${count(lines.length)} ${lines.length === 1 ? 'entry' : 'entries'}. ` : 'There is no entry to save. ',
      warning ? el('span', { class: 'warn' }, `Entries may be missing. ${warning}`) : 'None has been discarded.');
  });
  return el('section', { id: 'export' },
    el('form', { class: 'row', submit }, labelled('Save only the entries after this sequence number (optional)', after), el('button', {}, 'Save as JSON')),
    alert, status);
}
