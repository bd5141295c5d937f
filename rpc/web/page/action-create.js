// The dialog that creates an action, and the one that then shows a webhook's secret.
//
// A secret is only ever in the elements of a dialog, which are removed when it closes.

import { defaultCauses, definition } from './action-text.js';
import { call } from './api.js';
import { copyButton } from './copy.js';
import { dialog, el, facts, hint, labelled, select, textInput } from './dom.js';
import { visible } from './format.js';

const removals = ['expired', 'cascade', 'deleted'];

// The kinds, by the name of their target in the API.
const kinds = {
  webhook: { text: 'Call a webhook', example: 'https://shop.example/hooks/expired', causes: [...removals, 'unset', 'expiring', 'put', 'touched', 'dropped', 'policy'] },
  archive: { text: 'Archive removed records', example: 's3://my-bucket/lapse or file:///srv/archive', causes: removals },
  deleteObject: { text: 'Delete a record’s S3 object', example: 's3://my-bucket/uploads', causes: [...removals, 'unset'] },
};

function showSecret({ action, secret }) {
  const text = el('pre', { id: 'secret' }, secret);
  const status = el('p', { role: 'status' });
  dialog(`The action ${visible(action.name)} is created`, [
    el('dl', { class: 'facts' }, facts(definition(action))),
    el('p', { class: 'warn' }, 'Its requests are signed with this secret. Keep the secret now; it is not shown again.'),
    text, el('div', {}, copyButton('Copy the secret', text, status)), status,
  ]);
}

export function createAction(collection, done) {
  const name = textInput({ name: 'name', required: true, placeholder: 'restock' });
  const kind = select({ name: 'kind', input: showChosen }, Object.fromEntries(Object.entries(kinds).map(([value, { text }]) => [value, text])));
  const url = textInput({ name: 'url', required: true });
  const field = textInput({ name: 'field', placeholder: 'file.key' });
  const keysOnly = el('input', { type: 'checkbox', name: 'keys-only' });
  const keyID = textInput({ name: 'access-key-id' });
  const secretKey = textInput({ name: 'secret-access-key', type: 'password' });
  const causes = kinds.webhook.causes.map((value) => el('input', { type: 'checkbox', name: 'only', value }));
  const checkbox = (input, text) => labelled(input, text, { class: 'inline' });
  const forWebhook = checkbox(keysOnly, 'Keys only: send no bodies');
  const forDeletion = labelled('Field that has the object’s whole key, or its s3:// URL', field);
  const forS3 = el('div', { class: 'fields' },
    el('div', { class: 'columns' }, labelled('Access key ID (optional)', keyID), labelled('Secret access key (optional)', secretKey)),
    hint('Without these, the leader uses the AWS variables of lapse serve. An S3 URL may end in ?endpoint=URL&region=NAME.'));
  const only = el('fieldset', {}, el('legend', {}, 'Only these causes (optional)'),
    el('div', { class: 'settings' }, causes.map((cause) => checkbox(cause, cause.value))), hint(`With none, it takes ${defaultCauses}.`));

  function showChosen() {
    url.placeholder = kinds[kind.value].example;
    forWebhook.hidden = kind.value !== 'webhook';
    forS3.hidden = kind.value === 'webhook';
    field.required = kind.value === 'deleteObject';
    forDeletion.hidden = !field.required;
    for (const cause of causes) cause.parentElement.hidden = !kinds[kind.value].causes.includes(cause.value);
  }

  // Reads only the fields that are shown.
  const request = () => ({
    collection,
    name: name.value,
    definition: {
      [kind.value]: url.value.trim(),
      field: forDeletion.hidden ? '' : field.value,
      keysOnly: !forWebhook.hidden && keysOnly.checked,
      causes: causes.filter((cause) => cause.checked && !cause.parentElement.hidden).map((cause) => `CAUSE_${cause.value.toUpperCase()}`),
    },
    ...(forS3.hidden ? {} : { accessKeyId: keyID.value.trim(), secretAccessKey: secretKey.value.trim() }),
  });
  showChosen();
  dialog('Create an action', [
    labelled('Name', name), labelled('What it does', kind), labelled('URL', url), forDeletion, forWebhook, forS3, only,
    hint('It begins with the next event, and cannot be edited.'),
  ], {
    confirm: 'Create',
    action: () => call('CreateAction', request()),
    done(created) {
      if (created.secret) showSecret(created);
      done();
    },
  });
}
