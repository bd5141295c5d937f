// The dialogs that place a hold and release one. Each tells done what it has changed.

import { call } from './api.js';
import { dialog, el, fill, hint, labelled, textInput } from './dom.js';
import { counted, keyText, sampleText, visible } from './format.js';
import { selectionFields, wholeKey } from './selection.js';

const holdName = (name) => (name ? visible(name) : 'without a name');

// Without a key, the dialog asks for a key or a filter.
export function placeHold(collection, key, done) {
  const selection = key ? { fields: [wholeKey(key)], read: () => ({ key }) } : selectionFields(hint(
    'It also covers each record that is later written to match, and any on which the filter cannot be evaluated, such as one with an opaque body.'));
  const name = textInput({ name: 'name', placeholder: 'acme-v-us' });
  const reason = textInput({ name: 'reason', placeholder: 'Letter of 3 May' });
  dialog(key ? `Place a hold on ${keyText(key)}` : 'Place a hold', [
    ...selection.fields, labelled('Name of the matter (optional)', name), labelled('Reason (optional)', reason),
    hint('Until it is released, a held record and its descendants do not expire, and cannot be changed, deleted or erased. '
      + 'The audit log keeps the name and the reason. If this hold is set already, it stays as it is.'),
  ], {
    confirm: 'Place the hold',
    async action() {
      const request = { collection, ...selection.read(), name: name.value, reason: reason.value };
      await call(request.key ? 'Hold' : 'HoldMatching', request);
      return `The hold ${holdName(request.name)} is on ${request.key ? keyText(request.key) : `the records that match ${visible(request.filter.json)}`}.`;
    },
    done,
  });
}

function outcomes({ due, losingFields, freed, stillHeld }) {
  const released = due.count + losingFields.count + freed.count;
  const group = (sample, tone, text) => sample.count > 0
    && el('p', { class: tone }, `${counted(sample.count, 'record')} ${text}: `, el('code', {}, sampleText(sample)));
  return [
    group(due, 'bad', 'will go at once, being past the deadline or without a parent'),
    group(losingFields, 'bad', 'will at once lose the fields that are past their deadline'),
    group(freed, null, 'will no longer be held, and can then expire or be deleted'),
    group(stillHeld, null, 'will stay under another hold'),
    released + stillHeld.count === 0 && el('p', {}, 'It covers no record now.'),
    released > 0 && hint('Descendants are not counted here. They are released too, unless they have another hold, and any record or field that is past its deadline goes at once.'),
  ];
}

// Says which holds a release ends, as lapse release does.
function endedHolds({ key, name }) {
  if (key) return `the hold ${holdName(name)} on ${keyText(key)}`;
  return name ? `every hold named ${visible(name)}` : 'the holds by filter without a name';
}

// The request has a collection and a name, and a key if only the hold on that key is to end.
export async function confirmRelease(request, signal, done) {
  let shown = await call('PreviewRelease', request, signal);
  const effects = el('div', { class: 'fields' }, outcomes(shown));
  dialog(`Release ${endedHolds(request)}?`, [
    request.key ? wholeKey(request.key) : request.name && el('p', {}, 'That is every hold of this name in the collection, on keys and by filters.'),
    effects,
  ], {
    confirm: 'Release',
    tone: 'danger',
    async action(cancelled) {
      // A deadline can pass, or another hold can end, while the dialog is open.
      const confirmed = shown;
      shown = await call('PreviewRelease', request, AbortSignal.any([signal, cancelled]));
      if (shown.digest !== confirmed.digest) {
        fill(effects, outcomes(shown));
        throw new Error('Nothing was released, because other records would now go or lose fields. Read the above again, and confirm that.');
      }
      await call(request.key ? 'Release' : 'ReleaseMatter', request);
      return `Released ${endedHolds(request)}.`;
    },
    done,
  });
}
