// Runs a confirmed erase: its steps, and then the wait for every member. There is a receipt only once a member has
// answered that none is left to wait for.

import { call } from './api.js';
import { el, fill, hint } from './dom.js';
import { counted, span, timeText, visible } from './format.js';
import { receipt } from './receipt.js';

const panel = (id, title, tone, ...content) => el('section', { id, tabindex: -1, 'aria-label': title }, el('h2', { class: tone }, title), ...content);

const memberList = (waiting) => el('ul', {}, waiting.map((member) => el('li', {}, visible(`${member.name}: ${member.description}`))));

// Repeats a step for up to timeoutMillis while the member answers 503, as it does in an election or while an action has
// yet to delete the records' objects. Every attempt has the same request id, so that no record is left out of the count.
async function runStep(request, timeoutMillis, signal, onRetry) {
  const requestId = { id: btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(16)))), undated: true };
  for (const began = performance.now(); ;) {
    try {
      return await call('Erase', { ...request, requestId }, signal);
    } catch (error) {
      if (error.status !== 503 || performance.now() - began >= timeoutMillis) throw error;
      onRetry(error.message);
      await new Promise((resolve) => { setTimeout(resolve, 1000); });
    }
  }
}

// Each step adds to progress, so that a failure can say how far the erase has got.
async function removeRecords(request, progress, timeoutMillis, signal, report) {
  for (let step; !step?.done;) {
    const soFar = `Removing the records: ${counted(progress.erased, 'record')} so far.`;
    report(soFar);
    const next = { ...request, cursor: step?.cursor, continues: Boolean(step) };
    step = await runStep(next, timeoutMillis, signal, (why) => report(soFar, el('p', {}, `Trying again: ${why}`)));
    for (const name of ['erased', 'held', 'redactedEvents', 'redactedReplies']) progress[name] += Number(step[name]);
    Object.assign(progress, { revision: Number(step.revision), index: step.index, removed: step.done });
  }
}

async function awaitMembers(collection, progress, signal, report) {
  for (;;) {
    report('The records are removed. Waiting for every member to erase its files.', memberList(progress.waiting));
    const { header, members, waiting } = await call('AwaitErasure', { collection, index: progress.index }, signal);
    progress.waiting = waiting;
    if (waiting.length === 0) return { members, completedAt: timeText(header.now) };
  }
}

// refused is set if a member has answered the last call with a refusal, so that the call has changed nothing.
function failure(progress, why, refused, waitAgain) {
  const problem = (text) => el('p', { role: 'alert' }, text);
  if (!progress.removed) {
    return panel('no-receipt', 'The erase has not finished, and there is no receipt', 'bad', problem(why),
      el('p', {}, `It stopped after removing ${counted(progress.erased, 'record')}. `,
        !refused && 'If its last step was cut short, that may have removed more. ', 'An erase is safe to repeat: preview it again.'));
  }
  return panel('no-receipt', 'The erase has not finished, and there is no receipt', 'bad', problem(why),
    el('p', {}, 'The records are removed, but not known to be erased from every member.'), memberList(progress.waiting),
    el('div', {}, el('button', { click: waitAgain }, 'Wait again')));
}

// Gives show a panel for each stage, and tells setBusy whether the erase is running. The signal ends when the page is
// left. That ends the wait, but not the steps, so that following a link does not leave half of the records.
export function runErase(request, { timeoutMillis, signal, show, setBusy }) {
  const progress = { erased: 0, held: 0, redactedEvents: 0, redactedReplies: 0, removed: false, waiting: [] };

  async function run() {
    const stop = new AbortController();
    const status = el('div', { role: 'status' });
    const report = (text, detail) => fill(status, el('p', {}, text), detail);
    addEventListener('beforeunload', (event) => event.preventDefault(), { signal: stop.signal });
    show(panel('erasing', 'Erasing', null, status, hint('Stay on this page for the receipt.'),
      el('div', {}, el('button', { click: () => stop.abort() }, 'Stop'))));
    setBusy(true);
    try {
      if (!progress.removed) await removeRecords(request, progress, timeoutMillis, stop.signal, report);
      const waiting = AbortSignal.any([stop.signal, signal, AbortSignal.timeout(timeoutMillis)]);
      const completion = await awaitMembers(request.collection, progress, waiting, report);
      show(receipt({ collection: request.collection, ...progress, ...completion }));
    } catch (error) {
      const why = { TimeoutError: `It has timed out after ${span(timeoutMillis)}.`, AbortError: 'You have stopped it.' }[error.name];
      show(failure(progress, why ?? error.message, error.status >= 400 && error.status < 500, run));
    } finally {
      stop.abort();
      setBusy(false);
    }
  }
  run();
}
